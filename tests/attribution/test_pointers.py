"""Which values in a process's memory count as pointers, and which memory is read."""

import ctypes
import mmap
import os
import struct

import numpy as np
import pytest

from leakbench.attribution.pointers import Mapping, Ranges, _used_ranges, find_pointers, mappings_with_data
from leakbench.attribution.proof import PythonMemory, keepers
from leakbench.units import GIB, KIB

HIGH, LOW = 0x55D0_C123_4560, 0x0123_4560
ROOT = 0x7000_0000_0000
NOTHING = np.empty(0, np.uint64)


def blocks_at(*starts, size=256):
    return Ranges(np.array(starts, np.uint64), np.array(starts, np.uint64) + np.uint64(size))


def holding(address, offset=0):
    return bytes(offset) + struct.pack("Q", address) + bytes(8)


@pytest.mark.parametrize("offset", range(8))
@pytest.mark.parametrize(("start", "inward"), [(HIGH, 0), (HIGH, 100), (LOW, 0), (LOW, 16)])
def test_a_pointer_keeps_its_block_at_any_offset(start, inward, offset):
    memory = [(ROOT, holding(start + inward, offset))]

    assert find_pointers(memory, blocks_at(start, start + 512), NOTHING).lost().tolist() == [False, True]


def test_integers_that_are_read_off_their_place_hide_few_lost_blocks_of_a_low_heap():
    blocks = blocks_at(*range(LOW, LOW + 1000 * 272, 272))
    counting = np.arange(200_000, dtype=np.uint64).tobytes()  # a byte off, these cover the whole heap

    assert find_pointers([(ROOT, counting)], blocks, NOTHING).lost().mean() > 0.8


@pytest.mark.parametrize(
    ("heading", "sizes", "is_read"),
    [
        ("rw-p 00000000 00:00 0", {"Rss": 4, "Anonymous": 4}, True),
        ("rw-p 00000000 00:00 0", {"Swap": 4}, True),
        ("r--p 00000000 00:00 0", {"Rss": 4, "Anonymous": 4}, True),
        ("rw-s 00000000 00:01 7   /dev/zero (deleted)", {}, True),
        ("rw-s 00000000 fe:00 7   /data/my table.bin", {}, True),
        ("rw-p 00000000 00:00 0", {}, False),
        ("r--p 00000000 fe:00 7   /usr/lib/libc.so.6", {"Rss": 4}, False),
        ("rw-s 00000000 00:05 7   /dev/nvidiactl", {"Rss": 4}, False),
    ],
)
def test_which_mappings_can_hold_pointers(heading, sizes, is_read):
    details = "".join(f"{name}:   {sizes.get(name, 0)} kB\n" for name in ("Rss", "Anonymous", "Swap"))

    assert bool(mappings_with_data(f"7f0000000000-7f0000100000 {heading}\n{details}")) is is_read


def test_of_a_huge_shared_mapping_only_the_used_pages_are_read():
    shared = mmap.mmap(-1, GIB)
    shared[GIB // 2] = 1
    start = ctypes.addressof(ctypes.c_char.from_buffer(shared))

    [(first, end)] = _used_ranges(os.getpid(), Mapping(start, start + GIB, shared=True, used_bytes=4 * KIB))

    assert first <= start + GIB // 2 < end <= first + GIB // 100


def test_an_object_whose_owner_is_not_known_is_not_blamed_on_native_code():
    unowned_object, its_buffer, native_block = HIGH, HIGH + 512, HIGH + 1024
    blocks = blocks_at(unowned_object, its_buffer, native_block)
    memory = [(ROOT, holding(unowned_object) + holding(native_block)), (unowned_object, holding(its_buffer))]
    python = PythonMemory(referents=NOTHING, objects=blocks_at(), buffers=blocks_at())

    by_python, by_native = keepers(
        blocks, np.array([True, False, False]), find_pointers(memory, blocks, NOTHING), python
    )

    assert by_python.tolist() == [False, False, False]
    assert by_native.tolist() == [False, False, True]
