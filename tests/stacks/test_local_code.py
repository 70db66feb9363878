"""Folders, files and URLs in place of releases."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from leakbench.bisection import Subject
from leakbench.catalog import Library, function_target
from leakbench.catalog.names import normal_requirement, source_of
from leakbench.errors import UsageError
from leakbench.stacks import StackError, ensure_stack, own_stack, with_release
from leakbench.stacks.cache import store
from leakbench.stacks.model import Origin
from leakbench.stacks.sources import public_url, snapshot_of
from package_index import commit, git, project
from support import leakbench, measured, run


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work.py").write_text("from lib import step\n")


def target(*requirements):
    snapshot_of.cache_clear()  # as in a new command
    return function_target("work.py:step", requirements=requirements, python="3.11")


def built(*requirements):
    return ensure_stack(target(*requirements).stack)


def value(stack, module="lib"):
    return run(stack.python, "-c", f"import {module}; print({module}.VALUE)").stdout.strip()


def origin(stack):
    return next(package.origin for package in stack.packages if package.name == "lib")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (".", "{here}"),
        (".[a,b]", "{here}[a,b]"),
        ("sub/../my lib", "{here}/my%20lib"),
        ("x-1.0-py3-none-any.whl", "{here}/x-1.0-py3-none-any.whl"),
        ("dist/x-1.0.tar.gz", "{here}/dist/x-1.0.tar.gz"),
        ("./a@b", "{here}/a%40b"),
        ("lib[a]@./lib", "lib[a] @ {here}/lib"),
        ("lib @ file:///my lib ; os_name == 'posix'", "lib @ file:///my%20lib ; os_name == 'posix'"),
        ("git+ssh://git@example.org/lib@fix/leak", "git+ssh://git@example.org/lib@fix/leak"),
        ("lib", "lib"),
        ("lib[a]>=1; platform_version != 'a/b'", "lib[a]>=1; platform_version != 'a/b'"),
    ],
)
def test_what_users_type(tmp_path, typed, meant):
    meant = meant.format(here=tmp_path.as_uri())
    assert normal_requirement(typed) == normal_requirement(meant) == meant


def test_a_public_url_has_the_commit_and_no_secret():
    assert public_url("git+https://me:pw@example.org/lib@main#subdirectory=py", "abc") == (
        "git+https://example.org/lib@abc#subdirectory=py"
    )
    assert public_url("git+file:///home/me/lib") is None


def test_what_is_not_there_is_bad_usage(tmp_path):
    commit(project(tmp_path / "lib", "lib"))
    for text, reason in [
        ("./nowhere", "There is no folder or file"),
        (".", "is not a project"),
        ("./work.py", "is not a project"),
        (f"git+{tmp_path.as_uri()}/nowhere", "There is no repository"),
        (f"git+{tmp_path.as_uri()}/lib@mian", "has no branch or tag mian"),
    ]:
        with pytest.raises(UsageError, match=reason):
            built(text)


@pytest.mark.stack
@pytest.mark.parametrize("in_git", [True, False])
def test_a_folder_is_measured_as_it_is_now(index, tmp_path, in_git):
    index.wheel("lib", "1.0", "VALUE = 'published'")
    index.wheel("speedup", "1.0")
    extra = "Provides-Extra: fast\nRequires-Dist: speedup; extra == 'fast'\n"
    folder = project(tmp_path / "my lib", "lib", "VALUE = 1", extra)
    (folder / "src/old.py").write_text("VALUE = 'old'")
    head = commit(folder) if in_git else None
    shutil.copytree(folder / "src", folder / "build")
    before = sorted(folder.rglob("*"))
    first = built("./my lib[fast]", "lib==1.0")
    assert (value(first), first.version_of("speedup")) == ("1", "1.0")
    assert origin(first) == Origin(None, head, False if in_git else None)
    assert sorted(folder.rglob("*")) == before

    (folder / "out.json").write_text('{"format":1,"results":[]}')
    assert built("./my lib[fast]", "lib==1.0") == first

    module, times = folder / "src/lib.py", (folder / "src/lib.py").stat()
    module.write_text("VALUE = 2")
    os.utime(module, ns=(times.st_atime_ns, times.st_mtime_ns))
    (folder / "src/old.py").rename(folder / "src/new.py")
    second = built("./my lib[fast]", "lib==1.0")
    assert [value(second, name) for name in ("lib", "old", "new")] == ["2", "", "old"]
    assert origin(second) == Origin(None, head, True if in_git else None)
    assert not first.python.exists()
    assert not list(store().glob("uv/archive-*/*/new.py"))


@pytest.mark.stack
def test_a_branch_is_followed_and_its_tags_give_the_version(index, tmp_path):
    repository = tmp_path / "repository"
    module = project(repository / "python", "lib", "VALUE = 1") / "src/lib.py"
    commit(repository)
    git(repository, "tag", "3.1")
    git(repository, "switch", "--create", "fix/leak")
    url = f"git+{repository.as_uri()}@fix/leak#subdirectory=python"
    assert value(built(url)) == "1"
    module.write_text("VALUE = 2")
    head = commit(repository)
    git(repository, "switch", "main")
    stack = built(url)
    assert (value(stack), stack.version_of("lib"), origin(stack)) == ("2", "3.1", Origin(None, head, False))
    assert built("./repository/python").version_of("lib") == "3.1"


@pytest.mark.stack
@pytest.mark.parametrize("place", ["index/lib/{name}", "lib @ {url}/lib/{name}"])
def test_a_wheel_that_was_rebuilt_under_the_same_name(index, place):
    for number in (1, 2):
        wheel = index.wheel("lib", "1.0", f"VALUE = {number}")
        os.utime(wheel, (number, number))
        assert value(built(place.format(name=wheel.name, url=index.url))) == str(number)


@pytest.mark.stack
def test_an_sdist_and_its_faults(index, tmp_path):
    project(tmp_path / "lib-1.0", "lib", "VALUE = 1")
    sdist = shutil.make_archive("lib-1.0", "gztar", base_dir="lib-1.0")
    assert value(built(Path(sdist).name)) == "1"
    with pytest.raises(StackError, match="is the package lib, not other"):
        built(f"other @ ./{Path(sdist).name}")
    (tmp_path / "lib-1.0/backend.py").write_text("raise SystemExit(1)")
    with pytest.raises(StackError, match="the local code does not build"):
        built("./lib-1.0")


@pytest.mark.stack
def test_in_a_bisection_the_folder_gives_way_to_each_release(index, tmp_path):
    index.wheel("lib", "1.0", "VALUE = 'published'")
    project(tmp_path / "lib", "lib", "VALUE = 'local'")
    subject = Subject.of(target("./lib"), "lib").named(print)
    stacks = [ensure_stack(subject.prepare(end, print)[0].stack) for end in ("1.0", source_of("./lib"))]
    assert list(map(value, stacks)) == ["published", "local"]


@pytest.mark.stack
@pytest.mark.full
def test_a_report_says_so_and_its_replay_asks_for_the_code(index, tmp_path):
    index.wheel("lib", "1.0", "def step(): pass")
    leaking = "kept = []\ndef step(): kept.append(b'x' * len(range(20_000)))"
    head = commit(project(tmp_path / "lib", "lib", leaking))
    process = leakbench("report", "work.py:step", "--with", "./lib", "--python", "3.11", "--out", "report")
    said = f"lib 1.0 is not a published release, but local code at commit {head[:12]}."
    assert said in process.stdout, process.stderr
    files = {
        name: (tmp_path / "report" / name).read_text() for name in ("issue.md", "repro.py", "result.json")
    }
    assert said in files["issue.md"]
    assert "--with PATH repro.py" in files["issue.md"]
    assert "# dependencies = []" in files["repro.py"]
    assert not [name for name, text in files.items() if tmp_path.name in text or "lib==" in text]
    packages = json.loads(files["result.json"])["results"][0]["environment"]["packages"]
    assert packages[-1]["origin"] == {"url": None, "commit": head, "uncommitted": False}

    refused = leakbench("run", "--replay", "report/result.json")
    assert refused.returncode == 2
    assert "URL to --with" in refused.stderr
    _, (replayed,) = measured(tmp_path, "run", "--replay", "report/result.json", "--with", "./lib")
    assert replayed["verdict"] == "leak"


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("cc"), reason="it needs the system's compiler")
def test_an_edit_to_c_counts_with_setuptools_scm(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "lib"
    folder.mkdir()
    (folder / "pyproject.toml").write_text('build-system.requires = ["setuptools", "setuptools-scm"]')
    (folder / "setup.py").write_text(
        "from setuptools import *\n"
        "setup(name='lib', use_scm_version=True, ext_modules=[Extension('lib', ['lib.c'])])"
    )
    commit(folder)
    source = (
        '#include <Python.h>\nstatic PyModuleDef def = {PyModuleDef_HEAD_INIT, "lib"};\n'
        "PyMODINIT_FUNC PyInit_lib(void) { PyObject *m = PyModule_Create(&def);"
        ' PyModule_AddIntConstant(m, "VALUE", %d); return m; }'
    )
    (folder / "lib.c").write_text(source % 1)
    commit(folder)
    git(folder, "tag", "v2.0")
    for number, version in ((1, "2.0"), (2, "2.1.dev0")):
        (folder / "lib.c").write_text(source % number)
        stack, library = built("./lib"), Library(package="lib", version=None)
        laid_over = own_stack(
            with_release(own_stack(Path(sys.executable)), library, print, source_of("./lib"))
        )
        assert value(stack) == value(laid_over) == str(number)
        assert stack.version_of("lib").partition("+")[0] == version
    assert git(folder, "status", "--porcelain", "--ignored") == "M lib.c"
