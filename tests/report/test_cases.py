"""Reports on real libraries."""

import json
import re

import pytest

from support import leakbench

pytestmark = pytest.mark.stack


def report(folder, target, *args):
    process = leakbench("report", target, "--out", folder, *args)
    assert process.returncode == 0, process.stdout + process.stderr
    issue = (folder / "issue.md").read_text()
    assert len((folder / "repro.py").read_text().splitlines()) <= 140
    return issue, re.search(r"(?s)## Culprit(.*?)\n## ", issue)[1]


def test_a_leak_that_a_later_release_fixed(tmp_path):
    issue, culprit = report(tmp_path, "lmdb_getmulti", "--release", "1.8.1")

    assert "getmulti" in culprit
    assert "| 1.8.1 | **yes** |" in issue
    assert "| 2.0.0 | no |" in issue
    assert "lmdb 2.0.0 does not leak: upgrade" in issue
    assert "Its output on lmdb 2.0.0 (exit status 0)" in issue
    assert re.search(r"reported: .*: LEAK\nas_list: .*: no leak", issue)
    assert '"lmdb==1.8.1"' in (tmp_path / "repro.py").read_text()
    results = json.loads((tmp_path / "result.json").read_text())["results"]
    assert [(one["variant"], one["release"]) for one in results[:2]] == [
        ("reported", "1.8.1"),
        ("as_list", "1.8.1"),
    ]


@pytest.mark.full
@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("jpegio_decode", ["spatial_load", "jpeg_load", "jpegio.read", "in workers"]),
        ("ffcv_early_break", ["started at", "blocked at", "epoch_iterator.py"]),
        ("lmdb_workers", ["txn_begin", "env.begin(", "in workers"]),
    ],
)
def test_the_culprit_is_named(tmp_path, case, names):
    issue, culprit = report(tmp_path, case)

    assert [name for name in names if name not in culprit] == []
    assert "Do not file" not in issue
    assert (tmp_path / "environment.yml").exists()
