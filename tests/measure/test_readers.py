"""Readers at their seams: the text of /proc, cgroup files, and PyTorch's documented counters."""

import importlib
import mmap
import os
import sys

import pytest
from msgspec import structs

from leakbench.measure.containment import INSIDE
from leakbench.measure.limits import headroom
from leakbench.measure.procfs import mapping_sizes, mappings, parse_mappings
from leakbench.pools import POOLS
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
    """What the agent reads of the GPU's pools, with `cuda` in the place of torch.cuda."""
    monkeypatch.syspath_prepend(INSIDE)
    memory = importlib.import_module("leakbench_memory")
    memory.configure([structs.asdict(pool) for pool in POOLS if pool.module == "torch.cuda"])

    def read(cuda, wait=True):
        monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
        reply = memory.read(passive=not wait)
        assert reply["unreadable"] == {}
        return reply["counters"]

    return read


class TwoCards:
    """Behaves as PyTorch documents. The second card is unused, and a kernel on the first is still running."""

    def __init__(self, initialised=True, **more):
        self.initialised, self.contexts, self.allocated = initialised, set(), 2048
        vars(self).update(more)

    def is_initialized(self):
        return self.initialised

    def device_count(self):
        return 2

    def memory_reserved(self, card):
        self.initialised = True
        return [2 * MIB, 0][card]

    def memory_allocated(self, card):
        return [self.allocated, 0][card]

    def synchronize(self, card):
        self.contexts.add(card)
        self.allocated = 512


def test_work_in_flight_is_waited_for_and_no_context_is_made_on_an_unused_card(read_cuda):
    cuda = TwoCards()
    assert read_cuda(cuda, wait=False)["cuda_allocated"] == 2048
    assert read_cuda(cuda) == {"cuda_allocated": 512, "cuda_reserved": 2 * MIB}
    assert cuda.contexts == {0}


def test_cuda_is_never_initialised_on_a_workloads_behalf(read_cuda):
    cuda = TwoCards(initialised=False)
    assert (read_cuda(cuda), cuda.initialised) == ({}, False)
    assert read_cuda(None) == {}


@pytest.mark.parametrize(
    "statistics",
    [
        {"allocated_bytes.current": 1, "reserved_bytes.current": 4},
        {"active_bytes.current": 1, "allocated_bytes.current": 4},
    ],
)
def test_pinned_memory_under_both_sets_of_names(read_cuda, statistics):
    reading = read_cuda(TwoCards(host_memory_stats=lambda: statistics))
    assert (reading["pinned"], reading["pinned_reserved"]) == (1, 4)


def test_a_live_count_that_pytorch_never_lowers_is_no_leak(read_cuda):
    statistics = {"active_bytes.current": 1000, "allocated_bytes.current": 4}
    assert read_cuda(TwoCards(host_memory_stats=lambda: statistics))["pinned"] == 4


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
