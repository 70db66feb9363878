"""Surviving bytes by call stack at each mark, from memray or else from tracemalloc."""

from __future__ import annotations

import bisect
import contextlib
import os
import sys
import time
import tracemalloc
from typing import Any, Iterator

DEPTH = 16
SNAPSHOT_INTERVAL_MS = 20
_MALLOC_FAMILY = ("malloc", "calloc", "realloc", "free")


class Memray:
    name = "memray"

    def __init__(self, memray: Any, capture: str, small_objects: bool) -> None:
        self._memray = memray
        self._capture = capture
        self._marks_ms: list[float] = []
        self._tracker = memray.Tracker(
            destination=memray.FileDestination(capture, overwrite=True, compress_on_exit=False),
            native_traces=True,
            trace_python_allocators=small_objects,
            memory_interval_ms=SNAPSHOT_INTERVAL_MS,
        )
        self._tracker.__enter__()

    def mark(self) -> None:
        # memray's snapshots follow the clock, so stand still until one has been taken.
        self._marks_ms.append(time.time() * 1000)
        time.sleep(5 * SNAPSHOT_INTERVAL_MS / 1000)

    def stop(self) -> None:
        self._tracker.__exit__(None, None, None)

    def sites(self) -> list[dict[str, Any]]:
        reader = self._memray.FileReader(self._capture, max_memory_records=10**7)
        times_ms = [snapshot.time for snapshot in reader.get_memory_snapshots()]
        marks = [bisect.bisect_left(times_ms, mark_ms) for mark_ms in self._marks_ms]
        sites = []
        for record in reader.get_temporal_allocation_records(merge_threads=True):
            sizes = [0] * len(marks)
            for interval in record.intervals:
                born, freed = interval.allocated_before_snapshot, interval.deallocated_before_snapshot
                for index, mark in enumerate(marks):
                    if born <= mark and (freed is None or mark < freed):
                        sizes[index] += interval.n_bytes
            if len(set(sizes)) > 1:  # resolving symbols is slow, and most stacks never change
                python, native = record.stack_trace(DEPTH), record.native_stack_trace(4 * DEPTH)
                sites.append({"python": python, "native": native, "sizes": sizes})
        return sites


class Tracemalloc:
    name = "tracemalloc"

    def __init__(self) -> None:
        self._marks: list[dict[tracemalloc.Traceback, int]] = []
        tracemalloc.start(DEPTH)

    def mark(self) -> None:
        statistics = tracemalloc.take_snapshot().statistics("traceback")
        self._marks.append({statistic.traceback: statistic.size for statistic in statistics})

    def stop(self) -> None:
        tracemalloc.stop()

    def sites(self) -> list[dict[str, Any]]:
        sites = []
        for traceback in set().union(*self._marks):
            sizes = [mark.get(traceback, 0) for mark in self._marks]
            if len(set(sizes)) > 1:
                python = [("", frame.filename, frame.lineno) for frame in reversed(traceback)]
                sites.append({"python": python, "native": [], "sizes": sizes})
        return sites


def expose_ctypes_allocations() -> None:
    """ctypes calls malloc and free by address, unseen by tracers. Python's raw allocator wraps them."""
    if sys.flags.dev_mode or "debug" in os.environ.get("PYTHONMALLOC", ""):
        return  # there it adds a header, so its blocks and malloc's cannot be mixed
    import ctypes

    look_up, process = ctypes.CDLL.__getitem__, ctypes.CDLL(None)

    def address(function: Any) -> int | None:
        return ctypes.cast(function, ctypes.c_void_p).value

    def look_up_traced(library: Any, name: str) -> Any:
        function = look_up(library, name)
        if name in _MALLOC_FAMILY and address(function) == address(look_up(process, name)):
            function = library._FuncPtr((f"PyMem_Raw{name.capitalize()}", ctypes.pythonapi))
            function.__name__ = name
        return function

    ctypes.CDLL.__getitem__ = look_up_traced  # type: ignore[method-assign]


@contextlib.contextmanager
def on_path(tools: str | None) -> Iterator[None]:
    """Only while memray imports its dependencies, so that the workload cannot come to rely on them."""
    if tools:
        sys.path.insert(0, tools)
    try:
        yield
    finally:
        if tools:
            sys.path.remove(tools)


def import_memray(tools: str | None) -> Any:
    """None where it cannot be had."""
    with contextlib.suppress(ImportError), on_path(tools):
        import memray

        return memray
    return None
