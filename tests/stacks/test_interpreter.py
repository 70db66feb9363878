import json
import sys
import venv
from importlib.metadata import version
from pathlib import Path

import pytest

from leakbench.catalog import StackSpec
from leakbench.errors import UsageError
from leakbench.stacks import ensure_stack, own_stack
from leakbench.stacks.model import LOCAL_BUILD, Origin
from package_index import commit, metadata, project


def pretend_installed(folder, name, release, more=""):
    record = folder / f"{name}-{release}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(metadata(name, release) + more)
    return record


def script(folder, body):
    path = folder / "program"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_it_lists_what_the_interpreter_has():
    stack = own_stack(Path(sys.executable))
    assert stack.python_version == "{}.{}.{}".format(*sys.version_info)
    assert stack.version_of("PyPI_Simple") == version("pypi-simple")
    assert not stack.built


def test_a_virtual_environments_link_is_kept(tmp_path, monkeypatch):
    venv.create(tmp_path / "my env", symlinks=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "json.py").write_text("raise SystemExit('the current folder is not on the path')")
    stack = own_stack(Path("my env/bin/python"))
    assert (stack.python, stack.packages) == (tmp_path / "my env/bin/python", ())


def test_pythonpath_comes_first_and_damaged_records_are_passed_over(tmp_path, monkeypatch):
    (pretend_installed(tmp_path, "psutil", "0.1") / "direct_url.json").write_text("{}")
    (tmp_path / "damaged-1.0.dist-info").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    packages = own_stack(Path(sys.executable)).packages
    assert [(package.version, package.build) for package in packages if package.name == "psutil"] == [
        ("0.1", LOCAL_BUILD)
    ]


@pytest.mark.parametrize("installer", ["pip", "setup.py develop"])
def test_an_editable_install_is_local_code_at_its_present_commit(tmp_path, monkeypatch, installer):
    checkout, site = project(tmp_path / "lib", "lib"), tmp_path
    head = commit(checkout)
    if installer == "pip":
        direct = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
        (pretend_installed(site, "lib", "1.0") / "direct_url.json").write_text(json.dumps(direct))
    else:
        site = checkout / "src"
        (site / "lib.egg-info").mkdir()
        (site / "lib.egg-info/PKG-INFO").write_text(metadata("lib", "1.0"))
        (site / "lib.egg-info/SOURCES.txt").write_text("src/lib.py")
    monkeypatch.setenv("PYTHONPATH", str(site))
    for edited in (False, True):
        (checkout / "src/lib.py").write_text("# edited" * edited)
        found = [
            package.origin for package in own_stack(Path(sys.executable)).packages if package.name == "lib"
        ]
        assert found == [Origin(None, head, edited)]


@pytest.mark.parametrize(
    ("summary", "warned"),
    [
        ("Pyramid toolkit to add Velruse, Flash Messages", True),
        ("PyTorch Extensions written by NVIDIA", False),
    ],
)
def test_the_wrong_apex_is_recognised(tmp_path, monkeypatch, summary, warned):
    pretend_installed(tmp_path, "apex", "0.1", f"Summary: {summary}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert any("unrelated" in text for text in own_stack(Path(sys.executable)).warnings) == warned


def test_what_is_not_a_usable_python_is_refused(tmp_path):
    for path, reason in [(tmp_path / "missing", "No such file"), (tmp_path, "it is a folder")]:
        with pytest.raises(UsageError, match=reason):
            own_stack(path)
    with pytest.raises(UsageError, match=r"not a working Python.*bad option"):
        own_stack(script(tmp_path, "echo bad option >&2"))
    with pytest.raises(UsageError, match=r"is Python 2\.7\.18\. Choose Python 3\.7"):
        own_stack(script(tmp_path, """echo 'leakbench:{"version": [2, 7, 18], "path": []}'"""))


@pytest.mark.stack
def test_a_real_python_37():
    stack = own_stack(ensure_stack(StackSpec(python="3.7", pypi=("six==1.16.0",))).python)
    assert stack.python_version.startswith("3.7.")
    assert stack.version_of("six") == "1.16.0"
