"""`heap_unwritten` and `lazy_free`, read from real processes."""

import errno
import mmap
import os
import signal
import subprocess
import sys

import pytest

from leakbench.measure import procfs, unwritten
from leakbench.measure.containment import INSIDE
from leakbench.measure.unwritten import UnwrittenHeap
from leakbench.units import MIB
from support import measured

# It runs each line that it is sent, and answers with its pid and malloc's sum.
CHILD = """
import ctypes, mmap, os, struct, sys
sys.path.insert(0, sys.argv[1])
from leakbench_agent.readers.allocators import read_heap
import numpy as np

MIB = 2**20
libc = ctypes.CDLL(None)
libc.mallopt(-3, 128 * 1024)  # M_MMAP_THRESHOLD, which otherwise rises with each block that is freed
libc.prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE, so that a write touches one page
libc.realloc.restype = ctypes.c_void_p

def arena(size, filled):
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    np.frombuffer(memory, "u1")[:filled] = 1
    return memory

def aligned(alignment, size):
    address = ctypes.c_void_p()
    libc.posix_memalign(ctypes.byref(address), alignment, size)
    return address

def go_on_in_a_fork():
    if os.fork():
        os.wait()
        os._exit(0)

for line in sys.stdin:
    exec(line)
    print(os.getpid(), read_heap()["heap_mapped"], flush=True)
"""


class Child:
    def __init__(self, process):
        self._process = process
        self._readers = {}
        self.run("pass")
        self._at_first = self.read()["heap_unwritten"]

    def run(self, line):
        print(line, file=self._process.stdin, flush=True)
        self.pid, self.heap_mapped = map(int, self._process.stdout.readline().split())

    def read(self, error_bytes=0):
        reader = self._readers.setdefault(self.pid, UnwrittenHeap(self.pid))
        return reader.read(procfs.smaps(self.pid), self.heap_mapped + error_bytes)

    def unwritten_after(self, line):
        """Without what the interpreter and NumPy had left unwritten."""
        self.run(line)
        return self.read()["heap_unwritten"] - self._at_first


@pytest.fixture
def child():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CHILD, INSIDE], **pipes) as process:
        yield Child(process)


@pytest.fixture
def pages_read(monkeypatch):
    addresses, read = [], unwritten._Memory.resident_page

    def record(memory, address):
        addresses.append(address)
        return read(memory, address)

    monkeypatch.setattr(unwritten._Memory, "resident_page", record)
    return addresses


def about(mib):
    return pytest.approx(mib * MIB, abs=4 * mmap.PAGESIZE)


# NumPy calls madvise on an array of 4 MiB or more, which splits its mapping.
@pytest.mark.parametrize("mib", [2, 64])
def test_zeros_being_filled(child, mib):
    assert child.unwritten_after(f"ring = np.zeros({mib} * MIB, 'u1')") == about(mib)
    assert child.unwritten_after("ring[:MIB] = 1") == about(mib - 1)
    assert child.unwritten_after("ring[:] = 1") == about(0)


@pytest.mark.parametrize("mib", [2, 64])
def test_zeros_that_were_only_read(child, mib):
    line = f"beside = arena(64 * MIB, MIB); ring = np.zeros({mib} * MIB, 'u1'); ring.max()"
    assert child.unwritten_after(line) == about(mib)


@pytest.mark.parametrize("arena_mib", [2, 64])
def test_the_pages_of_an_arena_beside_a_block_do_not_count(child, arena_mib):
    child.run(f"above = arena({arena_mib} * MIB, 0); ring = np.zeros(3 * MIB, 'u1')")
    assert child.unwritten_after(f"below = arena({arena_mib} * MIB + 3 * mmap.PAGESIZE, MIB)") == about(3)
    assert child.unwritten_after("above[:MIB] = b'x' * MIB") == about(3)
    assert child.unwritten_after("ring[:MIB] = 1") == about(2)


def test_a_block_that_replaces_another_of_its_size(child):
    assert child.unwritten_after("old = np.ones(8 * MIB, 'u1')") == about(0)
    assert child.unwritten_after("new = np.zeros(8 * MIB, 'u1'); del old") == about(8)


@pytest.mark.parametrize("alignment", [64, 4096, 2 * MIB])
def test_an_aligned_block(child, alignment):
    line = f"block = aligned({alignment}, 8 * MIB); ctypes.memset(block, 1, MIB)"
    assert child.unwritten_after(line) == about(7 + alignment / MIB)


@pytest.mark.parametrize("alignment", [16, 64, 4096])
def test_a_block_that_realloc_has_grown(child, alignment):
    child.unwritten_after(f"block = aligned({alignment}, 8 * MIB); ctypes.memset(block, 1, MIB)")
    assert child.unwritten_after("libc.realloc(block, 32 * MIB)") == about(31)


HALF_FILLED = "beside = arena(64 * MIB, MIB); ring = np.zeros(3 * MIB, 'u1'); ring[:MIB] = 1"


def test_pages_shared_with_a_fork_are_written(child):
    child.run(HALF_FILLED)
    assert child.unwritten_after("go_on_in_a_fork()") == about(2)


