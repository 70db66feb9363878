"""Installing exactly the files of a lock, from indexes on which they may have changed or vanished."""

import hashlib
import io
import json
import os
import platform
import sys
import tarfile
import tempfile
from datetime import date
from pathlib import Path

import pytest
from msgspec import structs

from leakbench.errors import MachineError
from leakbench.stacks import StackError
from leakbench.stacks.builder import from_lock
from leakbench.stacks.builder.commands import make_venv
from leakbench.stacks.builder.release_files import pin_release
from leakbench.stacks.indexes import keep_main_index_only, user_indexes
from leakbench.stacks.interpreter import installed_in
from package_index import serving
from support import run

PYTHON = sys.version_info[:2]
REMEDY = r"`leakbench lock --again CASE`"


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def for_glibc(version):
    return f"py3-none-manylinux_{version.replace('.', '_')}_{platform.machine()}"


def list_hashes(index, name):
    """As PyPI does. Some mirrors list none."""
    page_file = index.folder / name / "index.json"
    page = json.loads(page_file.read_text())
    for entry in page["files"]:
        entry["hashes"] = {"sha256": sha256(page_file.with_name(entry["filename"]))}
    page_file.write_text(json.dumps(page))


@pytest.fixture
def install(tmp_path, monkeypatch, index):
    """Installs pins into a new environment, and returns its site-packages."""
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    site = make_venv(Path(sys.executable), tmp_path / "stack")

    def install(*pins):
        from_lock.install(pins, tmp_path / "stack/bin/python", PYTHON, {})
        return site

    return install


def test_only_files_that_the_stack_could_use_on_its_date_are_locked(index):
    index.sdist("lib", "1.0", "")
    for tag in ("py3-none-win_amd64", "py3-none-musllinux_1_2_x86_64", "cp27-none-any", for_glibc("2.5")):
        index.wheel("lib", "1.0", tag=tag)
    index.wheel("lib", "1.0", tag=for_glibc("2.27"), uploaded="2024-01-01")
    index.wheel("lib", "1.0", tag=for_glibc("2.26"), yanked=True)
    newer, older = (index.wheel("lib", "1.0", tag=for_glibc(glibc)) for glibc in ("2.24", "2.17"))
    pin = pin_release("lib", "1.0", PYTHON, date(2021, 1, 1))
    assert [(file.sha256, file.glibc) for file in pin.files] == [
        (sha256(newer), "2.24"),
        (sha256(older), None),
    ]


def test_the_locked_file_is_installed_whatever_has_appeared_since(index, install):
    index.wheel("lib", "1.0", "LOCKED = True", requires=["unlocked"], uploaded=None)
    pin = pin_release("lib", "1.0", PYTHON, None)
    for version, tag in (("1.0", for_glibc("2.17")), ("1.0+cpu", "py3-none-any"), ("2.0", "py3-none-any")):
        index.wheel("lib", version, tag=tag)
    site = install(pin)
    assert list(installed_in([site])) == ["lib"]
    assert "LOCKED" in (site / "lib.py").read_text()


def test_the_locked_file_is_found_behind_an_index_with_another_build(index, install, tmp_path, monkeypatch):
    index.wheel("lib", "1.0", "LOCKED = True")
    pin = pin_release("lib", "1.0", PYTHON, None)
    with serving(tmp_path / "extra") as extra:
        extra.wheel("lib", "1.0", "REBUILT = True")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
        assert "LOCKED" in (install(pin) / "lib.py").read_text()


def test_a_lock_for_everyone_is_made_from_the_main_index_alone(index, monkeypatch, tmp_path):
    settings = {"PIP_EXTRA_INDEX_URL": f"{index.url}/extra", "PIP_FIND_LINKS": str(tmp_path)}
    monkeypatch.setattr(os, "environ", dict(os.environ) | settings)
    keep_main_index_only()
    assert user_indexes().urls == (index.url,)
    assert user_indexes().find_links == ()


def test_an_older_glibc_takes_the_wheel_for_it_or_is_told_what_it_lacks(index, install, monkeypatch):
    for glibc in ("2.24", "2.20"):
        index.wheel("lib", "1.0", f"GLIBC = {glibc}", tag=for_glibc(glibc))
    pin = pin_release("lib", "1.0", PYTHON, None)
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.19"))
    with pytest.raises(MachineError, match=r"lib 1.0 needs glibc 2.20, and this machine has 2.19"):
        install(pin)
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.23"))
    assert "GLIBC = 2.20" in (install(pin) / "lib.py").read_text()


@pytest.mark.parametrize("lists_hashes", [True, False])
def test_a_changed_file_is_refused(index, install, lists_hashes):
    file = index.wheel("lib", "1.0")
    if lists_hashes:
        list_hashes(index, "lib")
    pin = pin_release("lib", "1.0", PYTHON, None)
    file.write_bytes(file.read_bytes().replace(b"lib.py", b"bil.py"))
    with pytest.raises(StackError, match=rf"the locked file of lib 1.0 has changed.*{REMEDY}"):
        install(pin)


