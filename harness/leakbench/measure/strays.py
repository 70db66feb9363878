"""Growth of /dev/shm that no process can be tied to: files that native code made and closed within a step.

It is the workload's only if it follows the workload: it comes with the steps, stops when they are held,
and comes again when they go on. Such files are counted but never removed, since which they are is unknown.
"""

import os
from collections.abc import Callable

from leakbench.measure.keeper import SHM
from leakbench.measure.series import MAIN, Series
from leakbench.units import KIB

LEAST_BYTES = 256 * KIB
HOLD_S = 0.5
TRIALS = 3
PARTS = 4  # a trial repeats this part of the later half of the run


def shm_used_bytes() -> int:
    try:
        status = os.statvfs(SHM)
    except OSError:
        return 0
    return (status.f_blocks - status.f_bfree) * status.f_frsize


class Strays:
    def __init__(self) -> None:
        self._used: list[int] = []

    def observe(self) -> None:
        """Once a sample."""
        self._used.append(shm_used_bytes())

    def adopt(self, series: Series, hold: Callable[[float], None], step: Callable[[int], None]) -> None:
        """Adds them to the main process's shared memory, if they pass the trial."""
        known = [
            sum(reading.shared_memory or 0 for reading in sample.seen.values()) for sample in series.samples
        ]
        half = len(known) // 2
        grown = self._used[-1] - self._used[half]
        # What is already known of may be all of it: sizes there are not rounded up to pages.
        if (
            grown < LEAST_BYTES
            or known[-1] - known[half] > 0
            or self._used[-1] <= self._used[-len(known) // 4]
        ):
            return
        middle, last = series.samples[half], series.samples[-1]
        for _ in range(TRIALS):
            before = shm_used_bytes()
            hold(max(HOLD_S, (last.time_s - middle.time_s) / PARTS))
            if abs(shm_used_bytes() - before) > grown / PARTS / 8:
                return
            step(max(1, round((last.step - middle.step) / PARTS)))
            if shm_used_bytes() - before < grown / PARTS / 2:
                return
        for sample, used in zip(series.samples, self._used, strict=True):
            for view in filter(None, (sample.seen, sample.live)):
                view[MAIN].shared_memory = (view[MAIN].shared_memory or 0) + max(0, used - self._used[0])
        series.notes.append(f"Native code left closed files in {SHM}. They were not removed: look there.")
