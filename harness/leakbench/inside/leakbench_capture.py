"""Reads the capture of a window of `watch --explain`, in a process of its own so that the job never pays.

    python leakbench_capture.py TOOLS CAPTURE OUT END_MS MARK_MS...

For each call stack it gives the bytes that were allocated before each mark, and were still there at the end.
It also gives those that were alive when the capture had the most.
"""

from __future__ import annotations

import json
import marshal
import os
import sys
from typing import Any

# Python leaves a script's own folder off the path under PYTHONSAFEPATH.
sys.path.insert(0, os.path.dirname(__file__))

from leakbench_agent.trace import captures


def survivors_on_gpu(file: str, marks_ms: list[float]) -> list[dict[str, Any]]:
    """The process has listed them itself, each with the time at which it was first seen."""
    sizes: dict[object, list[int]] = {}
    with open(file, "rb") as listed:
        for stack, since_ms, size in marshal.load(listed):
            totals = sizes.setdefault(stack, [0] * len(marks_ms))
            for index, mark_ms in enumerate(marks_ms):
                if since_ms <= mark_ms:
                    totals[index] += size
    return [{"python": stack, "native": [], "sizes": own, "gpu": True} for stack, own in sizes.items()]


def main(tools: str, capture: str, out: str, end_ms: str, *marks: str) -> None:
    memray, marks_ms = captures.load_memray(tools), list(map(float, marks))
    sites = []
    if marks_ms:
        sites = captures.sites(memray, capture, marks_ms, native=False, kept_until_ms=float(end_ms))
    highest = captures.at_the_highest(memray, capture)
    if os.path.exists(capture + ".gpu"):
        sites += survivors_on_gpu(capture + ".gpu", marks_ms) if marks_ms else []
        highest += survivors_on_gpu(capture + ".gpu", [float(end_ms)])
        os.remove(capture + ".gpu")
    with open(out, "w") as file:
        json.dump([sites, highest], file)


if __name__ == "__main__":
    main(*sys.argv[1:])
