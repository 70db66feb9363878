"""Readers at their seams: the text of /proc, and cgroup files."""

import mmap
import os

import pytest

from leakbench.measure import cgroups
from leakbench.measure.limits import headroom
from leakbench.measure.procfs import mapping_sizes, mappings, parse_mappings
from leakbench.units import MIB

MAPS = b"""\
55d0c0000000-55d0c0100000 rw-p 00000000 00:00 0                          [heap]
7f0000000000-7f0000200000 rw-p 00000000 00:00 0
7f0000200000-7f0004000000 ---p 00000000 00:00 0
7f0010000000-7f0010001000 ---p 00000000 00:00 0
7f0010001000-7f0010801000 rw-p 00000000 00:00 0
7f0020001000-7f0020301000 rw-p 00000000 00:00 0
7f0030001000-7f0030101000 rw-s 00000000 00:01 77                         /dev/zero (deleted)
7f0040000000-7f0040900000 r--s 00000000 fe:00 12                         /data/train set.lmdb
7ffc00000000-7ffc00021000 rw-p 00000000 00:00 0                          [stack]
"""


def test_arenas_stacks_and_files_are_not_anonymous_mappings():
    assert parse_mappings(MAPS) == {"mapped": 4 * MIB, "mapped_shared": MIB, "file_mappings": 1}


def test_smaps_adds_what_is_resident():
    details = b"\nRss:     100 kB\nLazyFree:   8 kB\nSwap:    4 kB\nSwapPss:  4 kB\nLocked:   0 kB\n"
    counters = parse_mappings(MAPS.replace(b"\n", details))
    assert (counters["mapped_resident"], counters["arenas_resident"]) == (96 * 1024, 2 * 96 * 1024)


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used", "cache"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/job",
            "memory/job",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_the_containers_limit_counts_and_its_page_cache_is_free(tmp_path, line, folder, limit, used, cache):
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{line}\n")
    (tmp_path / folder).mkdir(parents=True)
    for name, text in {limit: 100 * MIB, used: 90 * MIB, "memory.stat": f"{cache} {30 * MIB}"}.items():
        (tmp_path / folder / name).write_text(f"{text}\n")
    assert headroom(tmp_path / "cgroup", tmp_path) == (40 * MIB, "container")
    (tmp_path / folder / limit).write_text("max\n")
    assert headroom(tmp_path / "cgroup", tmp_path)[1] == "machine"


def write_group(mount, folder, files):
    (mount / folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (mount / folder / name).write_text(f"{text}\n")


def test_the_limit_of_a_group_that_a_container_cannot_see_counts(tmp_path):
    (tmp_path / "cgroup").write_text("4:memory:/pod/container\n")
    statistics = f"hierarchical_memory_limit {100 * MIB}"
    files = {"memory.limit_in_bytes": 2**62, "memory.usage_in_bytes": 90 * MIB, "memory.stat": statistics}
    write_group(tmp_path, "memory", files)
    assert cgroups.free_bytes(tmp_path / "cgroup", tmp_path) == [10 * MIB]


def test_a_copy_must_also_fit_under_the_limits_that_throttle_or_count_tasks(tmp_path):
    (tmp_path / "cgroup").write_text("0::/job\n")
    memory = {
        "memory.max": "max",
        "memory.high": 50 * MIB,
        "memory.current": 20 * MIB,
        "memory.stat": "anon 0",
    }
    write_group(tmp_path, "job", {**memory, "pids.max": 100, "pids.current": 97})
    assert cgroups.free_bytes(tmp_path / "cgroup", tmp_path) == []
    assert cgroups.free_bytes(tmp_path / "cgroup", tmp_path, until_throttled=True) == [30 * MIB]
    assert cgroups.free_tasks(tmp_path / "cgroup", tmp_path) == [3]


def test_a_stack_whose_guard_is_its_own_first_page_is_no_mapping():
    """As glibc 2.42 makes them."""
    stack = mmap.mmap(-1, 512 * MIB + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    stack.madvise(mmap.MADV_DONTDUMP)  # keeps it apart from its neighbours
    before = mapping_sizes(os.getpid())["mapped"]
    try:
        stack.madvise(102, 0, mmap.PAGESIZE)  # MADV_GUARD_INSTALL
    except OSError:
        pytest.skip("guard pages need Linux 6.13")
    for read in (mapping_sizes, mappings):
        assert before - read(os.getpid())["mapped"] == pytest.approx(len(stack), rel=0.02)


@pytest.mark.parametrize(("flags", "counter"), [(b"ac", "mapped_resident"), (b"nr", "arenas_resident")])
def test_a_large_aligned_mapping_is_an_arena_only_if_it_was_mapped_like_one(flags, counter):
    smaps = b"7f0000000000-7f0040000000 rw-p 00000000 00:00 0\nRss: 8 kB\nLocked: 0 kB\nVmFlags: rd wr %s\n"
    assert parse_mappings(smaps % flags)[counter] == 8 * 1024
