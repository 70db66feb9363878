"""Waits for work that is still in flight, which would otherwise pass for growth."""

import time
from collections.abc import Callable

from leakbench.measure import procfs
from leakbench.measure.tree import Tree

# Workers fill their queues and go to sleep within this.
IDLE_PATIENCE_S = 0.25
# Threads that poll for their end, as FFCV's do twice a second, are gone within this.
HANDLE_PATIENCE_S = 0.75
THOROUGH_FACTOR = 2


class Settler:
    """A wait that achieves nothing is not repeated, but for the thorough sample that ends a run."""

    def __init__(self, tree: Tree, pause: Callable[[float], None]) -> None:
        self._tree = tree
        self._pause = pause
        self._idle_failures = 0
        self._handles_fall = True
        self._settled: int | None = None
        self._fewest: int | None = None

    def observe(self, handles: int) -> None:
        """Takes the count of an undisturbed sample."""
        self._fewest = min(handles, self._fewest or handles)

    def settle(self, thorough: bool) -> None:
        factor = THOROUGH_FACTOR if thorough else 1
        if self._idle_failures < 2:
            self._idle_failures = 0 if self._await_idle(IDLE_PATIENCE_S) else self._idle_failures + 1
        handles = self._handles()
        # The last sample of a run is held against the fewest ever, since no later one can put it right.
        usual = self._fewest if thorough or self._settled is None else self._settled
        if handles > (usual or 0) and (self._handles_fall or thorough):
            handles = self._await_fall(handles, factor * HANDLE_PATIENCE_S)
        self._settled = handles
        self.observe(handles)

    def _await_idle(self, patience_s: float) -> bool:
        deadline = time.monotonic() + patience_s
        while any(map(procfs.is_busy, self._tree.pids())):
            if time.monotonic() > deadline:
                return False
            self._pause(0.001)
        return True

    def _await_fall(self, handles: int, patience_s: float) -> int:
        enough = 0 if self._settled is None else self._settled if self._handles_fall else self._fewest or 0
        lowest, deadline = handles, time.monotonic() + patience_s
        while lowest > enough and time.monotonic() < deadline:
            self._pause(0.01)
            if (now := self._handles()) < lowest:
                lowest, deadline = now, time.monotonic() + patience_s
        self._handles_fall = lowest < handles
        return lowest

    def _handles(self) -> int:
        return sum(
            procfs.status(pid).get("threads", 0) + procfs.descriptors(pid).get("descriptors", 0)
            for pid in self._tree.pids()
        )
