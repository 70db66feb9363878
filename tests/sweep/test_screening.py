"""Sweeps in which no memory leaks."""

import json
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from support import COMMAND, leakbench, running, wait_until

CLEAN = ("test_clean.py", "shop.py", "--doctest-modules", "-k", "not cache")


def by_name(sweep):
    return {test["id"].partition("::")[2] or test["id"]: test for test in sweep["tests"]}


def test_tests_run_as_pytest_runs_them_and_its_records_are_no_leak(suite):
    process, sweep = suite.sweep(*CLEAN, "-n", "2", "-x", "--junitxml=theirs.xml")

    assert (process.returncode, sweep["format"], sweep["leaks"]) == (0, 1, [])
    assert [test for test in sweep["tests"] if test["status"] != "clean"] == []
    assert {"shop.total", "test_parameters[a::b c]", "Asynchronous::test_awaits"} <= by_name(sweep).keys()
    assert "No leak in 10 tests" in process.stdout
    assert not (suite.folder / "theirs.xml").exists()


def test_a_test_that_cannot_be_judged_is_listed_with_the_reason_and_the_sweep_goes_on(suite):
    process, sweep = suite.sweep("test_awkward.py", "test_broken.py", options=["--timeout", 6])

    tests = by_name(sweep)
    reasons = {
        "test_fails": "It failed: assert (1 + 1) == 3",
        "test_fails_on_a_file_name": "no ? here",
        "test_crashes": "SIGSEGV",
        "test_hangs": "did not finish in 6 s",
        "test_passes_once": "cannot be repeated",
        "test_skipped": "needs a till",
        "test_broken.py": "No module named",
    }
    assert [name for name, words in reasons.items() if words not in tests[name]["reason"]] == []
    assert {tests[name]["status"] for name in reasons} == {"not judged"}
    assert tests["test_after_them_all"]["status"] == "clean"
    assert process.returncode == 3
    assert "Only 1 of 8 tests could be judged" in process.stderr
    assert "could not be collected, starting with test_broken.py" in process.stderr
    junit = ElementTree.parse(suite.folder / "out/junit.xml").find("testsuite")
    assert (junit.get("skipped"), junit.get("failures")) == ("7", "0")
    assert "SIGSEGV" in (suite.folder / "out/summary.md").read_text()


def test_a_sweep_that_judged_nothing_is_no_success(suite):
    assert suite.sweep("test_awkward.py::test_fails")[0].returncode == 3


def test_files_that_are_skipped_as_a_whole_count_as_not_judged(suite):
    for name in ("test_native_a.py", "test_native_b.py"):
        (suite.folder / name).write_text("import pytest\npytest.importorskip('missing_extension')")

    process, sweep = suite.sweep("test_native_a.py", "test_native_b.py", "test_clean.py::Unit")

    assert process.returncode == 3
    assert "The whole file was skipped" in by_name(sweep)["test_native_a.py"]["reason"]


def test_a_few_tests_that_cannot_be_judged_do_not_fail_it(suite):
    process, _ = suite.sweep("test_awkward.py::test_skipped", "test_awkward.py::test_after_them_all")

    assert process.returncode == 0
    assert "1 not judged" in process.stdout
    assert "A pass rules out a leak that happens at least once in 50 runs." in process.stdout


