"""Lists the blocks that survived a short trace, and the Python objects that could keep them.

It runs in a copy of the process, or the lists would themselves leave pointers to all of those blocks.
attribution/proof.py reads the answer.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from array import array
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


def listed(memray: Any, capture: str) -> dict[str, object]:
    """Each list of numbers is packed into 64-bit words."""
    gc.unfreeze()
    tracked = gc.get_objects()
    header_bytes = sys.getsizeof([]) - [].__sizeof__()
    links = array("Q")
    if header_bytes:  # a free-threaded Python links nothing
        links.extend(id(thing) - header_bytes + word for thing in tracked for word in (0, 8))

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

    old_objects, referents = _walk_old_objects(tracked, new_objects)
    objects, buffers = _ranges_of(old_objects)
    return {
        "blocks": blocks.tobytes(),
        "stacks": stacks,
        "links": links.tobytes(),
        "referents": array("Q", referents).tobytes(),
        "objects": objects.tobytes(),
        "buffers": buffers.tobytes(),
    }


def _walk_old_objects(tracked: list[Any], new_objects: set[int]) -> tuple[list[Any], set[int]]:
    """Returns the objects from before the trace, and the addresses of the new ones that they refer to."""
    old = {id(thing): thing for thing in tracked if id(thing) not in new_objects}
    referents = set()
    found = _variables_of_threads() + gc.get_referents(*old.values())
    while found:
        by_address = dict(zip(map(id, found), found))
        referents |= by_address.keys() & new_objects
        untracked = {address: by_address[address] for address in by_address.keys() - old.keys() - new_objects}
        old.update(untracked)
        found = gc.get_referents(*untracked.values())
    return list(old.values()), referents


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


def _ranges_of(things: list[Any]) -> tuple[array[int], array[int]]:
    """The start and end of each object, and those of each array's contents."""
    objects, buffers = array("Q"), array("Q")
    layouts: dict[int, tuple[int, bool]] = {}
    for thing in things:
        kind = type(thing)
        if id(kind) not in layouts:
            layouts[id(kind)] = _layout_of(kind)
        size, is_array = layouts[id(kind)]
        objects.extend((id(thing), id(thing) + size))
        if is_array:
            buffers.extend(_contents_of(thing))
    return objects, buffers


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
    return (buffer.start, buffer.start + buffer.size) if buffer.size else ()
