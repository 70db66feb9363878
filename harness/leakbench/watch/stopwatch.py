"""Measures how long some processes have run, as if they had had the machine to themselves."""

import time
from collections.abc import Iterable

from leakbench.measure import procfs


class Stopwatch:
    """It runs while the processes work or sleep, and stands still while they wait for a core."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._began = time.monotonic()
        self._at_first = _waits_s(pids)
        self._longest_wait_s = 0.0

    @property
    def wall_s(self) -> float:
        return time.monotonic() - self._began

    def read_s(self, pids: Iterable[int]) -> float:
        """Threads wait side by side, so only the one that has waited longest counts."""
        for thread, waited_s in _waits_s(pids).items():
            self._longest_wait_s = max(self._longest_wait_s, waited_s - self._at_first.get(thread, 0))
        return max(0, self.wall_s - self._longest_wait_s)


def _waits_s(pids: Iterable[int]) -> dict[int, float]:
    return {thread: waited_s for pid in pids for thread, waited_s in procfs.waits_for_a_core_s(pid).items()}
