"""The one place that drives memray: it writes a capture, and reads what survived in it."""

from __future__ import annotations

import bisect

from leakbench_agent.trace import memray_loader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

DEPTH = 128  # deep enough to reach the user's own frame from inside a library
NATIVE_DEPTH = 64
_ONLY_CRITICAL = 50
_MOST_AT_THE_HIGHEST = 50
_ALL_SNAPSHOTS = 10**7  # memray thins them out beyond this many


def load_memray(tools: str) -> Any:
    """`tools` is the folder with leakbench's copy. Raises ImportError if there is no memray."""
    memray = memray_loader.load(tools)
    memray.set_log_level(_ONLY_CRITICAL)  # its warnings would go among the job's output
    return memray


class Capture:
    """Traces this process into `file`, from now until `stop`."""

    def __init__(self, memray: Any, file: str, small_objects: bool, native: bool, interval_ms: int) -> None:
        """A moment in the capture is known to within `interval_ms`."""
        self.file = file
        self._tracker: Any = memray.Tracker(
            destination=memray.FileDestination(file, overwrite=True, compress_on_exit=False),
            native_traces=native,
            trace_python_allocators=small_objects,
            memory_interval_ms=interval_ms,
        )
        self._tracker.__enter__()

    def stop(self) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker:
            tracker.__exit__(None, None, None)


def sites(
    memray: Any, file: str, marks_ms: Sequence[float], native: bool, kept_until_ms: float | None = None
) -> list[dict[str, Any]]:
    """For each call stack whose memory changes, the bytes that it had allocated at each mark.

    Marks are times of day. A block counts at a mark if it was still there at `kept_until_ms`, or else at
    the mark itself.
    """
    reader = memray.FileReader(file, max_memory_records=_ALL_SNAPSHOTS)
    times_ms = [snapshot.time for snapshot in reader.get_memory_snapshots()]
    marks = [bisect.bisect_left(times_ms, mark_ms) for mark_ms in marks_ms]
    if kept_until_ms is None:
        ends = marks
    else:
        ends = [bisect.bisect_left(times_ms, kept_until_ms)] * len(marks)

    found = []
    for record in reader.get_temporal_allocation_records(merge_threads=True):
        sizes = [0] * len(marks)
        for interval in record.intervals:
            born, freed = interval.allocated_before_snapshot, interval.deallocated_before_snapshot
            for index, mark in enumerate(marks):
                if born <= mark and (freed is None or freed > ends[index]):
                    sizes[index] += interval.n_bytes
        if len(set(sizes)) > 1:  # resolving symbols is slow, and most stacks never change
            native_stack = record.native_stack_trace(NATIVE_DEPTH) if native else []
            found.append({"python": record.stack_trace(DEPTH), "native": native_stack, "sizes": sizes})
    return found


def surviving_records(memray: Any, file: str) -> dict[int, Any]:
    """The blocks that were not freed, by address. Each record is read in Python, so this is slow."""
    kinds = memray.AllocatorType
    frees = {kinds.FREE, kinds.MUNMAP, kinds.PYMALLOC_FREE}
    records: dict[int, Any] = {}
    for record in memray.FileReader(file).get_allocation_records():
        if record.allocator in frees:
            records.pop(record.address, None)
        else:
            records[record.address] = record
    return records


def at_the_highest(memray: Any, file: str) -> list[dict[str, Any]]:
    """The call stacks with the most bytes alive at the moment when the capture had the most in all."""
    records = memray.FileReader(file).get_high_watermark_allocation_records(merge_threads=True)
    largest = sorted(records, key=lambda record: -record.size)[:_MOST_AT_THE_HIGHEST]
    return [{"python": record.stack_trace(DEPTH), "native": [], "sizes": [record.size]} for record in largest]
