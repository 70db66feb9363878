"""Readers at their seams: the text of /proc, cgroup files, and PyTorch's documented counters."""

import importlib.util
import mmap
import os
import sys
from types import SimpleNamespace

import pytest

from leakbench.measure.containment import INSIDE
from leakbench.measure.limits import headroom
from leakbench.measure.procfs import mappings, parse_mappings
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
    assert parse_mappings(MAPS) == {"mapped": 4 * MIB, "file_mappings": 1}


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


@pytest.fixture
def read_cuda(monkeypatch):
    spec = importlib.util.spec_from_file_location("counters", INSIDE / "leakbench_counters.py")
    counters = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(counters)

    def read(cuda, synchronise=True):
        monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
        return counters.read_cuda(synchronise)

    return read


def two_cards(calls, **more):
    """The second card is unused."""
    return SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 2,
        synchronize=lambda index: calls.append(("synchronize", index)),
        memory_allocated=lambda index: calls.append(("allocated", index)) or 512,
        memory_reserved=[2 * MIB, 0].__getitem__,
        **more,
    )


def test_only_used_cards_are_synchronised_and_before_they_are_read(read_cuda):
    calls = []
    assert read_cuda(two_cards(calls)) == {"cuda_allocated": 512, "cuda_reserved": 2 * MIB}
    assert calls == [("synchronize", 0), ("allocated", 0)]
    calls.clear()
    read_cuda(two_cards(calls), synchronise=False)
    assert calls == [("allocated", 0)]


def test_cuda_is_never_initialised_on_a_workloads_behalf(read_cuda):
    assert read_cuda(SimpleNamespace(is_initialized=lambda: False, memory_reserved=None)) == {}
    assert read_cuda(None) == {}


@pytest.mark.parametrize(
    "statistics",
    [
        {"allocated_bytes.current": 1, "reserved_bytes.current": 4},
        {"active_bytes.current": 1, "allocated_bytes.current": 4},
    ],
)
def test_pinned_memory_under_both_sets_of_names(read_cuda, statistics):
    reading = read_cuda(two_cards([], host_memory_stats=lambda: statistics))
    assert (reading["pinned"], reading["pinned_reserved"]) == (1, 4)


def test_a_live_count_that_pytorch_never_lowers_is_no_leak(read_cuda):
    statistics = {"active_bytes.current": 1000, "allocated_bytes.current": 4}
    assert read_cuda(two_cards([], host_memory_stats=lambda: statistics))["pinned"] == 4


def test_a_stack_whose_guard_is_its_own_first_page_is_no_mapping():
    """As glibc 2.42 makes them."""
    stack = mmap.mmap(-1, 512 * MIB + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    stack.madvise(mmap.MADV_DONTDUMP)  # keeps it apart from its neighbours
    before = mappings(os.getpid(), resident=False)["mapped"]
    try:
        stack.madvise(102, 0, mmap.PAGESIZE)  # MADV_GUARD_INSTALL
    except OSError:
        pytest.skip("guard pages need Linux 6.13")
    for resident in (False, True):
        assert before - mappings(os.getpid(), resident)["mapped"] == pytest.approx(len(stack), rel=0.02)
