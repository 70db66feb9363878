"""`show`, and `report` of a stored result."""

import json
import os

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
    assert refused.returncode == 2
    assert "not a result of `leakbench watch`" in refused.stderr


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
    assert process.returncode == 2, process.stderr
    assert words in process.stderr, process.stderr


@pytest.fixture(scope="module")
def stored_leak(tmp_path_factory):
    """The text of a result file. It is measured in a folder whose name is not UTF-8, as JSON must be."""
    folder = tmp_path_factory.mktemp("show") / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "job.py").write_text("import os\nKEPT = []\ndef step(): KEPT.append(os.urandom(3000))\n")
    leakbench("check", "job.py:step", "--steps", 200, "--json", "results.json", cwd=folder)
    return (folder / "results.json").read_text()


def show(folder, results):
    (folder / "edited.json").write_text(json.dumps({"format": 1, "results": results}))
    return leakbench("show", folder / "edited.json")


def test_a_folder_whose_name_is_not_utf_8_is_stored(stored_leak):
    (result,) = json.loads(stored_leak)["results"]
    assert result["verdict"] == "leak"


def test_codes_of_a_later_release_are_shown(tmp_path, stored_leak):
    (result,) = json.loads(stored_leak)["results"]
    judgement = result["judgement"]
    result["cause"] = judgement["findings"][0]["cause"] = "tpu"
    result["holders"][0]["kind"] = judgement["holders"][0]["kind"] = "finalizer"
    result["evidence"] = judgement["evidence"] = "hunch"
    result["doubts"], judgement["doubts"] = ["new-doubt"], [{"code": "new-doubt"}]
    process = show(tmp_path, [result])
    assert process.returncode == 1, process.stderr
    assert "leak (tpu)" in process.stdout


def test_an_unknown_verdict_is_refused(tmp_path, stored_leak):
    (result,) = json.loads(stored_leak)["results"]
    result["verdict"] = result["judgement"]["verdict"] = "splendid"
    assert show(tmp_path, [result]).returncode == 2


@pytest.mark.parametrize(("is_a_usage_error", "code"), [(True, 2), (False, 1)])
def test_exit_codes_rank_as_in_run(tmp_path, stored_leak, is_a_usage_error, code):
    failed = {
        "case": "a",
        "variant": "b",
        "status": "error",
        "reason": "No.",
        "usage_error": is_a_usage_error,
    }
    process = show(tmp_path, [*json.loads(stored_leak)["results"], failed])
    assert process.returncode == code
    assert process.stderr == ""
