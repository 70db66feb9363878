"""Finds the pointers to the traced blocks in a paused process's memory, and follows them.

As in LeakSanitizer, any value that points into a block keeps it, unless it lies in a block that is lost.
A stray number can make a lost block look kept, but never the reverse.
"""

import mmap
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from leakbench.units import KIB, MIB

_HEADING = re.compile(r"(?m)^([0-9a-f]+)-([0-9a-f]+) (\S{4}) \S+ \S+ \d+ *(.*)$")
_SIZE = re.compile(r"(?m)^(\w+): +(\d+) kB")
_SHARED_MEMORY = ("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV", "[anon_shmem")
_CHUNK_BYTES = 256 * KIB  # each is read nine times, which is quick if it stays in the processor's cache
_ZEROS = bytes(2 * _CHUNK_BYTES)
_OVERLAP_BYTES = 7  # so that a pointer which straddles two chunks is whole in the first
# Reading a page of a shared mapping makes the kernel provide it, and databases map far more than they use.
_LARGEST_SHARED_BYTES = 256 * MIB
_PAGEMAP_ENTRY_BYTES = 8
_PRESENT_OR_SWAPPED = np.uint64(3 << 62)

Words = np.ndarray[Any, np.dtype[np.uint64]]
Numbers = np.ndarray[Any, np.dtype[np.intp]]
Flags = np.ndarray[Any, np.dtype[np.bool_]]

OUTSIDE = -1  # in place of a block's number
_WORD_BYTES = 8
_PAGE_BITS, _PAGE_MASK = np.uint64(12), np.uint64(2**18 - 1)
_MALLOC_STEP_BYTES = 16
_DIGIT_BITS = 30  # of a Python int
# A program that is not position-independent has its heap below this, where everyday integers that are read
# a byte or two off their place look like addresses. Linux puts all other memory far above it.
_LOW_ADDRESSES = 2**40
# Where a pointer to a whole block points: its start, or a Python object after the collector's headers.
_OBJECT_OFFSETS = (0, 16, 32)


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    shared: bool
    used_bytes: int  # resident or swapped out


def mappings_with_data(smaps: str) -> list[Mapping]:
    """Those that the process may have written to. A device's memory is left alone."""
    fields = _HEADING.split(smaps)[1:]
    mappings = []
    for index in range(0, len(fields), 5):
        start, end, permissions, path, details = fields[index : index + 5]
        sizes = {name: int(size) * KIB for name, size in _SIZE.findall(details)}
        shared, is_shared_memory = permissions.endswith("s"), path.startswith(_SHARED_MEMORY)
        if path.startswith("/dev/") and not is_shared_memory:
            continue
        if shared:
            # Its pages can hold data without being resident in this process.
            has_data = "w" in permissions or is_shared_memory
        else:
            # A page that was written to is anonymous, also if it has been made read-only since.
            has_data = sizes.get("Anonymous", sizes.get("Rss", 0)) + sizes.get("Swap", 0) > 0
            has_data = has_data or sizes.get("Private_Hugetlb", 0) > 0
        if has_data:
            used_bytes = sizes.get("Rss", 0) + sizes.get("Swap", 0)
            mappings.append(Mapping(int(start, 16), int(end, 16), shared, used_bytes))
    return mappings


def read_memory(pid: int) -> Iterator[tuple[int, bytes]]:
    """Chunks with their addresses. Chunks of zeros are left out."""
    smaps = Path(f"/proc/{pid}/smaps").read_text(errors="replace")
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for mapping in mappings_with_data(smaps):
            if mapping.shared and mapping.end - mapping.start > _LARGEST_SHARED_BYTES:
                for start, end in _used_ranges(pid, mapping):
                    yield from _chunks(memory, start, end)
            else:
                yield from _chunks(memory, mapping.start, mapping.end)


