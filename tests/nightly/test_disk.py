"""Dropping stacks, in a made-up cache on a made-up disk."""

import json

import pytest

from leakbench.catalog import Library, StackSpec
from leakbench.model.terms import Index
from leakbench.nightly import disk
from leakbench.nightly.disk import Disk, estimated_bytes
from leakbench.stacks.cache import COMPLETE, store
from leakbench.units import GIB, MIB


@pytest.fixture(autouse=True)
def room_for_three(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(disk, "free_bytes", lambda: disk.RESERVE_BYTES + (3 - len(cached("bases"))) * GIB)


def cached(kind):
    return sorted(folder.name.rpartition("-")[0] for folder in store().glob(f"{kind}/*"))


def spec(package, version, **more):
    return StackSpec(python="3.13", library=Library(package=package, version=version), **more)


def build(package, version):
    name = f"{package}-{version}-0123456789ab"
    for kind in ("stacks", "bases"):
        (folder := store() / kind / name).mkdir(parents=True)
        (folder / COMPLETE).write_text(json.dumps({"env": {"CONDA_PREFIX": name}}))
        (folder / "payload").write_bytes(b"x" * MIB)


def measure(night, package, version):
    with night.room_for(spec(package, version)):
        build(package, version)


def test_finished_libraries_go_only_when_room_runs_short():
    night = Disk(may_drop_any=False)
    build("users", "1")
    measure(night, "one", "1")
    measure(night, "two", "1")
    assert cached("stacks") == ["one-1", "two-1", "users-1"]
    measure(night, "two", "2")
    assert cached("stacks") == cached("bases") == ["two-1", "two-2", "users-1"]
    measure(night, "two", "3")
    assert cached("stacks") == ["two-3", "users-1"]


@pytest.mark.parametrize(("is_shard", "left"), [(True, 2), (False, 4)])
def test_only_a_shard_drops_stacks_that_are_not_its_own_and_none_drops_one_in_use(is_shard, left):
    night = Disk(may_drop_any=is_shard)
    build("restored", "1")
    build("restored", "2")
    with night.room_for(spec("busy", "1")):
        build("busy", "1")
        measure(night, "next", "1")
    assert cached("stacks")[:2] == ["busy-1", "next-1"]
    assert len(cached("stacks")) == left


def test_an_estimate_counts_a_shared_torch_once_and_knows_that_pypis_is_larger():
    on_torch = [spec("lmdb", version, conda=("pytorch-cpu=2.13", "numpy")) for version in "123"]
    from_conda = StackSpec(
        python="3.13", library=Library(package="pytorch-cpu", version="2", index=Index.CONDA)
    )
    assert estimated_bytes([spec("lmdb", "1")]) < 0.5 * GIB
    assert 1.5 * GIB < estimated_bytes([from_conda]) < estimated_bytes(on_torch) < 2.5 * GIB
    assert estimated_bytes([spec("torch", "2")]) > 6 * GIB
