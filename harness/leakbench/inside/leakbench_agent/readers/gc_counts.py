"""Counts the job's garbage collections so that each counter means the same on every Python.

A full collection has looked at every object, and a young one only at recent objects. `gc.get_stats` says so
only for the generational collector. A free-threaded Python looks at every object, whichever generation it
reports. The incremental collector of 3.14.0 to 3.14.4 reports every increment as generation 1. Each looks
at the recent objects and at some old ones, so together they make up a full collection now and then.
"""

from __future__ import annotations

import ctypes
import gc
import sys

_IS_FREE_THREADED = "t" in sys.abiflags
_IS_INCREMENTAL = (3, 14, 0) <= sys.version_info[:3] <= (3, 14, 4) and not _IS_FREE_THREADED
# A word of _Py_DebugOffsets, in which Python 3.14 tells debuggers where its structures are.
_GC_OFFSET_WORD = 11


class _Generation(ctypes.Structure):
    _fields_ = (("links", ctypes.c_void_p * 2), ("threshold", ctypes.c_int), ("count", ctypes.c_int))


class _IncrementalState(ctypes.Structure):
    """The start of _gc_runtime_state, which is the same in all five releases."""

    _fields_ = (
        ("trash", ctypes.c_void_p),
        ("switches", ctypes.c_int * 3),
        ("generations", _Generation * 4),
        ("statistics", ctypes.c_ssize_t * 9),
        ("collecting", ctypes.c_int),
        ("garbage", ctypes.c_void_p),
        ("callbacks", ctypes.c_void_p),
        ("heap_size", ctypes.c_ssize_t),  # the objects that can be part of a cycle
        ("work_to_do", ctypes.c_ssize_t),
        ("visited_space", ctypes.c_int),  # it flips when the increments have been through all old objects
    )


def _generational_counts() -> dict[str, int]:
    youngest, middle, oldest = gc.get_stats()
    return {
        "full_collections": oldest["collections"],
        "full_garbage": oldest["collected"],
        "young_collections": middle["collections"],
        "young_garbage": youngest["collected"] + middle["collected"],
        "unexamined_objects": max(0, gc.get_count()[0]),
    }


def _free_threaded_counts() -> dict[str, int]:
    generations = gc.get_stats()
    return {
        "full_collections": sum(generation["collections"] for generation in generations),
        "full_garbage": sum(generation["collected"] for generation in generations),
        "young_collections": 0,
        "young_garbage": 0,
        "unexamined_objects": max(0, gc.get_count()[0]),
    }


class _IncrementalCounts:
    """It sees only what has changed between two readings, so it can miss a full collection but adds none."""

    def __init__(self) -> None:
        python = ctypes.PyDLL(None)
        python.PyInterpreterState_Main.restype = ctypes.c_void_p
        offsets = (ctypes.c_uint64 * (_GC_OFFSET_WORD + 1)).in_dll(python, "_PyRuntime")
        self._state = _IncrementalState.from_address(
            python.PyInterpreterState_Main() + offsets[_GC_OFFSET_WORD]
        )
        self._last = _generational_counts()
        self._last_space = self._state.visited_space
        self._examined_objects = self._state.heap_size - self._last["unexamined_objects"]
        self._rounds = self._rounds_garbage = 0

    def __call__(self) -> dict[str, int]:
        counts, last = _generational_counts(), self._last
        had_increments = counts["young_collections"] > last["young_collections"]
        had_a_full_one = counts["full_collections"] > last["full_collections"]  # which flips the space too
        if had_increments and not had_a_full_one and self._state.visited_space != self._last_space:
            self._rounds += 1
            self._rounds_garbage += counts["young_garbage"] - last["young_garbage"]
        # From 3.14.1, it skips its increments for as long as it is ahead, and resets its count all the same.
        if had_increments or had_a_full_one:
            self._examined_objects = self._state.heap_size - counts["unexamined_objects"]
        self._last, self._last_space = counts, self._state.visited_space
        return {
            "full_collections": counts["full_collections"] + self._rounds,
            "full_garbage": counts["full_garbage"] + self._rounds_garbage,
            "young_collections": counts["young_collections"] - self._rounds,
            "young_garbage": counts["young_garbage"] - self._rounds_garbage,
            "unexamined_objects": max(0, self._state.heap_size - self._examined_objects),
        }


if _IS_FREE_THREADED:
    read = _free_threaded_counts
elif _IS_INCREMENTAL and hasattr(ctypes.PyDLL(None), "_PyRuntime"):
    read = _IncrementalCounts()
else:
    read = _generational_counts
