"""Finds the traced blocks that nothing points to, by reading the paused process from outside.

As in LeakSanitizer, any aligned word of writable memory that points into a block keeps it, and so does a word
in a block that is kept. A stray number can make a lost block look kept, but never the reverse.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from leakbench.units import MIB

Words = np.ndarray[Any, np.dtype[np.uint64]]
_WRITABLE = re.compile(r"(?m)^([0-9a-f]+)-([0-9a-f]+) rw.p[^\n]*\n(?:[^\n]*\n)*?Rss: +(\d+)")
_CHUNK_BYTES = 16 * MIB
_WORD, _CHUNK_STEP = 8, 16
_DIGIT_BITS = 30  # of a Python int


def lost_blocks(pid: int, starts: Words, sizes: Words, links: Words) -> tuple[Any, Any]:
    """For each block, whether it is lost; and the two blocks' numbers for each pointer among the lost ones.

    `links` are where the garbage collector links its lists, through which every object would seem to be kept.
    They are sorted, as `starts` are.
    """
    ends = starts + np.maximum(sizes, 1)
    # The header of malloc's next chunk can lie in a block's last word, and malloc points to its free chunks.
    before_next = np.minimum(ends, starts + np.maximum(_CHUNK_STEP, (sizes + 7) // _CHUNK_STEP * _CHUNK_STEP))

    def block_of(addresses: Words, ends: Words) -> Any:
        index = np.searchsorted(starts, addresses, side="right") - 1
        return np.where((index >= 0) & (addresses < ends[index]), index, -1)

    sources, targets = [], []
    for address, words in _memory(pid):
        for values in (words, _as_ints(words)):
            near = np.flatnonzero((values >= starts[0]) & (values < ends[-1]))
            places = np.uint64(address) + near.astype(np.uint64) * np.uint64(_WORD)
            target = block_of(values[near], before_next)
            wanted = (target >= 0) & ~_among(places, links)
            sources.append(block_of(places[wanted], ends))
            targets.append(target[wanted])
    pointers = np.column_stack([np.concatenate(sources), np.concatenate(targets)])
    lost = ~_reached(pointers[:, 0], pointers[:, 1], len(starts))
    return lost, pointers[lost[pointers[:, 1]]]  # whatever points to a lost block is lost too


def _among(values: Words, ordered: Words) -> Any:
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered[np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)] == values


def _as_ints(words: Words) -> Words:
    """Code that uses ctypes or cffi may keep an address in a Python int, whose two digits share a word."""
    low, top = words & np.uint64(2**32 - 1), words >> np.uint64(32)
    return np.where(low < 2**_DIGIT_BITS, top << np.uint64(_DIGIT_BITS) | low, np.uint64(0))


def _reached(sources: Any, targets: Any, count: int) -> Any:
    """A source of -1 lies outside every traced block, and so is a root."""
    order = np.argsort(sources, kind="stable")
    first = np.searchsorted(sources[order], np.arange(-1, count + 1)).tolist()
    onward, reached, waiting = targets[order].tolist(), bytearray(count), [-1]
    for block in waiting:
        for target in onward[first[block + 1] : first[block + 2]]:
            if not reached[target]:
                reached[target] = True
                waiting.append(target)
    return np.frombuffer(reached, dtype=np.bool_)


def _memory(pid: int) -> Iterator[tuple[int, Words]]:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, resident in _WRITABLE.findall(Path(f"/proc/{pid}/smaps").read_text(errors="replace")):
            if int(resident):
                yield from _chunks(memory, int(start, 16), int(end, 16))


def _chunks(memory: BinaryIO, start: int, end: int) -> Iterator[tuple[int, Words]]:
    for address in range(start, end, _CHUNK_BYTES):
        try:
            memory.seek(address)
            data = memory.read(min(_CHUNK_BYTES, end - address))
        except OSError:  # a device's memory, or a mapping that has just gone
            return
        if data.count(0) < len(data):
            yield address, np.frombuffer(data, np.uint64, len(data) // _WORD)
