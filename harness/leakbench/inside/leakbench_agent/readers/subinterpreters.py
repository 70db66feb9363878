"""Counts the small objects of subinterpreters, each of which has an allocator of its own.

They run while the agent does, and may unmap their memory at any moment. `sys.getallocatedblocks` walks that
memory with no lock, and so can crash the job. Here the kernel reads it, and answers with an error instead.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys

# The layouts are those of pycore_obmalloc.h and pycore_debug_offsets.h, in a 64-bit build.
_IS_KNOWN = (3, 13) <= sys.version_info[:2] <= (3, 14) and sys.maxsize > 2**32
_INTERPRETER_SIZE_WORD, _NEXT_INTERPRETER_WORD = 6, 8  # of _Py_DebugOffsets
_ALLOCATOR = struct.Struct("512x Q I 540x Q 16x q")  # its table, slots in that, arenas in use, large blocks
_ARENA = struct.Struct("Q Q 32x")  # its start, and the end of the pools that have been used
_POOL = struct.Struct("I 32x I")  # its blocks in use, and their size class
_ARENA_BYTES, _POOL_BYTES, _SIZE_STEP_BYTES = 2**20, 2**14, 16
_WORD = struct.Struct("Q")
_VECTOR = struct.Struct("Q Q")  # an iovec
_MOST_ARENAS = 2**20  # a terabyte: a larger number was read from memory that is no allocator
_python = ctypes.PyDLL(None)
if hasattr(_python, "PyInterpreterState_Main"):  # a program that embeds Python may hide its functions
    _python.PyInterpreterState_Head.restype = _python.PyInterpreterState_Main.restype = ctypes.c_void_p
_allocator_offset: int | None = None  # of the pointer to it, in an interpreter


class Unreadable(Exception):
    pass


def exist() -> bool:
    return bool(_python.PyInterpreterState_Head() != _python.PyInterpreterState_Main())


def add_to(counters: dict[str, int]) -> None:
    """`counters` are those of the main interpreter's small objects. If the rest cannot be read, they stay."""
    if not _IS_KNOWN:
        return
    try:
        main, *others = _allocators(counters["python_arenas"] // _ARENA_BYTES)
        large_blocks = sum(_read(_ALLOCATOR, [allocator])[0][3] for allocator in (main, *others))
        arenas = [arena for allocator in others for arena in _arenas_of(allocator)]
    except Unreadable:  # an interpreter has just ended, or the system forbids the call
        return
    counters["python_large_blocks"] = large_blocks
    counters["python_blocks"] += large_blocks
    for start, end in arenas:
        first_pool = start + -start % _POOL_BYTES
        try:
            pools = _read(_POOL, range(first_pool, min(end, start + _ARENA_BYTES), _POOL_BYTES))
        except Unreadable:  # it has just been freed
            continue
        counters["python_arenas"] += _ARENA_BYTES
        for blocks, size_class in pools:
            counters["python_blocks"] += blocks
            counters["python"] += blocks * (size_class + 1) * _SIZE_STEP_BYTES


def _allocators(main_arenas: int) -> list[int]:
    """Their addresses, with the main interpreter's first. Interpreters can share one."""
    global _allocator_offset
    offsets = (ctypes.c_uint64 * (_NEXT_INTERPRETER_WORD + 1)).in_dll(_python, "_PyRuntime")
    main = _python.PyInterpreterState_Main()
    if _allocator_offset is None:
        _allocator_offset = _find_allocator(main, offsets[_INTERPRETER_SIZE_WORD], main_arenas)
    interpreters, interpreter = [main], _python.PyInterpreterState_Head()
    while interpreter and interpreter not in interpreters:
        interpreters.append(interpreter)
        [(interpreter,)] = _read(_WORD, [interpreter + offsets[_NEXT_INTERPRETER_WORD]])
    pointers = _read(_WORD, [interpreter + _allocator_offset for interpreter in interpreters])
    return list(dict.fromkeys(address for (address,) in pointers if address))


def _find_allocator(interpreter: int, size: int, arena_count: int) -> int:
    """Python does not say where the pointer is. It is the one that leads to a table of so many arenas."""
    _read(_WORD, [interpreter])  # it fails at once where the call is forbidden
    for offset in range(0, size, _WORD.size):
        address = ctypes.c_uint64.from_address(interpreter + offset).value
        try:
            if address and _read(_ALLOCATOR, [address])[0][2] == arena_count == len(_arenas_of(address)):
                return offset
        except Unreadable:
            continue
    raise Unreadable


def _arenas_of(allocator: int) -> list[tuple[int, ...]]:
    [(table, slots, _, _)] = _read(_ALLOCATOR, [allocator])
    if slots > _MOST_ARENAS:
        raise Unreadable
    return [arena for arena in _read(_ARENA, [table], slots) if arena[0]]


def _read(layout: struct.Struct, addresses: range | list[int], count: int = 1) -> list[tuple[int, ...]]:
    """Reads `count` records at each address."""
    data = bytearray(layout.size * count * len(addresses))
    if not data:
        return []
    sources = bytearray().join(_VECTOR.pack(address % 2**64, layout.size * count) for address in addresses)
    destination = bytearray(_VECTOR.pack(_address_of(data), len(data)))
    arguments = os.getpid(), _address_of(destination), 1, _address_of(sources), len(addresses), 0
    if _python.process_vm_readv(*map(ctypes.c_long, arguments)) != len(data):
        raise Unreadable
    return list(layout.iter_unpack(data))


def _address_of(data: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(data))