@pytest.mark.parametrize("vanished", ["lib-1.0-py3-none-any.whl", "index.json"])
def test_a_vanished_file_is_named(index, install, vanished):
    index.wheel("lib", "1.0")
    list_hashes(index, "lib")
    pin = pin_release("lib", "1.0", PYTHON, None)
    (index.folder / "lib" / vanished).unlink()
    with pytest.raises(StackError, match=rf"the locked file of lib 1.0 is gone.*{REMEDY}"):
        install(pin)


def test_a_wheel_for_older_systems_does_not_stand_in_for_a_vanished_one(index, install):
    for glibc in ("2.17", "2.24"):
        index.wheel("lib", "1.0", tag=for_glibc(glibc))
    pin = pin_release("lib", "1.0", PYTHON, None)
    page_file = index.folder / "lib" / "index.json"
    page = json.loads(page_file.read_text())
    page_file.write_text(json.dumps(page | {"files": page["files"][:1]}))
    with pytest.raises(StackError, match=r"the locked file of lib 1.0 has changed or is gone"):
        install(pin)


def test_a_source_package_is_built_with_the_locked_tools(index, install):
    index.wheel("tool", "1.0")
    index.sdist_built_with("lib", "1.0", tool="tool")
    tool = pin_release("tool", "1.0", PYTHON, None)
    pin = structs.replace(pin_release("lib", "1.0", PYTHON, None), build_requirements=(tool,))
    index.wheel("tool", "2.0")
    index.wheel("lib", "1.0")
    assert (install(pin) / "lib.py").read_text() == "BUILT_WITH = '1.0'"


# In a process of its own, as in a build, because rattler's threads outlive their work.
INSTALL_FROM_CHANNELS = """
import json, os, sys
from pathlib import Path
from leakbench.errors import LeakbenchError
from leakbench.stacks import conda
from leakbench.stacks.locks.model import CondaPin

folder, url, hashes = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
conda._CHANNELS[:] = [url]
outcomes = {}
for name, sha256 in hashes.items():
    try:
        conda.install_locked([CondaPin(name, "1.0", "0", sha256)], folder / name)
        outcomes[name] = (folder / name / "content.txt").read_text()
    except LeakbenchError as error:
        outcomes[name] = str(error)
print(json.dumps(outcomes), flush=True)
os._exit(0)
"""


def conda_package(folder, name, content, depends=()):
    """Writes the package, and returns its entry for repodata.json."""
    record = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": depends}
    paths = {"paths_version": 1, "paths": [{"_path": "content.txt", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(paths)}
    with tarfile.open(folder / f"{name}-1.0-0.tar.bz2", "w:bz2") as archive:
        for path, text in (files | {"content.txt": content}).items():
            entry = tarfile.TarInfo(path)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return record | {"subdir": "noarch", "sha256": sha256(folder / f"{name}-1.0-0.tar.bz2")}


def test_conda_packages_are_installed_only_from_the_locked_files(tmp_path):
    with serving(tmp_path / "channel") as channel:
        folder = channel.folder / "noarch"
        folder.mkdir()
        names = ("intact", "unlisted", "deleted", "replaced", "corrupted")
        records = {name: conda_package(folder, name, "locked", ["__glibc >=2", "other"]) for name in names}
        records["demanding"] = conda_package(folder, "demanding", "locked", ["__glibc >=99"])
        hashes = {name: record["sha256"] for name, record in records.items()}
        del records["unlisted"]
        (folder / "deleted-1.0-0.tar.bz2").unlink()
        records["replaced"] = conda_package(folder, "replaced", "other")
        conda_package(folder, "corrupted", "other")
        listed = {f"{name}-1.0-0.tar.bz2": record for name, record in records.items()}
        (folder / "repodata.json").write_text(json.dumps({"packages": listed}))
        arguments = (tmp_path, channel.url, json.dumps(hashes))
        process = run(
            sys.executable, "-c", INSTALL_FROM_CHANNELS, *arguments, env={"LEAKBENCH_CACHE": tmp_path}
        )
    assert process.returncode == 0, process.stderr
    outcomes = json.loads(process.stdout)
    assert outcomes["intact"] == "locked"
    for name in ("unlisted", "deleted"):
        assert f"the locked file of {name} 1.0 (0) is gone" in outcomes[name]
    for name in ("replaced", "corrupted"):
        assert f"the locked file of {name} 1.0 (0) has changed" in outcomes[name]
    assert "demanding 1.0 needs glibc >=99, which this machine lacks" in outcomes["demanding"]
