import fcntl
import json
import os
import sys

import pytest

from leakbench.files import write_json
from leakbench.stacks.cache import COMPLETE, store
from leakbench.stacks.upkeep import remove_outdated
from support import leakbench


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def pretend_built(name, complete=True):
    folder = store() / "stacks" / name
    folder.mkdir(parents=True)
    if complete:
        (folder / COMPLETE).touch()
    return folder


def test_an_absent_cache_is_empty_and_is_not_made(cache):
    assert leakbench("cache").stdout == f"{cache}: 0 stacks, 0 B\n"
    assert leakbench("cache", "--clear").returncode == 0
    assert not cache.exists()


def test_shared_files_count_once_and_half_built_stacks_not_at_all(cache):
    library = pretend_built("one") / "library"
    library.write_bytes(os.urandom(8 << 20))
    os.link(library, pretend_built("two") / "library")
    pretend_built("half", complete=False)
    assert leakbench("cache").stdout == f"{cache}: 2 stacks, 8.0 MiB\n"


def test_clearing_removes_only_what_leakbench_made(cache):
    folder = pretend_built("one")
    (cache / "stacks").mkdir()
    (cache / "stacks" / "mine").write_text("kept")
    (folder / "link").symlink_to(cache / "stacks")
    assert leakbench("cache", "--clear").stdout.startswith("Removed 1 stack, ")
    assert not list(store().iterdir())
    assert (cache / "stacks" / "mine").read_text() == "kept"


def test_a_cache_that_cannot_be_written_is_named(cache, tmp_path):
    cache.touch()
    (tmp_path / "work.py").write_text("def step(): pass")
    process = leakbench("check", tmp_path / "work.py:step", "--python", "3.11")
    assert process.returncode == 3
    assert f"Cannot use the cache in {cache}" in process.stdout


def test_nothing_outdated_is_removed_while_another_run_may_be_using_it(cache):
    old = pretend_built("python-0123-2020-01-01")
    other_run = os.open(store(), os.O_RDONLY)
    fcntl.flock(other_run, fcntl.LOCK_SH)
    remove_outdated()
    assert old.exists()
    os.close(other_run)
    assert "Another run is using" in leakbench("cache", "--clear", afresh=True).stderr
    remove_outdated()
    assert not old.exists()


def test_upkeep_keeps_what_a_kept_stack_needs_by_whichever_path_it_was_built(cache):
    stack = pretend_built("lmdb-1.0-0123")
    (stack / COMPLETE).write_text(json.dumps({"env": {"CONDA_PREFIX": "/in/a/container/bases/used"}}))
    marks = {"bases/used": {}, "bases/unused": {}, "tools/used": {"python": sys.executable}}
    for name, mark in (marks | {"tools/unused": {"python": str(cache / "gone")}}).items():
        write_json(store() / name / COMPLETE, mark)
    for name in ("lmdb-1.0-0123.log", "lmdb-2.0-0123-2020-01-01.log"):
        write_json(store() / "logs" / name, "")
    remove_outdated()
    kept = sorted(str(path.relative_to(store())) for path in store().glob("*/*"))
    assert kept == ["bases/used", "logs/lmdb-1.0-0123.log", "stacks/lmdb-1.0-0123", "tools/used"]
