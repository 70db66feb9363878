"""A clock that leaves out the time for which a workload waits for a core.

A limit on this clock allows about as many steps on a busy machine as on an idle one.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class ThreadTimes(NamedTuple):
    running_s: float
    queued_s: float  # ready to run, while the cores were taken


Threads = Mapping[str, ThreadTimes]  # by id


class IdleClock:
    def __init__(self, pids: Callable[[], Iterable[int]]) -> None:
        self._pids = pids
        self._threads = _times_of_threads(pids())
        self._started = self._last_read = time.monotonic()
        self._seconds = 0.0

    def seconds(self) -> float:
        """Since it was made."""
        threads, now = _times_of_threads(self._pids()), time.monotonic()
        self._seconds += idle_seconds(now - self._last_read, self._threads, threads)
        self._threads, self._last_read = threads, now
        return self._seconds

    def slowdown(self) -> float:
        """How many real seconds each of its own has taken so far."""
        seconds = self.seconds()
        return (self._last_read - self._started) / seconds if seconds else 1


def load_per_core() -> float:
    """How many times longer work may take just now than on an idle machine."""
    return max(1, os.getloadavg()[0] / len(os.sched_getaffinity(0)))


def idle_seconds(real_s: float, before: Threads, after: Threads) -> float:
    """How long a stretch would have taken if no thread had waited for a core."""
    queued_s = longest_run_s = 0.0
    for thread, times in after.items():
        earlier = before.get(thread, ThreadTimes(0, 0))
        queued_s += times.queued_s - earlier.queued_s
        longest_run_s = max(longest_run_s, times.running_s - earlier.running_s)
    # Threads can wait at the same time, so the sum may be too much. No stretch is shorter than its work.
    return min(real_s, max(real_s - queued_s, longest_run_s))


def _times_of_threads(pids: Iterable[int]) -> Threads:
    """It is empty on a kernel that keeps no such figures. The clock then shows the real time."""
    threads = {}
    for pid in pids:
        with suppress(OSError):
            for task in Path(f"/proc/{pid}/task").iterdir():
                with suppress(OSError, ValueError):
                    running_ns, queued_ns = map(int, (task / "schedstat").read_text().split()[:2])
                    threads[task.name] = ThreadTimes(running_ns / 1e9, queued_ns / 1e9)
    return threads
