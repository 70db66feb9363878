"""scripts/record_gpu.py, and that nothing is marked as verified without it."""

import importlib
import json
import lzma
import shutil

import pytest

from leakbench.catalog import load_cases, read_case
from leakbench.model.terms import Device
from support import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("record_gpu")


def test_the_page_and_the_cases_say_what_was_recorded(script):
    rows = script.rows_in(ROOT)
    marked = {
        f"{case.name}:{name}": variant.cuda.gpu
        for case in load_cases()[0]
        for name, variant in case.spec.variants.items()
        if variant.cuda.gpu
    }

    assert script.section(rows) in (ROOT / script.PAGE).read_text(), "Run scripts/record_gpu.py."
    assert marked.items() <= {name: row.card for name, row in rows.items() if not row.mistakes}.items()


def test_an_outcome_marks_its_variant_and_a_later_failure_takes_that_back(script, tmp_path):
    case = shutil.copytree(ROOT / "cases/lmdb_workers", tmp_path / "cases/lmdb_workers")
    for file in (script.PAGE, script.ROWS):
        (tmp_path / file).parent.mkdir(parents=True)
        shutil.copy(ROOT / file, tmp_path / file)
    series = lzma.decompress((ROOT / "tests/recorded/lmdb_workers-reported-3.0.0.json.xz").read_bytes())

    def after(mistakes):
        outcome = script.Outcome(
            "lmdb_workers:reported", "A card", mistakes, json.loads(series)["results"][0]
        )
        script.record([outcome, outcome], tmp_path)
        targets = (read_case(case).target("reported", release, Device.CUDA) for release in ("3.0.0", "2.0.0"))
        (row,) = (line for line in (tmp_path / script.PAGE).read_text().splitlines() if "A card" in line)
        return (
            [target.expectation.verified for target in targets],
            row,
            len(list(tmp_path.glob("tests/*/*.xz"))),
        )

    verified, row, files = after([])
    assert verified == [True, False]
    assert "leak (heap), 8," in row
    assert row.endswith("| yes |")
    assert files == 1
    verified, row, files = after(["too fast"])
    assert verified == [False, False]
    assert row.endswith("| too fast |")
    assert files == 0
