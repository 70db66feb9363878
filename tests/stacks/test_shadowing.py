"""A source folder never takes the place of the stack's build. A virtual environment stands in for a stack."""

import venv
from pathlib import Path

import pytest

from leakbench.measure.containment import with_hooks
from leakbench.stacks.modules import BUILT_MODULES, modules_to_protect
from support import run

TEST = """
import multiprocessing, pathlib, subprocess, sys
import tiny.core
{imports}

def origin():
    return tiny.core.ORIGIN

def test_here():
    assert (tiny.ORIGIN, origin()) == ("build", "build")
    assert pathlib.Path(__file__).with_name("data.txt").exists()
"""
WORKERS = """
def test_workers():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(origin).get(60) == "build"
    assert subprocess.check_output([sys.executable, "-c", "import tiny; print(tiny.ORIGIN)"]) == b"build\\n"
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def library(origin):
    return {
        "tiny/__init__.py": f"ORIGIN = {origin!r}",
        "tiny/core.py": f'"""\n>>> ORIGIN\n\'build\'\n"""\nORIGIN = {origin!r}',
    }


@pytest.fixture
def stack(tmp_path):
    """Its site-packages, and a function that runs its Python in a checkout."""
    prefix = tmp_path / "stack"
    venv.create(prefix, symlinks=True)
    (site,) = prefix.glob("lib/*/site-packages")
    (site / "pytest.pth").write_text(str(Path(pytest.__file__).parents[1]))
    record = {"tiny-1.0.dist-info/RECORD": "tiny/__init__.py,,\ntests/__init__.py,,\nutils.py,,\n"}
    write(site, library("build") | record | {"tests/__init__.py": "", "utils.py": "ORIGIN = 'build'"})

    def python(*arguments, **env):
        env |= modules_to_protect([prefix], ["tiny"]) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return run(prefix / "bin/python", *arguments, cwd=tmp_path / "tiny", env=with_hooks(env))

    return site, python


def assert_passes(done, count):
    assert f"{count} passed" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 0, done.stdout


def test_tests_beside_the_source_and_their_workers_get_the_build(stack, tmp_path):
    tests = {
        "tests/__init__.py": "",
        "tests/data.txt": "",
        "tests/test_it.py": TEST.format(imports="") + WORKERS,
    }
    write(tmp_path / "tiny", library("source") | tests | {"pytest.ini": "[pytest]\npythonpath = ."})

    assert_passes(stack[1]("-m", "pytest", "tests"), 2)


@pytest.mark.parametrize(
    ("root", "mode", "are_shipped"),
    [("", "prepend", False), ("src", "importlib", True), ("", "importlib", False)],
)
def test_tests_inside_the_package_run_against_the_build(stack, tmp_path, root, mode, are_shipped):
    site, python = stack
    imports = "from .. import core\nfrom . import helper\nassert core is tiny.core"
    tests = {
        "tiny/conftest.py": "from . import ORIGIN\nassert ORIGIN == 'build'",
        "tiny/tests/__init__.py": "",
        "tiny/tests/helper.py": "",
        "tiny/tests/test_it.py": TEST.format(imports=imports) + WORKERS,
    }
    write(tmp_path / "tiny" / root, library("source") | tests | {"tiny/tests/data.txt": ""})
    if are_shipped:
        write(site, tests)

    assert_passes(python("-m", "pytest", f"--import-mode={mode}", "--doctest-modules"), 3)


def test_the_installed_tests_can_be_named_from_the_checkout(stack, tmp_path):
    site, python = stack
    tests = {
        "tiny/conftest.py": "import pytest\n@pytest.fixture\ndef given(): pass",
        "tiny/test_it.py": "import tiny\ndef test_it(given): assert tiny.ORIGIN == 'build'",
    }
    write(site, tests)
    write(tmp_path / "tiny", library("source") | tests)

    assert_passes(python("-m", "pytest", "--pyargs", "tiny"), 1)


def test_only_the_library_is_taken_from_the_build(stack, tmp_path):
    write(tmp_path / "tiny", library("source") | {"utils.py": "ORIGIN = 'source'", "tiny/newer.py": ""})
    program = "import tiny, utils; print(tiny.ORIGIN, utils.ORIGIN); import tiny.newer"

    done = stack[1]("-c", program, PYTHONPATH=str(tmp_path / "tiny"))

    assert done.stdout == "build source\n", done.stderr
    assert "No module named 'tiny.newer'" in done.stderr, "a module of another version was mixed in"


def test_a_namespace_keeps_its_parts_outside_the_stack(stack, tmp_path):
    write(stack[0], {"acme/core.py": "ORIGIN = 'build'"})
    write(tmp_path / "tiny", {"acme/core.py": "ORIGIN = 'source'", "acme/mine.py": "ORIGIN = 'source'"})
    program = (
        "import sys; sys.path.insert(0, '.'); from acme import core, mine; print(core.ORIGIN, mine.ORIGIN)"
    )
    python = stack[0].parents[2] / "bin/python"

    done = run(python, "-c", program, cwd=tmp_path / "tiny", env=with_hooks({BUILT_MODULES: "acme"}))

    assert done.stdout == "build source\n", done.stderr
