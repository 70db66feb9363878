"""Lists the blocks that survived a short trace, and the Python objects that could keep them.

It runs in a copy of the process, or the lists would themselves leave pointers to all of those blocks.
attribution/proof.py reads the answer.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from array import array
from itertools import compress, filterfalse, repeat
from operator import is_not
from typing import Any

from leakbench_agent.census.objects import mro_of
from leakbench_agent.trace.captures import DEPTH, NATIVE_DEPTH, surviving_records

# Where an object can lie in its block: after the collector's header, and after its own dict and weak list.
_OBJECT_OFFSETS = (0, 16, 32)
_ARRAY_TYPES = {
    ("builtins", "bytearray"),
    ("array", "array"),
    ("mmap", "mmap"),
    ("numpy", "ndarray"),
    ("_ctypes", "_CData"),
}
_ANY_CONTIGUOUS = 0x98  # PyBUF_ANY_CONTIGUOUS
_python = ctypes.PyDLL(None)


class _Buffer(ctypes.Structure):
    """A Py_buffer."""

    _fields_ = (
        ("start", ctypes.c_size_t),
        ("owner", ctypes.c_void_p),
        ("size", ctypes.c_ssize_t),
        ("rest", ctypes.c_void_p * 8),
    )


def listed(memray: Any, capture: str, with_keepers: bool) -> dict[str, object]:
    """Each list of numbers is packed into 64-bit words. Without keepers, those of old objects are empty."""
    gc.unfreeze()
    tracked = gc.get_objects()
    header_bytes = sys.getsizeof([]) - [].__sizeof__()
    links = array("Q")
    if header_bytes:  # a free-threaded Python links nothing
        for offset in (-header_bytes, 8 - header_bytes):
            links.extend(map(offset.__add__, map(id, tracked)))

    numbers: dict[tuple[int, int], int] = {}
    stacks: list[Any] = []
    blocks = array("Q")  # of each: its address, size and stack number, and whether Python allocated it
    new_objects: set[int] = set()
    for address, record in sorted(surviving_records(memray, capture).items()):
        number = numbers.setdefault((record.stack_id, record.native_stack_id), len(stacks))
        if number == len(stacks):
            stacks.append((record.stack_trace(DEPTH), record.native_stack_trace(NATIVE_DEPTH)))
        from_python = memray.AllocatorType(record.allocator).name.startswith("PYMALLOC")
        blocks.extend((address, record.size, number, from_python))
        if from_python:
            new_objects.update(address + offset for offset in _OBJECT_OFFSETS if offset < record.size)

    old_objects, referents = _walk_old_objects(tracked, new_objects) if with_keepers else ({}, set())
    sizes, buffers = _sizes_and_buffers(list(old_objects.values()))
    return {
        "blocks": blocks.tobytes(),
        "stacks": stacks,
        "links": links.tobytes(),
        "referents": array("Q", referents).tobytes(),
        "object_starts": array("Q", old_objects).tobytes(),
        "object_sizes": sizes.tobytes(),
        "buffers": buffers.tobytes(),
    }


def _walk_old_objects(tracked: list[Any], new_objects: set[int]) -> tuple[dict[int, Any], set[int]]:
    """Returns the objects from before the trace, and the new ones that they refer to, both by address."""
    old = {id(thing): thing for thing in tracked if id(thing) not in new_objects}
    referents = set()
    found = _variables_of_threads() + gc.get_referents(*old.values())
    while found:
        referents |= new_objects.intersection(map(id, found))
        found = list(filterfalse(gc.is_tracked, found))
        # Most of the rest are strings, which refer to nothing.
        found = list(compress(found, map(is_not, map(type, found), repeat(str))))
        by_address = dict(zip(map(id, found), found))
        untracked = {address: by_address[address] for address in by_address.keys() - old.keys() - new_objects}
        old.update(untracked)
        found = gc.get_referents(*untracked.values())
    return old, referents


def _variables_of_threads() -> list[Any]:
    """The collector does not look into the frames that are running."""
    variables: list[Any] = []
    for innermost in sys._current_frames().values():
        frame: Any = innermost
        while frame is not None:
            if frame.f_globals is not globals():
                variables.extend(frame.f_locals.values())
            frame = frame.f_back
    return variables


def _sizes_and_buffers(things: list[Any]) -> tuple[array[int], array[int]]:
    """The size of each object, and the start and size of each array's contents. The loops are left to C."""
    kinds = list(map(type, things))
    kind_ids = list(map(id, kinds))
    sizes, is_array = {}, {}
    for kind_id, kind in dict(zip(kind_ids, kinds)).items():
        sizes[kind_id], is_array[kind_id] = _layout_of(kind)
    buffers = array("Q")
    for thing in compress(things, map(is_array.__getitem__, kind_ids)):
        buffers.extend(_contents_of(thing))
    return array("Q", map(sizes.__getitem__, kind_ids)), buffers


def _layout_of(kind: type) -> tuple[int, bool]:
    """The size of its objects, and whether they are arrays. No metaclass is asked."""

    def attribute(owner: type, name: str) -> Any:
        try:
            return vars(type)[name].__get__(owner)
        except AttributeError:
            return None

    names = [(attribute(base, "__module__"), attribute(base, "__name__")) for base in mro_of(kind)]
    is_array = any(type(module) is str and (module, name) in _ARRAY_TYPES for module, name in names)
    return attribute(kind, "__basicsize__"), is_array


def _contents_of(thing: object) -> tuple[int, ...]:
    buffer = _Buffer()
    try:
        _python.PyObject_GetBuffer(ctypes.py_object(thing), ctypes.byref(buffer), _ANY_CONTIGUOUS)
    except Exception:  # it is closed, or is a view with gaps
        return ()
    return (buffer.start, buffer.size) if buffer.size else ()
