"""The pytest plugin, in a real pytest."""

import re
import sys

import msgspec
import pytest

from leakbench.results.sweeps import Keeper, Outcome, Status
from leakbench.sweep.plugin import failure_text
from leakbench.sweep.plugin_tally import Tally
from support import run

MARKED = """
import os, pytest
KEPT = []

@pytest.mark.no_leak
def test_leaks(): KEPT.append(os.urandom(2000))

@pytest.mark.no_leak
def test_is_clean(tmp_path): pass

def test_is_not_marked(): KEPT.append(os.urandom(2000))

@pytest.mark.no_leak
def test_passes_once(): assert not hasattr(os, "seen"); os.seen = True
"""


def pytest_in(suite, *arguments):
    return run(sys.executable, "-m", "pytest", "-rA", "--strict-markers", *arguments, cwd=suite.folder)


@pytest.mark.parametrize("xdist", [[], pytest.param(["-n", "2"], marks=pytest.mark.full)])
def test_the_mark_checks_one_test_and_names_the_holder(suite, xdist):
    (suite.folder / "test_marked.py").write_text(MARKED)

    output = pytest_in(suite, "test_marked.py", *xdist).stdout

    assert "FAILED test_marked.py::test_leaks" in output
    assert "held by  test_marked.KEPT" in output
    assert "could not be judged. It cannot be repeated" in output
    assert "2 failed, 2 passed" in output
    assert "leakbench: 1 clean, 1 not judged, 1 leaking" in output, output


def test_a_fixture_that_cannot_exist_twice_is_checked_before_pytest_sets_it_up(suite):
    (suite.folder / "test_locked.py").write_text(
        "import fcntl, pathlib, sys, pytest\n"
        "sys.path.append(pathlib.Path('data'))\n"
        "@pytest.fixture(scope='session')\n"
        "def database():\n"
        "    with open('lock', 'w') as file:\n"
        "        yield fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "def test_not_marked(database): pass\n"
        "@pytest.mark.no_leak\n"
        "def test_one(database): pass\n"
        "@pytest.mark.no_leak\n"
        "def test_two(database): pass\n"
        "@pytest.mark.no_leak\n"
        "@pytest.mark.xfail(strict=True, reason='a known leak')\n"
        "def test_since_fixed(): pass\n"
    )

    output = pytest_in(suite, "test_locked.py").stdout

    assert "1 failed, 3 passed" in output, output
    assert "[XPASS(strict)] a known leak" in output, output


@pytest.mark.stack
def test_the_flag_checks_the_selected_tests_and_names_the_line(suite):
    selected = "test_leaks.py::Parsing", "test_clean.py::Unit", "test_awkward.py::test_passes_once"

    process = pytest_in(suite, "--leakbench", "-n", "2", *selected)

    assert process.returncode == 1, process.stdout
    assert "1 failed, 2 passed" in process.stdout, process.stdout
    assert "parse (shop.py:15): buffer = libc.malloc(3000)" in process.stdout
    assert "leakbench: 1 clean, 1 not judged" in process.stdout


def test_it_loads_nothing_unless_it_is_asked_for(suite):
    (suite.folder / "test_modules.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = {name for name in sys.modules if name.startswith('leakbench')}\n"
        "    assert ours == {'leakbench', 'leakbench.pytest_plugin'}\n"
    )

    process = pytest_in(suite, "test_modules.py")

    assert process.returncode == 0, process.stdout


MOSTLY_UNJUDGED = """
import os, pytest

def test_clean(): pass

@pytest.mark.skip(reason="needs a till")
def test_skipped(): pass

@pytest.mark.xfail
def test_xfailed(): assert False

def test_passes_once(): assert not hasattr(os, "seen"); os.seen = True

def test_fails(): assert False
"""


@pytest.mark.parametrize("xdist", [[], pytest.param(["-n", "2"], marks=pytest.mark.full)])
def test_a_run_that_judged_less_than_half_is_no_success(suite, xdist):
    (suite.folder / "test_few.py").write_text(MOSTLY_UNJUDGED)

    process = pytest_in(suite, "--leakbench", "test_few.py", "-k", "not fails", *xdist)

    assert process.returncode == 1, process.stdout
    for words in (
        "2 passed, 1 skipped",
        "leakbench: 1 clean, 3 not judged",
        "test_few.py::test_skipped: It was skipped: needs a till",
        "test_few.py::test_xfailed: It is expected to fail.",
        "test_few.py::test_passes_once: It cannot be repeated",
        "leakbench judged 1 of 4 selected tests, which is fewer than half",
    ):
        assert words in process.stdout, process.stdout


@pytest.mark.full
@pytest.mark.parametrize(
    ("arguments", "exit_code", "words"),
    [
        (["-k", "clean or skipped"], 0, "leakbench: 1 clean, 1 not judged"),
        (["-k", "clean or fails"], 1, "test_few.py::test_fails: It failed."),
        (["--collect-only"], 0, "5 tests collected"),
        (["--setup-plan"], 0, "test_few.py::test_clean"),
        (["--leakbench-budget", "nan"], 4, "Give a number of seconds above zero"),
    ],
)
def test_the_exit_code_is_otherwise_pytests_own(suite, arguments, exit_code, words):
    (suite.folder / "test_few.py").write_text(MOSTLY_UNJUDGED)

    process = pytest_in(suite, "--leakbench", "test_few.py", *arguments)

    assert process.returncode == exit_code, process.stdout
    assert words in process.stdout + process.stderr


@pytest.mark.full
def test_a_slow_test_is_given_the_plugins_own_option(suite):
    (suite.folder / "test_slow.py").write_text("import time\ndef test_slow(): time.sleep(0.2)\n")

    output = pytest_in(suite, "--leakbench", "--leakbench-budget", "1", "test_slow.py").stdout

    assert set(re.findall(r"--\w[\w-]+", output)) == {"--leakbench-budget"}, output


def test_the_summary_gives_the_weakest_pass_and_the_tests_that_never_ran():
    tally = Tally()
    tally.selected = 4
    for name, runs, rarest in [("test_quick", 150, 30), ("test_slow", 24, 4), ("test_cached", 0, 0)]:
        tally.add(name, msgspec.to_builtins(Outcome(id=name, status=Status.CLEAN, runs=runs, rarest=rarest)))

    assert tally.headline() == "leakbench: 3 clean, 1 not judged"
    assert tally.details(verbose=False) == [
        "1 test did not run, or did not finish.",
        "The weakest pass rules out a leak that happens at least once in 4 runs: test_slow ran 24 times.",
        "For 1 clean test, such as test_cached, it is not known how rare a leak would be missed.",
    ]


def test_a_leak_without_a_result_fails_with_its_reason():
    reason = "Each run leaks 1 reference to a bytes object."
    outcome = Outcome(id="test_decref", status=Status.LEAK, keeper=Keeper.LIBRARY, reason=reason)

    assert failure_text(outcome, None, is_marked=False) == f"This test leaks.\n{reason}"


@pytest.mark.full
def test_a_selected_test_is_found_again_whatever_failed_last_time(suite):
    (suite.folder / "test_few.py").write_text(MOSTLY_UNJUDGED)
    pytest_in(suite, "test_few.py")

    process = pytest_in(suite, "--leakbench", "--lf", "test_few.py::test_clean")

    assert "leakbench: 1 clean, 0 not judged" in process.stdout, process.stdout