def _used_ranges(pid: int, mapping: Mapping) -> Iterator[tuple[int, int]]:
    """The runs of pages that are resident or swapped out."""
    unfound_bytes = mapping.used_bytes
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for address in range(mapping.start, mapping.end, _LARGEST_SHARED_BYTES):
            if unfound_bytes <= 0:
                return
            pages = min(_LARGEST_SHARED_BYTES, mapping.end - address) // mmap.PAGESIZE
            pagemap.seek(address // mmap.PAGESIZE * _PAGEMAP_ENTRY_BYTES)
            entries = np.frombuffer(pagemap.read(pages * _PAGEMAP_ENTRY_BYTES), np.uint64)
            is_used = (entries & _PRESENT_OR_SWAPPED) != 0
            edges = np.flatnonzero(np.diff(is_used, prepend=False, append=False)) * mmap.PAGESIZE
            for start, end in edges.reshape(-1, 2).tolist():
                unfound_bytes -= end - start
                yield address + start, address + end


def _chunks(memory: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    for address in range(start, end, _CHUNK_BYTES):
        try:
            memory.seek(address)
            data = memory.read(min(_CHUNK_BYTES + _OVERLAP_BYTES, end - address))
        except OSError:  # a device's memory, or a mapping that has just gone
            return
        if not _ZEROS.startswith(data):
            yield address, data


@dataclass(frozen=True)
class Ranges:
    """Stretches of memory, whose starts and ends are both in order."""

    starts: Words
    ends: Words

    def number_of(self, addresses: Words) -> Numbers:
        """The stretch that each address lies in, or OUTSIDE."""
        if not len(self.starts):
            return np.full(len(addresses), OUTSIDE)
        numbers = np.searchsorted(self.starts, addresses, side="right") - 1
        return np.where((numbers >= 0) & (addresses < self.ends[numbers]), numbers, OUTSIDE)

    def contain(self, addresses: Words) -> Flags:
        return np.asarray(self.number_of(addresses) != OUTSIDE)


@dataclass(frozen=True)
class Pointers:
    """Each array has an entry for each pointer."""

    places: Words  # where it is stored
    sources: Numbers  # the block that it is stored in, or OUTSIDE
    targets: Numbers  # the block that it points into
    block_count: int

    def reached_from(self, blocks: Numbers) -> Flags:
        """For each block, whether it is one of these, or pointers lead to it from one."""
        order = np.argsort(self.sources, kind="stable")
        first = np.searchsorted(self.sources[order], np.arange(self.block_count + 1)).tolist()
        onward, waiting = self.targets[order].tolist(), np.unique(blocks).tolist()
        reached = bytearray(self.block_count)
        for block in waiting:
            reached[block] = True
        for block in waiting:
            for target in onward[first[block] : first[block + 1]]:
                if not reached[target]:
                    reached[target] = True
                    waiting.append(target)
        return np.frombuffer(reached, dtype=np.bool_)

    def lost(self) -> Flags:
        """For each block, whether no pointers lead to it from outside the traced blocks."""
        return ~self.reached_from(self.targets[self.sources == OUTSIDE])


def find_pointers(memory: Iterable[tuple[int, bytes]], blocks: Ranges, links: Words) -> Pointers:
    """`links` are where the garbage collector links its lists, through which every object would seem kept."""
    # The header of malloc's next chunk can lie in a block's last word, and malloc points to its free chunks.
    sizes = blocks.ends - blocks.starts
    to_next_chunk = np.maximum(_MALLOC_STEP_BYTES, (sizes + 7) // _MALLOC_STEP_BYTES * _MALLOC_STEP_BYTES)
    insides = Ranges(blocks.starts, np.minimum(blocks.ends, blocks.starts + to_next_chunk))

    lowest, span = blocks.starts[0], blocks.ends[-1] - blocks.starts[0]
    has_blocks = _pages_with(blocks)
    all_places, all_targets = [np.empty(0, np.uint64)], [np.empty(0, np.intp)]
    for address, data in memory:
        for offset, values in _readings_of(data):
            near = np.flatnonzero(values - lowest < span)  # a lower value wraps round
            near = near[has_blocks[(values[near] >> _PAGE_BITS) & _PAGE_MASK]]
            if not len(near):
                continue
            addresses = values[near]
            targets = insides.number_of(addresses)
            is_pointer = targets != OUTSIDE
            if offset:
                is_whole = np.isin(addresses - blocks.starts[targets], _OBJECT_OFFSETS)
                is_pointer &= is_whole | (addresses >= _LOW_ADDRESSES)
            all_places.append(
                np.uint64(address + offset) + (near[is_pointer] * _WORD_BYTES).astype(np.uint64)
            )
            all_targets.append(targets[is_pointer])
    places, targets = np.concatenate(all_places), np.concatenate(all_targets)
    counts = ~np.isin(places, links)
    return Pointers(places[counts], blocks.number_of(places[counts]), targets[counts], len(blocks.starts))


def _pages_with(blocks: Ranges) -> Flags:
    """By the low bits of a page's number. It rules out most pointers, more quickly than a search."""
    has_blocks = np.zeros(int(_PAGE_MASK) + 1, np.bool_)
    first_pages, last_pages = blocks.starts >> _PAGE_BITS, blocks.ends >> _PAGE_BITS
    has_blocks[first_pages & _PAGE_MASK] = True
    is_long = last_pages > first_pages
    for first, last in zip(first_pages[is_long].tolist(), last_pages[is_long].tolist(), strict=True):
        count = min(last - first + 1, len(has_blocks))
        has_blocks[np.arange(first, first + count) % len(has_blocks)] = True
    return has_blocks


def _readings_of(data: bytes) -> Iterator[tuple[int, Words]]:
    """The words that start at each offset, since a packed record need not align its pointers."""
    for offset in range(min(_WORD_BYTES, len(data))):
        words = np.frombuffer(data, np.uint64, (len(data) - offset) // _WORD_BYTES, offset)
        yield offset, words
        if offset == 0:
            yield offset, _as_ints(words)


def _as_ints(words: Words) -> Words:
    """Code that uses ctypes or cffi may keep an address in a Python int, whose two digits share a word."""
    low, top = words & np.uint64(2**32 - 1), words >> np.uint64(32)
    return np.where(low < 2**_DIGIT_BITS, top << np.uint64(_DIGIT_BITS) | low, np.uint64(0))
