import shutil
import sys
from pathlib import Path

import pytest
from msgspec import structs

from c_project import FIXED, LEAKING, build_in_place
from leakbench.report.folder import write_files
from leakbench.repro.neighbours import neighbours
from leakbench.repro.pins import pins_for
from leakbench.stacks import own_stack
from leakbench.stacks.modules import BUILT_MODULES
from support import leakbench, run


@pytest.fixture(scope="module")
def stack():
    return own_stack(Path(sys.executable))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_helpers_are_followed_and_the_top_of_a_checkout_is_not_the_library(tmp_path, stack):
    write(tmp_path, {"data/__init__.py": "import util, numpy", "util.py": "(", "yaml/setup.py": ""})

    found = neighbours("import yaml\ndef f():\n    import data.rows", [tmp_path], stack, True)

    assert list(map(str, found.helpers)) == ["data/__init__.py", "util.py"]
    assert found.others == {"yaml", "numpy"}


def test_a_project_is_copied_only_if_it_calls_the_library_that_leaks(tmp_path, stack):
    write(tmp_path, {"pyproject.toml": 'name = "shop"', "src/shop.py": "", "tests/data.py": "import shop"})
    folders = [tmp_path / "tests", tmp_path / "src"]

    tested, calling = (neighbours("import data", folders, stack, is_tested) for is_tested in (True, False))

    assert list(tested.helpers) == [Path("data.py")]
    assert [(checkout.module, checkout.folder) for checkout in tested.checkouts] == [("shop", "src")]
    assert list(calling.helpers) == [Path("data.py"), Path("shop.py")]


@pytest.mark.parametrize("on_pythonpath", [False, True])
def test_a_release_that_a_checkout_hides_is_not_pinned(tmp_path, stack, monkeypatch, on_pythonpath):
    write(tmp_path, {"yaml/__init__.py": ""})
    if on_pythonpath:
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    found = neighbours("import yaml", [] if on_pythonpath else [tmp_path], stack, False)
    pins = pins_for(None, stack, found.others, found.checkouts)

    assert found.helpers == {}
    assert pins.requirements == ()
    assert "pyyaml" in pins.local


def test_the_source_of_a_stacks_build_is_left_alone(tmp_path, stack):
    write(tmp_path, {"yaml/__init__.py": ""})

    found = neighbours("import yaml", [tmp_path], structs.replace(stack, env={BUILT_MODULES: "yaml"}), True)

    assert found.beside == {}
    assert found.others == {"yaml"}


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("cc"), reason="it needs the system's compiler")
def test_the_script_measures_the_build_that_it_is_run_in(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    build_in_place(source, LEAKING)
    write(source, {"job.py": "import tiny, data\ndef step(): tiny.parse(data.TEXT)", "data.py": "TEXT = 'a'"})

    def status(**env):
        return run(sys.executable, out / "repro.py", cwd=source, env=env).returncode

    done = leakbench("report", "job.py:step", "--out", out, cwd=source)
    assert done.returncode == 0, done.stderr
    assert not (out / "tiny").exists()
    assert "tiny was imported from a source folder" in (out / "issue.md").read_text()
    assert status() == 1
    binary = build_in_place(source, FIXED)
    assert status() == 0
    binary.unlink()
    assert status(PYTHONPATH=source) == 125, "the fallback in Python was taken for a fix"


def test_a_copy_never_replaces_a_file_that_no_report_wrote(tmp_path):
    (tmp_path / "util.py").write_text("mine")

    assert write_files(tmp_path, {Path("util.py"): b"copy"}) == ()
    assert (tmp_path / "util.py").read_text() == "mine"
