"""Reads the Python objects in a NumPy array, which hides them from the garbage collector.

A slot is one element of the array. With a structured dtype it has an object for each object field.
Each function takes `ndarray`, the type, and calls only its C code, also for an instance of a subclass.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Finding the filled slots copies a pointer for each slot, which for this many is 160 MB.
MOST_SLOTS = 20_000_000


def has_objects(ndarray: Any, array: object) -> bool:
    dtype = ndarray.dtype.__get__(array)
    return bool(dtype.hasobject and dtype.kind in "OV")  # NumPy's own strings also claim to have objects


def slots(ndarray: Any, array: object) -> int:
    return int(ndarray.size.__get__(array))


def filled_slots(ndarray: Any, array: object) -> Any:
    """The positions of the slots that hold more than what `empty`, `zeros` or `full` put there."""
    count = slots(ndarray, array)
    placeholders = [None, 0, "", b"", vars(sys.modules["numpy"]).get("nan")]
    is_filled = ndarray((count,), "?", bytearray(count))
    for field in _object_fields(ndarray.view(array, ndarray)):
        if field.size:
            # The addresses are compared, so that no object is touched and none of its pages is copied.
            addresses = ndarray((field.size,), "P", field.tobytes())
            holds_something = addresses != 0
            for placeholder in placeholders:
                holds_something &= addresses != id(placeholder)
            is_filled[holds_something.nonzero()[0] // (field.size // count)] = True
    return is_filled.nonzero()[0]


def objects_in(ndarray: Any, array: object, positions: Any) -> list[tuple[object, ...]]:
    """The objects of each of those slots."""
    count = slots(ndarray, array)
    columns = []
    for field in _object_fields(ndarray.view(array, ndarray)):
        width = field.size // max(1, count)  # over 1 for a field that is itself an array
        columns += [field.flat[positions * width + part].tolist() for part in range(width)]
    return list(zip(*columns))


def _object_fields(array: Any) -> list[Any]:
    if array.dtype.names is None:
        return [array] if array.dtype.kind == "O" else []
    return [field for name in array.dtype.names for field in _object_fields(array[name])]