@pytest.mark.skipif(
    [int(part) for part in os.uname().release.split(".")[:2]] < [6, 7], reason="it needs PAGEMAP_SCAN"
)
def test_pages_shared_with_a_fork_are_told_from_those_only_read(child):
    child.run(HALF_FILLED)
    child.run("go_on_in_a_fork()")
    assert child.unwritten_after("ring[:: 2 * mmap.PAGESIZE].max()") == about(2)
    assert child.unwritten_after("ring.max()") == about(2)


def test_an_older_kernel_gives_no_answer_for_a_fork_with_pages_only_read(child, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOTTY, "Inappropriate ioctl for device")

    monkeypatch.setattr(unwritten.fcntl, "ioctl", refuse)
    child.run(HALF_FILLED)
    assert child.unwritten_after("go_on_in_a_fork()") == about(2)
    child.run("ring.max()")
    assert child.read() == {}


def test_data_that_looks_like_headers(child):
    child.run("below = arena(MIB, MIB); ring = np.zeros(3 * MIB, 'u1'); above = arena(MIB + 4096, MIB)")
    child.run("first = -ring.ctypes.data % mmap.PAGESIZE")
    line = "for at in range(first, MIB, mmap.PAGESIZE): struct.pack_into('NN', ring, at, 0, 65536 | 2)"
    assert child.unwritten_after(line) == about(2)


@pytest.mark.parametrize("error_bytes", [-mmap.PAGESIZE, mmap.PAGESIZE])
def test_it_is_absent_unless_the_sizes_add_up(child, error_bytes):
    child.run("ring = np.zeros(8 * MIB, 'u1')")
    assert child.read(error_bytes) == {}


def test_a_search_changes_no_page(child):
    def present_pages():
        with open(f"/proc/{child.pid}/pagemap", "rb", buffering=0) as pagemap:
            spans = [mapping.span for mapping in unwritten._parse_smaps(procfs.smaps(child.pid))]
            return [unwritten._Memory(-1, pagemap.fileno()).states(span) for span in spans]

    child.run(HALF_FILLED)
    child.run("go_on_in_a_fork()")
    os.kill(child.pid, signal.SIGSTOP)
    try:
        while procfs.is_busy(child.pid):
            pass
        before = present_pages()
        child.read(error_bytes=mmap.PAGESIZE)
        assert present_pages() == before
    finally:
        os.kill(child.pid, signal.SIGCONT)


def test_a_search_of_a_huge_arena_is_given_up(child, pages_read):
    child.run("huge = arena(1024 * MIB, MIB)")
    assert child.read(error_bytes=mmap.PAGESIZE) == {}
    assert len(pages_read) < 10_000
    pages_read.clear()
    child.read(error_bytes=mmap.PAGESIZE)
    assert len(pages_read) < 1000


def test_a_block_among_full_arenas(child):
    child.run("others = [(arena(MIB, MIB), mmap.mmap(-1, MIB)) for _ in range(40)]")
    child.run("above = arena(8 * MIB, 8 * MIB); ring = np.zeros(3 * MIB, 'u1'); ring[-1] = 1")
    assert child.unwritten_after("below = arena(8 * MIB + 4 * mmap.PAGESIZE, 9 * MIB)") == about(3)


def test_known_blocks_are_not_searched_for(child, pages_read):
    child.unwritten_after("ring = np.zeros(3 * MIB, 'u1'); below = arena(64 * MIB + mmap.PAGESIZE, MIB)")
    searched = len(pages_read)
    pages_read.clear()
    child.unwritten_after("ring[:MIB] = 1")
    assert len(pages_read) < searched
    assert len(pages_read) <= child.heap_mapped // (128 * 1024)


def test_it_is_absent_where_reading_is_forbidden(child, monkeypatch):
    def forbid(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(unwritten, "open", forbid, raising=False)
    assert child.read() == {}


def test_lazy_free(child):
    child.run("memory = arena(8 * MIB, 8 * MIB); memory.madvise(mmap.MADV_FREE)")
    # The kernel marks pages in batches, and the last may still be waiting.
    assert procfs.rollup(child.pid)["lazy_free"] == pytest.approx(8 * MIB, rel=0.1)


def test_check_has_the_counters_wherever_it_has_mapped_resident(workshop):
    body = """
        ctypes.CDLL(None).calloc(64 * 2**20, 1)
        while True:
            yield
    """
    _, result = workshop.check(body, "--steps", "20")
    samples = result["series"]["samples"]
    readings = [view["main"] for sample in samples for view in (sample["seen"], sample.get("live")) if view]
    detailed = [reading for reading in readings if "mapped_resident" in reading]
    assert detailed
    for reading in detailed:
        assert reading["heap_unwritten"] == pytest.approx(64 * MIB, abs=MIB)
        assert reading["lazy_free"] == 0


def test_watch_has_the_counters_wherever_it_walked_the_pages(tmp_path):
    job = "import ctypes, time; ctypes.CDLL(None).calloc(64 * 2**20, 1); time.sleep(3)"
    _, (result,) = measured(tmp_path, "watch", "--", sys.executable, "-c", job)
    readings = [sample["seen"]["main"] for sample in result["series"]["samples"] if "main" in sample["seen"]]
    walked = [
        reading for reading in readings if "pss" in reading and reading.get("heap_mapped", 0) > 64 * MIB
    ]
    middle = walked[len(walked) // 2]
    assert middle["heap_unwritten"] == pytest.approx(64 * MIB, abs=MIB)
    assert {"mapped_resident", "arenas_resident", "lazy_free"} <= middle.keys()