LEAKS_AND_THEN_WAITS = """
import ctypes, time
PAYLOAD = bytes(100)
def test_clean(): pass
def test_leaks(): ctypes.pythonapi.Py_IncRef(ctypes.py_object(PAYLOAD))
def test_waits(): open("waiting", "w").close(), time.sleep(600)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGALRM])
def test_a_sweep_that_is_stopped_ends_with_a_summary_of_what_it_has(suite, number):
    """SIGALRM is how --max-time runs out."""
    (suite.folder / "test_three.py").write_text(LEAKS_AND_THEN_WAITS)
    command = [*COMMAND, "sweep", "--out", "out", "--max-time", 500, "--", "test_three.py"]
    with running(*command, cwd=suite.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_until((suite.folder / "waiting").exists)
        process.send_signal(number)
        output, errors = process.communicate()

    sweep = json.loads((suite.folder / "out/sweep.json").read_text())
    assert [test["status"] for test in sweep["tests"]] == ["clean", "leak", "not judged"]
    assert process.returncode == 1
    assert "1 leak in the 2 of 3 tests that could be judged" in output
    assert ("stopped by --max-time" if number == signal.SIGALRM else "stopped by a signal") in errors
    assert "test_three.PAYLOAD" in (suite.folder / "out/summary.md").read_text()


def test_max_time_ends_a_test_that_would_go_on(suite):
    process, _ = suite.sweep("test_awkward.py::test_hangs", options=["--max-time", 2])

    assert process.returncode == 3
    assert "--max-time" in process.stderr


def test_a_leak_of_references_gets_a_draft_and_is_known_to_a_baseline(suite):
    (suite.folder / "test_three.py").write_text(LEAKS_AND_THEN_WAITS)

    first, sweep = suite.sweep("test_three.py::test_leaks", out="before")
    second, _ = suite.sweep("test_three.py::test_leaks", options=["--baseline", "before"])

    issue = (suite.folder / "before" / sweep["leaks"][0]["report"] / "issue.md").read_text()
    assert "type bytes, which is reached from test_three.PAYLOAD" in issue
    assert first.returncode == 1
    assert second.returncode == 0


@pytest.mark.stack
@pytest.mark.full
def test_what_a_test_keeps_itself_is_no_leak_of_the_library(suite):
    process, sweep = suite.sweep("test_held.py", "-k", "own_list or wider", options=["--jobs", 2])

    assert (process.returncode, sweep["leaks"]) == (0, [])
    assert [
        (test["status"], test["keeper"], test["reason"].partition(",")[0]) for test in sweep["tests"]
    ] == [
        ("held", "test", "fixture.catalogue"),
        ("held", "test", "test_held.SEEN"),
    ]
    shown = leakbench("show", suite.folder / "out" / sweep["tests"][1]["result"])
    assert "test_held.SEEN" in shown.stdout


@pytest.mark.full
def test_a_helper_anywhere_among_the_tests_is_the_tests_own(suite):
    (suite.folder / "tests/unit/core").mkdir(parents=True)
    (suite.folder / "tests/helpers.py").write_text("calls = []\n")
    (suite.folder / "tests/unit/core/test_deep.py").write_text(
        "from tests import helpers\ndef test_records(): helpers.calls.append(bytearray(3000))\n"
    )

    (test,) = suite.sweep("tests")[1]["tests"]

    assert (test["status"], test["keeper"]) == ("held", "test")


@pytest.mark.parametrize("edited", [None, "shop.py", "imported_late.py"])
def test_an_interrupted_sweep_goes_on_unless_the_code_has_changed(suite, edited):
    (suite.folder / "test_two.py").write_text(
        "import os, time\n"
        "def test_first(): import imported_late; print(file=open('runs', 'a'))\n"
        "def test_second():\n"
        "    while not os.path.exists('go'): open('waiting', 'w').close(), time.sleep(0.02)\n"
    )
    (suite.folder / "imported_late.py").write_text("VALUE = 1")
    command = [*COMMAND, "sweep", "--out", "out", "--", "test_two.py"]
    with running(*command, cwd=suite.folder, stderr=subprocess.PIPE) as process:
        wait_until((suite.folder / "waiting").exists)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == 3
    (suite.folder / "runs").unlink()
    (suite.folder / "go").touch()
    if edited:
        (suite.folder / edited).write_text("")

    process, sweep = suite.sweep("test_two.py")

    assert [test["status"] for test in sweep["tests"]] == ["clean", "clean"]
    assert ((suite.folder / "runs").exists(), "Resuming" in process.stderr) == (bool(edited), not edited)
    assert not (suite.folder / "out/unfinished.jsonl").exists()


def test_shards_share_the_tests_and_a_merge_misses_none(suite):
    shards = [suite.sweep(*CLEAN, out=f"s{n}", options=["--shard", f"{n}/2"])[1] for n in (1, 2)]
    ids = [[test["id"] for test in shard["tests"]] for shard in shards]

    process, whole = suite.sweep(*CLEAN, options=["--merge", "s1", "s2"])
    lacking = leakbench("sweep", "--out", "half", "--merge", "s2", cwd=suite.folder)

    assert (process.returncode, [len(shard_ids) for shard_ids in ids]) == (0, [5, 5])
    assert [test["id"] for test in whole["tests"]] == sorted({*ids[0], *ids[1]})
    assert lacking.returncode == 3
    assert "Shard 1/2 is missing" in lacking.stderr
    (suite.folder / "s2/sweep.json").write_text(json.dumps(shards[1] | {"selection": "another"}))
    assert "not shards of one sweep" in suite.sweep(options=["--merge", "s1", "s2"])[0].stderr


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["--no-such-flag"], [], "unrecognized arguments: --no-such-flag"),
        (["nowhere.py"], [], "not found: nowhere.py"),
        (["test_clean.py", "-k", "nothing"], [], "found no tests"),
        ([], ["--baseline", "."], "has no sweep.json"),
        ([], ["--shard", "3/2"], "is not a shard"),
    ],
)
def test_bad_input_names_its_cause(suite, arguments, options, words):
    process, sweep = suite.sweep(*arguments, options=options)

    assert (process.returncode, sweep) == (2, None)
    assert words in process.stderr


def test_a_foreign_file_is_never_replaced(suite):
    (suite.folder / "summary.md").write_text("mine")

    assert suite.sweep("test_clean.py", out=".")[0].returncode == 2
    assert (suite.folder / "summary.md").read_text() == "mine"
