"""How much of malloc's large blocks has never been written, as in an `np.zeros` that is still being filled.

glibc gives such a block a mapping of its own and keeps only the sum of their sizes. The kernel merges that
mapping with its neighbours, and `madvise` splits it. So the blocks are found by their headers, and believed
only if their sizes add up to glibc's sum. Only resident pages are read, and only addresses are kept.
"""

import ctypes
import fcntl
import os
import re
import struct
import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from mmap import PAGESIZE
from typing import NamedTuple

from leakbench.units import GIB, KIB, MIB


class _Unknown(Exception):
    """There is no exact answer, or it would take too long."""


# Pages that a search may look at in vain. Each takes 5 to 15 µs.
_USUAL_SEARCH_MISSES, _SHORT_SEARCH_MISSES, _LONG_SEARCH_MISSES = 8192, 512, 32768
# Fewer in a row are usually a running job that freed a block after malloc gave its sum.
_FAILURES_BEFORE_A_LONG_SEARCH = 4


class UnwrittenHeap:
    """Of one process. It remembers where the blocks were, so that it searches only when they have changed."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._addresses: list[int] = []
        self._failures = 0  # searches in a row that did not find every block

    def read(self, smaps: bytes, heap_mapped: int) -> dict[str, int]:
        """`heap_mapped` is the sum that glibc gave just before `smaps` was read."""
        mappings = _parse_smaps(smaps)
        if not mappings:
            return {}
        try:
            # Not process_vm_readv: it pins a page, which copies one that is shared with a fork.
            with (
                open(f"/proc/{self._pid}/mem", "rb", buffering=0) as contents,
                open(f"/proc/{self._pid}/pagemap", "rb", buffering=0) as pagemap,
            ):
                memory = _Memory(contents.fileno(), pagemap.fileno())
                blocks = _Search(memory, mappings, heap_mapped).run(self._addresses, self._most_misses())
                self._addresses = [block.start for block in blocks]
                if _size(blocks) != heap_mapped:
                    self._failures += 1
                    return {}
                self._failures = 0
                return {"heap_unwritten": heap_mapped - _written_bytes(memory, mappings, blocks)}
        except (OSError, _Unknown):
            return {}

    def _most_misses(self) -> int:
        """A search that failed will probably fail again, so a long one comes only as the failures double."""
        if self._failures == 0:
            return _USUAL_SEARCH_MISSES
        if self._failures >= _FAILURES_BEFORE_A_LONG_SEARCH and self._failures.bit_count() == 1:
            return _LONG_SEARCH_MISSES
        return _SHORT_SEARCH_MISSES


class _Mapping(NamedTuple):
    span: range  # of addresses, like every range in this file
    writable: bool
    resident_bytes: int
    shared_bytes: int  # the part of those that a fork also has
    swapped_bytes: int


_ANONYMOUS = re.compile(rb"00:00 0 ")  # smaps is mostly spaces, so one at the start would slow the search
_MAPPING = re.compile(
    rb"(?P<start>\w+)-(?P<end>\w+) .(?P<writable>.).p \S+ 00:00 0 +(?:\[anon:[^\n]*)?\n"
    rb".*?\nRss: +(?P<resident>\d+).*?\nShared_Clean: +(?P<clean>\d+).*?\nShared_Dirty: +(?P<dirty>\d+)"
    rb".*?\nSwap: +(?P<swapped>\d+).*?\nVmFlags:(?P<flags>[^\n]*)",
    re.DOTALL,
)


def _parse_smaps(smaps: bytes) -> list[_Mapping]:
    """The private anonymous mappings that can hold a block, in order."""
    mappings: list[_Mapping] = []
    for marker in _ANONYMOUS.finditer(smaps):
        match = _MAPPING.match(smaps, smaps.rfind(b"\n", 0, marker.start()) + 1)
        # Threads' arenas, mimalloc and jemalloc map with MAP_NORESERVE. malloc never does for a block.
        if not match or b"nr" in match["flags"].split():
            continue
        span = range(int(match["start"], 16), int(match["end"], 16))
        if mappings and span.start < mappings[-1].span.stop:  # they changed while smaps was being read
            return []
        mappings.append(
            _Mapping(
                span,
                writable=match["writable"] == b"w",
                resident_bytes=int(match["resident"]) * KIB,
                shared_bytes=(int(match["clean"]) + int(match["dirty"])) * KIB,
                swapped_bytes=int(match["swapped"]) * KIB,
            )
        )
    return mappings


# The states of a page. pagemap shows the kernel's zero page, which stands in for a page that was only read,
# just as it shows a page that is shared with a fork.
_UNTOUCHED, _SWAPPED, _OWN, _SHARED_OR_ZERO = range(4)


def _state(flags: int) -> int:
    """Takes bits 56 to 63 of an entry of pagemap."""
    if flags & 0x80:
        return _OWN if flags & 0x01 else _SHARED_OR_ZERO
    return _SWAPPED if flags & 0x40 else _UNTOUCHED


_STATES = bytes(map(_state, range(256)))
_FLAGS_OFFSET = 7 if sys.byteorder == "little" else 0
# From linux/fs.h.
_PAGEMAP_SCAN, _PAGE_IS_PFNZERO = 0xC0606610, 1 << 5


class _Memory:
    """Takes the descriptors of a process's `mem` and `pagemap`."""

    def __init__(self, contents: int, pagemap: int) -> None:
        self._contents = contents
        self._pagemap = pagemap

    def states(self, span: range) -> bytes:
        """One byte for each page."""
        length = len(span) // PAGESIZE * 8
        entries = os.pread(self._pagemap, length, span.start // PAGESIZE * 8)
        if len(entries) != length:  # the process has ended
            raise _Unknown
        return entries[_FLAGS_OFFSET::8].translate(_STATES)

    def resident_page(self, address: int) -> bytes:
        """Empty for any other page, since reading it would map it or swap it in."""
        if self.states(range(address, address + PAGESIZE))[0] in (_UNTOUCHED, _SWAPPED):
            return b""
        try:
            return os.pread(self._contents, PAGESIZE, address)
        except OSError:  # it has just been unmapped
            return b""

    def zero_pages(self, span: range) -> int:
        """Raises OSError before Linux 6.7."""
        regions = (ctypes.c_uint64 * 3 * 256)()  # each is a start, an end and its categories
        zero_bytes, address = 0, span.start
        while address < span.stop:
            # struct pm_scan_arg: its size, flags, start, end, where the walk ended, the regions and their
            # number, a limit on pages, and the categories that are inverted, required, optional and returned.
            where = (96, 0, address, span.stop, 0, ctypes.addressof(regions), len(regions), 0)
            request = (ctypes.c_uint64 * 12)(*where, 0, _PAGE_IS_PFNZERO, 0, _PAGE_IS_PFNZERO)
            found = fcntl.ioctl(self._pagemap, _PAGEMAP_SCAN, request)
            zero_bytes += sum(end - start for start, end, _ in regions[:found])
            address = regions[found - 1][1] if found == len(regions) else span.stop
        return zero_bytes // PAGESIZE


# A header is the block's offset in its mapping, and then its size with three flags in the lowest bits.
_HEADER = struct.Struct("NN")
_FLAG_BITS, _IS_MMAPPED = 0b111, 0b010
# Where memalign puts a second header, for each alignment up to a page.
_ALIGNED_OFFSETS = [2**power - _HEADER.size for power in range(6, PAGESIZE.bit_length())]


def _size_in_header(page: bytes, offset: int) -> int:
    """The size of the whole mapping, or 0 if no block has its header at this offset."""
    stated_offset, size_and_flags = _HEADER.unpack_from(page, offset)
    size: int = offset + (size_and_flags & ~_FLAG_BITS)
    if stated_offset == offset and size_and_flags & _FLAG_BITS == _IS_MMAPPED and size % PAGESIZE == 0:
        return size
    return 0


def _block_size(page: bytes) -> int:
    """0 if no block starts on this page."""
    if not page or not (size := _size_in_header(page, 0)):
        return 0
    # realloc updates only the second header of an aligned block.
    for offset in _ALIGNED_OFFSETS:
        if aligned_size := _size_in_header(page, offset):
            return aligned_size
    return size


# Verifying this many takes about 0.1 s.
_MOST_BLOCKS = 8192
# A larger gap has more likely pages, so its turn has a page for each MiB, up to this many.
_LONGEST_TURN_PAGES = 16


class _Search:
    """Looks for headers until the sizes add up. The gaps between known blocks take turns, so that a huge
    one cannot use up the search.
    """

    def __init__(self, memory: _Memory, mappings: list[_Mapping], heap_mapped: int) -> None:
        self._memory = memory
        self._mappings = mappings
        self._runs = _joined(mapping.span for mapping in mappings)
        self._heap_mapped = heap_mapped
        self._blocks: list[range] = []  # in order, and none overlaps another
        self._found_bytes = 0

    def run(self, remembered: list[int], most_misses: int) -> list[range]:
        """Returns the blocks that it found, which may not be all."""
        for address in remembered:
            self._look_at(address)
        gaps: deque[tuple[range, Iterator[int]]] = deque()
        for mapping in self._mappings:
            if mapping.writable and mapping.resident_bytes:
                gaps += [
                    (gap, _likely_starts(self._memory, gap)) for gap in _outside(mapping.span, self._blocks)
                ]
        misses = 0
        while gaps and self._found_bytes != self._heap_mapped:
            if misses >= most_misses or len(self._blocks) >= _MOST_BLOCKS:
                break
            gap, addresses = gaps.popleft()
            turn = list(islice(addresses, min(max(1, len(gap) // MIB), _LONGEST_TURN_PAGES)))
            if not turn:
                continue
            for candidate in turn:
                if self._look_at(candidate) or _containing(self._blocks, candidate):
                    # Blocks often come in a row, so what follows this one goes first.
                    for rest in _outside(gap, self._blocks):
                        gaps.appendleft((rest, _likely_starts(self._memory, rest)))
                    break
                misses += 1
            else:
                gaps.append((gap, addresses))
        return self._blocks

    def _look_at(self, address: int) -> bool:
        """Whether a new block starts here."""
        run = _containing(self._runs, address)
        if not run or _containing(self._blocks, address):
            return False
        block = range(address, address + _block_size(self._memory.resident_page(address)))
        if not block or block.stop > min(run.stop, address + self._heap_mapped):
            return False
        # What was found inside it was data that looks like a header.
        first, last = _index_after(self._blocks, address), _index_after(self._blocks, block.stop - 1)
        self._found_bytes += len(block) - _size(self._blocks[first:last])
        self._blocks[first:last] = [block]
        return True


# Python's arenas, and what most other allocators map, are a multiple of 256 KiB.
_ARENA_PAGES = 256 * KIB // PAGESIZE


def _likely_starts(memory: _Memory, gap: range) -> Iterator[int]:
    """A block starts where something else ends. Three guesses take turns. The first has every page."""
    pages = gap[::PAGESIZE]
    # Some arenas, then those and one odd page, such as a library's variables, then two, and so on.
    after_arenas = (page for odd_pages in range(_ARENA_PAGES) for page in pages[odd_pages::_ARENA_PAGES])
    # The gap's top is near for a small block, and NumPy's madvise leaves a header as a mapping's last page.
    from_the_top = reversed(pages[len(pages) // 2 :])
    for addresses in zip_longest(after_arenas, from_the_top, _after_holes(memory, gap)):
        yield from filter(None, addresses)


# pagemap gives this much in the time of a few looks at a page.
_WINDOW_BYTES = 4 * MIB
_END_OF_A_HOLE = re.compile(b"%c[^%c]" % (_UNTOUCHED, _UNTOUCHED))


def _after_holes(memory: _Memory, gap: range) -> Iterator[int | None]:
    """The pages that follow an untouched one. None passes the turn, so that the search can end in time."""
    for start in gap[::_WINDOW_BYTES]:
        states = memory.states(range(start, min(start + _WINDOW_BYTES + PAGESIZE, gap.stop)))
        for hole in _END_OF_A_HOLE.finditer(states):
            yield start + (hole.start() + 1) * PAGESIZE
        yield None


# pagemap takes 3 to 6 ms per GiB, and 2 MiB of leakbench's own memory.
_MOST_COUNTED_BYTES = 8 * GIB


def _written_bytes(memory: _Memory, mappings: list[_Mapping], blocks: list[range]) -> int:
    """smaps has the sum for each mapping, so only the smaller side is counted: the blocks, or the rest."""
    written_bytes = counted_bytes = 0
    for mapping in mappings:
        rest = _outside(mapping.span, blocks)
        in_blocks = _outside(mapping.span, rest)
        counted_bytes += min(_size(rest), _size(in_blocks))
        if counted_bytes > _MOST_COUNTED_BYTES:
            raise _Unknown
        in_mapping_bytes = mapping.resident_bytes + mapping.swapped_bytes
        if _size(in_blocks) <= _size(rest):
            written_bytes += _count_written_bytes(memory, mapping, in_blocks)
        else:
            in_blocks_bytes = in_mapping_bytes - _count_written_bytes(memory, mapping, rest)
            if not 0 <= in_blocks_bytes <= _size(in_blocks):  # the rest has changed since smaps was read
                raise _Unknown
            written_bytes += in_blocks_bytes
    return written_bytes


def _count_written_bytes(memory: _Memory, mapping: _Mapping, parts: list[range]) -> int:
    written_pages = 0
    doubtful_pages: dict[range, int] = {}
    for part in parts:
        states = memory.states(part)
        written_pages += states.count(_OWN) + states.count(_SWAPPED)
        if mapping.shared_bytes and _SHARED_OR_ZERO in states:
            doubtful_pages[part] = states.count(_SHARED_OR_ZERO)
    if doubtful_pages:
        written_pages += sum(doubtful_pages.values()) - _zero_pages(memory, mapping, list(doubtful_pages))
    return written_pages * PAGESIZE


# The error that is allowed, as a process reads a few pages of its own before it writes them.
_NEGLIGIBLE_PAGES = 4


def _zero_pages(memory: _Memory, mapping: _Mapping, parts: list[range]) -> int:
    try:
        return sum(map(memory.zero_pages, parts))
    except OSError:
        # An older kernel shows only that there are none, when the shared pages explain all that are in doubt.
        if len(mapping.span) > _MOST_COUNTED_BYTES:
            raise _Unknown from None
        doubtful_pages = memory.states(mapping.span).count(_SHARED_OR_ZERO)
        if doubtful_pages - mapping.shared_bytes // PAGESIZE > _NEGLIGIBLE_PAGES:
            raise _Unknown from None
        return 0


# The lists of spans below are in order, and none of their spans overlaps another.


def _size(spans: Iterable[range]) -> int:
    return sum(map(len, spans))


def _index_after(spans: list[range], address: int) -> int:
    return bisect_right(spans, address, key=lambda span: span.start)


def _containing(spans: list[range], address: int) -> range | None:
    index = _index_after(spans, address)
    return spans[index - 1] if index and address in spans[index - 1] else None


def _joined(spans: Iterable[range]) -> list[range]:
    runs: list[range] = []
    for span in spans:
        if runs and runs[-1].stop == span.start:
            runs[-1] = range(runs[-1].start, span.stop)
        else:
            runs.append(span)
    return runs


def _outside(whole: range, spans: list[range]) -> list[range]:
    """The parts of `whole` that none of the spans covers."""
    first, last = max(0, _index_after(spans, whole.start) - 1), _index_after(spans, whole.stop - 1)
    parts, start = [], whole.start
    for span in spans[first:last]:
        parts.append(range(start, span.start))
        start = max(start, span.stop)
    parts.append(range(start, whole.stop))
    return [part for part in parts if part]
