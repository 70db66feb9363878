"""Finds the pointers to the traced blocks in a process's memory, and follows them. No I/O.

As in LeakSanitizer, any value that points into a block keeps it, unless it lies in a block that is lost.
A stray number can make a lost block look kept, but never the reverse.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

Words = np.ndarray[Any, np.dtype[np.uint64]]
Numbers = np.ndarray[Any, np.dtype[np.intp]]
Flags = np.ndarray[Any, np.dtype[np.bool_]]

OUTSIDE = -1  # in place of a block's number
_WORD_BYTES = 8
_MALLOC_STEP_BYTES = 16
_DIGIT_BITS = 30  # of a Python int
# A program that is not position-independent has its heap below this, where everyday integers that are read
# a byte or two off their place look like addresses. Linux puts all other memory far above it.
_LOW_ADDRESSES = 2**40
# Where a pointer to a whole block points: its start, or a Python object after the collector's headers.
_OBJECT_OFFSETS = (0, 16, 32)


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

    all_places, all_targets = [np.empty(0, np.uint64)], [np.empty(0, np.intp)]
    for address, data in memory:
        for offset, values in _readings_of(data):
            near = np.flatnonzero((values >= blocks.starts[0]) & (values < blocks.ends[-1]))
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
