"""The pytest plugin, in a real pytest."""

import sys

import pytest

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


@pytest.mark.parametrize("xdist", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_the_mark_checks_one_test_and_names_the_holder(suite, xdist):
    (suite.folder / "test_marked.py").write_text(MARKED)

    output = pytest_in(suite, "test_marked.py", *xdist).stdout

    assert "FAILED test_marked.py::test_leaks" in output
    assert "held by  test_marked.KEPT" in output
    assert "could not be judged. It cannot be repeated" in output
    assert "2 failed, 2 passed" in output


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

    assert ("1 failed, 3 passed" in output, "[XPASS(strict)] a known leak" in output) == (True, True), output


@pytest.mark.stack
def test_the_flag_checks_the_selected_tests_and_names_the_line(suite):
    selected = "test_leaks.py::Parsing", "test_clean.py::Unit", "test_awkward.py::test_passes_once"

    process = pytest_in(suite, "--leakbench", "-n", "2", *selected)

    assert (process.returncode, "1 failed, 2 passed" in process.stdout) == (1, True), process.stdout
    assert "parse (shop.py:16): buffer = libc.malloc(3000)" in process.stdout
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
