"""Reads the capture of a window of `watch --explain`, in a process of its own so that the job never pays.

    python leakbench_capture.py TOOLS CAPTURE OUT END_MS MARK_MS...

For each call stack it gives the bytes that were allocated before each mark, and were still there at the end.
"""

from __future__ import annotations

import bisect
import json
import marshal
import os
import sys
from typing import Any, Iterator

DEPTH = 128


def survivors(capture: str, end_ms: float, marks_ms: list[float]) -> Iterator[dict[str, Any]]:
    import memray

    reader = memray.FileReader(capture, max_memory_records=10**7)
    times_ms = [snapshot.time for snapshot in reader.get_memory_snapshots()]
    end, *marks = (bisect.bisect_left(times_ms, moment) for moment in (end_ms, *marks_ms))
    for record in reader.get_temporal_allocation_records(merge_threads=True):
        sizes = [0] * len(marks)
        for interval in record.intervals:
            if interval.deallocated_before_snapshot is None or interval.deallocated_before_snapshot > end:
                for index, mark in enumerate(marks):
                    if interval.allocated_before_snapshot <= mark:
                        sizes[index] += interval.n_bytes
        if len(set(sizes)) > 1:
            yield {"python": record.stack_trace(DEPTH), "native": [], "sizes": sizes}


def survivors_on_gpu(file: str, marks_ms: list[float]) -> list[dict[str, Any]]:
    """The process has listed them itself, each with the time at which it was first seen."""
    sizes: dict[object, list[int]] = {}
    with open(file, "rb") as listed:
        for stack, since_ms, size in marshal.load(listed):
            totals = sizes.setdefault(stack, [0] * len(marks_ms))
            for index, mark_ms in enumerate(marks_ms):
                if since_ms <= mark_ms:
                    totals[index] += size
    os.remove(file)
    return [{"python": stack, "native": [], "sizes": own, "gpu": True} for stack, own in sizes.items()]


if __name__ == "__main__":
    tools, capture, out, end_ms, *marks_ms = sys.argv[1:]
    sys.path.append(tools)
    sites = list(survivors(capture, float(end_ms), list(map(float, marks_ms))))
    if os.path.exists(capture + ".gpu"):
        sites += survivors_on_gpu(capture + ".gpu", list(map(float, marks_ms)))
    with open(out, "w") as file:
        json.dump(sites, file)
