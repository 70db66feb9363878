"""`leakbench report` on a user's own function, end to end."""

import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from leakbench.report.folder import write_files
from leakbench.stacks import cache_dir
from support import leakbench

SECRET = "hf_0123456789abcdef"
WORKLOAD = '''
"""Has ``` and <b>markup</b> in it."""
import os

from storage.rows import remember

print("```\\n# heading <img src=x>", os.environ["HF_TOKEN"], os.path.expanduser("~/data"))


def step():
    remember()


if __name__ == "__main__":
    raise SystemExit("never run by leakbench")
'''


@pytest.fixture(scope="module")
def leak(tmp_path_factory):
    home = tmp_path_factory.mktemp("report") / "home of ana"
    (home / "my job/storage").mkdir(parents=True)
    (home / "my job/job.py").write_text(WORKLOAD)
    (home / "my job/storage/rows.py").write_text(
        "import limits\nrows = []\ndef remember(): rows.append(bytes(limits.SIZE))\n"
    )
    (home / "my job/limits.py").write_text("SIZE = 5000\n")
    (home / "my job/unrelated.py").write_text("")
    env = {"HF_TOKEN": SECRET, "HOME": home, "LEAKBENCH_CACHE": cache_dir()}
    process = leakbench("report", "my job/job.py:step", "--out", "the report", cwd=home, env=env)
    assert process.returncode == 0, process.stderr
    return process, home / "the report"


def report_on(folder, source, *args):
    (folder / "job.py").write_text(source)
    return leakbench("report", "job.py:step", "--out", "out", *args, cwd=folder)


@pytest.mark.stack
def test_the_files_and_the_neighbours(leak):
    process, out = leak

    names = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    assert names == {"issue.md", "repro.py", "memory.png", "result.json", "limits.py", "storage/rows.py"}
    assert "copied beside it: limits.py, storage" in process.stderr
    assert (out / "memory.png").read_bytes().startswith(b"\x89PNG")
    assert "remember (storage/rows.py:3)" in process.stdout


@pytest.mark.stack
def test_the_issue_has_every_part_and_the_real_script(leak):
    tokens = MarkdownIt().parse((leak[1] / "issue.md").read_text())

    (title,) = [after.content for token, after in pairwise(tokens) if token.type == "heading_open"]
    assert re.fullmatch(r"\S+ leaks 5,0\d\d B per step in job\.py:step", title)
    fences = [token.content for token in tokens if token.type == "fence"]
    assert fences[0].endswith("while True:\n    remember()\n")
    script = (leak[1] / "repro.py").read_text()
    assert script in fences
    assert f"step (repro.py:{script.splitlines().index('    remember()') + 1})" in "".join(fences)
    assert any("# heading <img src=x> <secret> ~/data\nstep: 5,0" in fence for fence in fences)


@pytest.mark.stack
@pytest.mark.parametrize("name", ["issue.md", "result.json", "repro.py"])
def test_nothing_private_is_written(leak, name):
    text = (leak[1] / name).read_text()

    assert SECRET not in text
    assert "home of ana" not in text


@pytest.mark.stack
def test_the_script_runs_from_the_files_alone_and_passes_once_fixed(leak, tmp_path):
    copy = shutil.copytree(leak[1], tmp_path / "copy")

    def status():
        command = [sys.executable, "-S", "-B", "repro.py"]  # without site-packages, so without leakbench
        return subprocess.run(command, cwd=copy, env={"HF_TOKEN": ""}, capture_output=True).returncode

    assert status() == 1
    (copy / "storage/rows.py").write_text("def remember(): bytes(5000)\n")
    assert status() == 0
    assert json.loads((copy / "result.json").read_text())["results"][0]["workload"] == "repro.py:step"


@pytest.mark.stack
def test_a_later_report_refreshes_the_neighbours(leak, tmp_path):
    copy = shutil.copytree(leak[1], tmp_path / "copy")

    assert write_files(copy, {Path("limits.py"): b"SIZE = 1"}) == (copy / "limits.py",)


@pytest.mark.stack
def test_a_script_that_does_not_reproduce_is_no_success(tmp_path):
    (tmp_path / "size.txt").write_text("5000")
    source = (
        "import pathlib\nSIZE = int(pathlib.Path(__file__).with_name('size.txt').read_text())\nkept = []\n"
        "def step(): kept.append(bytes(SIZE))\n"
    )

    process = report_on(tmp_path, source)

    assert process.returncode == 3
    assert "did not show the leak" in process.stderr
    issue = (tmp_path / "out/issue.md").read_text()
    assert "Do not file this as it stands" in issue
    assert re.search(r"step \(repro\.py:\d+\): def step", issue)


def test_a_cache_gets_an_explanation_and_replaces_an_earlier_report(tmp_path):
    earlier = {Path("issue.md"): b"A leak", Path("repro.py"): b"pass", Path("result.json"): b'{"format":1}\n'}
    write_files(tmp_path / "out", earlier)
    (tmp_path / "out/notes.txt").write_text("mine")
    source = (
        "import collections\nkept = collections.deque(maxlen=200)\ndef step(): kept.append(b'x' * 100_000)\n"
    )

    process = report_on(tmp_path, source, "--json", "all.json")

    assert process.returncode == 0, process.stderr
    assert "A leak report would be wrong" in process.stdout
    issue = (tmp_path / "out/issue.md").read_text()
    assert issue.startswith("# Do not file a leak report")
    assert "levelled off" in issue
    assert "Allow for its size when full" in issue
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "issue.md",
        "memory.png",
        "result.json",
        "notes.txt",
    }
    assert json.loads((tmp_path / "all.json").read_text())["results"][0]["verdict"] == "bounded"


def test_a_workload_that_fails_gets_its_reason_and_no_files(tmp_path):
    process = report_on(tmp_path, "def step(): raise ValueError('no data')")

    assert process.returncode == 3
    assert "no data" in process.stdout
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("name", ["repro.py", "environment.yml", "result.json", "issue.md"])
def test_a_foreign_file_is_never_replaced(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")

    process = report_on(tmp_path, "def step(): pass")

    assert process.returncode == 2
    assert f"holds {name}" in process.stderr
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_out_must_be_a_folder(tmp_path):
    (tmp_path / "out").write_text("mine")

    process = report_on(tmp_path, "def step(): pass")

    assert process.returncode == 2
    assert "is not a folder" in process.stderr
