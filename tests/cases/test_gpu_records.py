"""scripts/record_gpu.py, and that nothing is marked as verified without it."""

import importlib
import json
import lzma
import shutil

import msgspec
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
    assert (ROOT / script.PAGE).read_text().startswith(f"# CUDA\n\n{script.opening(rows)}")
    assert marked.items() <= {name: row.card for name, row in rows.items() if not row.mistakes}.items()


def test_each_founding_case_is_tried_on_a_gpu(script):
    tried = {trial.name.partition(":")[0] for trial in script.TRIALS}
    assert set(importlib.import_module("case_table").FIRST_CASES) <= tried


def test_the_first_lines_follow_the_outcomes(script, tmp_path):
    for file in (script.PAGE, script.ROWS):
        (tmp_path / file).parent.mkdir(parents=True)
    shutil.copy(ROOT / script.PAGE, tmp_path / script.PAGE)

    def first_lines(rows):
        (tmp_path / script.ROWS).write_bytes(msgspec.json.encode(rows))
        script.record([], tmp_path)
        text = " ".join((tmp_path / script.PAGE).read_text().partition(script.END)[0].split())
        return text.partition("**Has run on a GPU:** ")[2].split(" - **Has never run on a GPU:** ")

    right, wrong = script.Row("A card", "flat", []), script.Row("A card", "flat", ["flat, not leak"])
    ran, not_run = first_lines({"lmdb_workers:reported": wrong})
    assert ran == "1 of the 4 CUDA variants of `lmdb_workers`. That was on A card, and 1 of them went wrong."
    assert "3 of the 4 CUDA variants of `lmdb_workers`" in not_run
    assert first_lines({trial.name: right for trial in script.TRIALS})[1] == "none of the trials."
    assert first_lines({})[0] == "nothing."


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
        (row,) = (line for line in (tmp_path / script.PAGE).read_text().splitlines() if "| A card" in line)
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
