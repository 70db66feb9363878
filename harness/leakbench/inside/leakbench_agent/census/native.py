"""Estimates the native memory that an object of a C type owns. It runs in a copy of the process.

It follows the object's pointers to the blocks of glibc's malloc, and their pointers in turn. Each block goes
to the first object that leads to it, so memory that several share is charged to one of them.
"""

from __future__ import annotations

import ctypes
from bisect import bisect_right

from leakbench_agent import raw_files
from leakbench_agent.census import objects
from leakbench_agent.census.objects import identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORD_BYTES, _ALIGNMENT_BYTES, _SMALLEST_BLOCK_BYTES, _PAGE_BYTES = 8, 16, 32, 4096
# The low bits of the size that stands before each block.
_PREVIOUS_IS_IN_USE, _IS_MAPPED, _IS_IN_AN_ARENA, _FLAGS = 1, 2, 4, 7
_ARENA_BYTES = 64 * 2**20  # the heaps of threads' arenas begin at multiples of this
# An image is three pointers away from its object. What lies much further is usually shared with others.
_DEEPEST = 4
_SEARCHED_BYTES = 2048  # of each block. Records are small, and the rest is data
_MOST_BLOCKS = 400  # for one object
# After this many objects of a type that all owned under a page, the rest are taken to own their mean.
_ENOUGH_SMALL_ONES = 32
# Libraries with an allocator of their own tell the size themselves: Arrow and polars.
_SIZE_METHODS = {"pyarrow.lib": "get_total_buffer_size", "builtins": "estimated_size"}
_C_METHODS = ("method_descriptor", "cython_function_or_method")
_basic_size_of = type.__dict__["__basicsize__"].__get__
_libc = ctypes.PyDLL(None)  # its calls keep the GIL, as all in a copy must
_buffer = (ctypes.c_uint64 * (_SEARCHED_BYTES // _WORD_BYTES))()
_Vector = ctypes.c_uint64 * 2  # an address and a size
_source, _destination = _Vector(), _Vector(ctypes.addressof(_buffer), _SEARCHED_BYTES)
_ONE, _NO_FLAGS = ctypes.c_long(1), ctypes.c_long(0)


def _words(address: int, size: int) -> list[int]:
    """Zeros where nothing can be read. The kernel reads them, since a guard page would end the copy."""
    count = max(0, min(size, _SEARCHED_BYTES)) // _WORD_BYTES
    _source[:] = [address, count * _WORD_BYTES]
    if _libc.process_vm_readv(_libc.getpid(), _destination, _ONE, _source, _ONE, _NO_FLAGS) != _source[1]:
        return [0] * count
    return list(_buffer[:count])


def data_address(array: object) -> int:
    """Where a NumPy array's values are. That pointer follows the object's header."""
    return ctypes.c_uint64.from_address(id(array) + object.__basicsize__).value


class NativeMemory:
    def __init__(self) -> None:
        self.claimed: set[int] = set()  # the blocks that are known to be another object's
        self._starts: list[int] = []
        self._mappings: list[tuple[int, bool]] = []  # the end of each, and whether it is the main heap
        self._types: set[int] = set()
        self._small_ones: dict[int, list[int]] = {}  # by type

    def bytes_of(self, owner: object) -> int:
        small_ones = self._small_ones.setdefault(identity(type(owner)), [])
        if len(small_ones) >= _ENOUGH_SMALL_ONES:
            return sum(small_ones) // len(small_ones)
        size = _declared_size(owner) or self._follow_pointers(owner)
        if size < _PAGE_BYTES:
            small_ones.append(size)
        else:
            small_ones.clear()
        return size

    def _follow_pointers(self, owner: object) -> int:
        if not self._types:
            self._learn_the_process()
        header_bytes = object.__basicsize__
        level = [(id(owner) + header_bytes, _basic_size_of(type(owner)) - header_bytes)]
        total = blocks = 0
        for _ in range(_DEEPEST):
            found = []
            for start, size in level:
                for address in _words(start, size):
                    if address % _ALIGNMENT_BYTES or address in self.claimed or blocks >= _MOST_BLOCKS:
                        continue
                    block_bytes = self._block_at(address)
                    if block_bytes and _words(address, 2 * _WORD_BYTES)[1] not in self._types:
                        self.claimed.add(address)
                        found.append((address, block_bytes - 2 * _WORD_BYTES))
                        total += block_bytes
                        blocks += 1
            level = found
        return total

    def _learn_the_process(self) -> None:
        """Notes where malloc's blocks can be, and the types by which a Python object is told from them."""
        for line in raw_files.read("/proc/self/maps").splitlines():
            addresses, permissions, _, _, _, *name = line.split(None, 5)
            if permissions == b"rw-p" and name in ([], [b"[heap]"]):
                start, end = (int(address, 16) for address in addresses.split(b"-"))
                self._starts.append(start)
                self._mappings.append((end, bool(name)))
        waiting: list[type] = [object]
        for cls in waiting:
            if id(cls) not in self._types:
                self._types.add(id(cls))
                waiting += type.__subclasses__(cls)

    def _block_at(self, address: int) -> int:
        """The size of the block in use that begins there, or 0 if the words around it are not malloc's."""
        header = address - 2 * _WORD_BYTES
        place = bisect_right(self._starts, header) - 1
        if place < 0 or address + _SMALLEST_BLOCK_BYTES > self._mappings[place][0]:
            return 0
        end, is_main_heap = self._mappings[place]
        padding, size_and_flags = _words(header, 2 * _WORD_BYTES)
        size = size_and_flags & ~_FLAGS
        if size < _SMALLEST_BLOCK_BYTES or size % _ALIGNMENT_BYTES or header + size > end:
            return 0
        if size_and_flags & _IS_MAPPED:
            fills_pages = (header - padding) % _PAGE_BYTES == 0 and (header + size) % _PAGE_BYTES == 0
            return size if fills_pages and padding < _PAGE_BYTES else 0
        is_in_an_arena = size_and_flags & _IS_IN_AN_ARENA and self._starts[place] % _ARENA_BYTES == 0
        if not (is_main_heap or is_in_an_arena) or header + size + 2 * _WORD_BYTES > end:
            return 0
        following = _words(header + size + _WORD_BYTES, _WORD_BYTES)[0]
        is_a_size = (
            following & ~_FLAGS
        ) % _ALIGNMENT_BYTES == 0 and header + size + following <= end + _FLAGS
        return size if is_a_size and following & _PREVIOUS_IS_IN_USE else 0


def _declared_size(owner: object) -> int:
    for cls in objects.mro_of(type(owner)):
        method: Any = objects.members_of(cls).get(_SIZE_METHODS.get(objects.module_of(cls)))
        if objects.name_of(type(method)) in _C_METHODS:
            try:
                return int(method(owner))
            except Exception:
                return 0
    return 0
