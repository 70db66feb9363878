"""`show`, and `report` of a stored result."""

import json

import pytest

from support import COMMAND, ROOT, leakbench, measured, run

RELEASED = sorted(
    file for file in (ROOT / "tests" / "fixtures").rglob("*.json") if '"status"' in file.read_text()
)


def test_it_prints_what_check_printed_and_exits_alike(tmp_path):
    (tmp_path / "job.py").write_text("import os\nKEPT = []\ndef step(): KEPT.append(os.urandom(3000))\n")
    checked, _ = measured(tmp_path, "check", tmp_path / "job.py:step", "--steps", 200)
    shown = leakbench("show", tmp_path / "results.json", "--plot", tmp_path / "run.png")
    assert (shown.returncode, shown.stdout) == (1, checked.stdout)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    refused = run(*COMMAND, "report", tmp_path / "results.json", "--out", tmp_path / "report")
    assert (refused.returncode, "not a result of `leakbench watch`" in refused.stderr) == (2, True)


def test_released_results_are_shown_and_drawn(tmp_path):
    files = [file for file in RELEASED if "results" in json.loads(file.read_text())]
    assert files
    for file in files:
        shown = leakbench("show", file, "--plot", tmp_path / "run.png")
        assert "Traceback" not in shown.stderr
        for result in json.loads(file.read_text())["results"]:
            assert f"{result['case'] or 'leakbench watch'}:" in shown.stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read"),
        ("", "is damaged"),
        ("[1]", "is damaged"),
        ('{"format": 1, "results": []}', "no result"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, words):
    if content is not None:
        (tmp_path / "result.json").write_text(content)
    process = leakbench("show", tmp_path / "result.json")
    assert (process.returncode, words in process.stderr) == (2, True), process.stderr
