"""Reports on real libraries."""

import json
import re

import pytest

from sandboxing import sandbox  # noqa: F401
from support import ROOT, leakbench

pytestmark = pytest.mark.stack


def report(folder, target, *args):
    process = leakbench("report", target, "--out", folder, *args)
    assert process.returncode == 0, process.stdout + process.stderr
    issue = (folder / "issue.md").read_text()
    assert len((folder / "repro.py").read_text().splitlines()) <= 160
    assert len(issue.partition("<details>")[0].splitlines()) <= 45
    return issue, issue.partition("This kept accumulating")[2]


@pytest.mark.full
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
    assert [(result["variant"], result["release"]) for result in results[:2]] == [
        ("reported", "1.8.1"),
        ("as_list", "1.8.1"),
    ]


@pytest.mark.full
def test_a_function_of_ones_own_is_tried_on_the_newest_release_first(tmp_path):
    workload = f"{ROOT}/cases/h5py_open_close/workload.py:reported"

    process = leakbench("report", workload, "--with", "h5py==3.15.1", "--out", tmp_path)

    opening = (tmp_path / "issue.md").read_text().partition("<details>")[0]
    assert re.match(r"# `h5py\.\S+` leaks .* in h5py 3\.15\.1\n", opening), process.stdout
    assert re.search(r"h5py [\d.]+ does not leak: upgrade", opening)
    assert re.search(r"Versions: h5py 3\.15\.1, HDF5 [\d.]+, numpy [\d.]+, Python", opening)
    assert "github.com" not in opening


@pytest.mark.usefixtures("sandbox")
def test_a_function_of_ones_own_is_shrunk_to_the_call_that_leaks(tmp_path):
    (tmp_path / "job.py").write_text(
        "import ctypes, json\n"
        "libc = ctypes.CDLL(None)\n"
        "def step():\n"
        "    text = json.dumps(list(range(9)))\n"
        "    libc.malloc(5000)\n"
        "    assert json.loads(text)\n"
    )

    process = leakbench("report", "job.py:step", "--out", "out", cwd=tmp_path)

    assert "job.py:5" in process.stdout
    assert "json" not in (tmp_path / "out/repro.py").read_text()
    loop = "import ctypes\nlibc = ctypes.CDLL(None)\n\nwhile True:\n    libc.malloc(5000)\n"
    assert f"```python\n{loop}```" in (tmp_path / "out/issue.md").read_text()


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
