"""Waits for work that is still in flight when a workload pauses, which would otherwise pass for growth."""

import time
from collections.abc import Callable

from leakbench.measure import procfs
from leakbench.measure.tree import Tree

# Workers fill their queues and go to sleep within this.
IDLE_PATIENCE_S = 0.25
# Threads that poll for their end, as FFCV's do twice a second, are gone within this.
HANDLE_PATIENCE_S = 0.75
_LAST_PATIENCE_S = 2 * HANDLE_PATIENCE_S
# Handles that have piled up for this long without a single fall have had more time than a wait would give.
_PILED_UP_S = 4 * _LAST_PATIENCE_S
_PILED_UP_RISES = 8

Sleep = Callable[[float], None]


def await_idle(tree: Tree, sleep: Sleep) -> bool:
    """Whether all of its threads went to sleep in time."""
    deadline = time.monotonic() + IDLE_PATIENCE_S
    while any(map(procfs.is_busy, tree.pids())):
        if time.monotonic() > deadline:
            return False
        sleep(0.001)
    return True


class Pile:
    """Follows the number of threads and descriptors, to tell whether any of them ever end."""

    def __init__(self) -> None:
        self._handles: int | None = None
        self._rises_s: list[float] = []  # the times at which it rose
        self._has_fallen = False
        self._longest_pause_s = 0.0  # without steps: some handles are closed only when they have been idle

    def note(self, handles: int, now_s: float) -> None:
        if self._handles is not None and handles > self._handles:
            self._rises_s.append(now_s)
        elif self._handles is not None and handles < self._handles:
            self._has_fallen = True
        self._handles = handles

    def note_pause(self, seconds: float) -> None:
        self._longest_pause_s = max(self._longest_pause_s, seconds)

    def only_grows(self) -> bool:
        """Whether it has outlasted a pause as long as the last wait, and a far longer time of steps."""
        if self._has_fallen or len(self._rises_s) < _PILED_UP_RISES:
            return False
        has_piled_up = self._rises_s[-1] - self._rises_s[0] >= _PILED_UP_S
        return has_piled_up and self._longest_pause_s >= _LAST_PATIENCE_S


class Settler:
    """A wait that achieved nothing is not repeated, except for the thorough sample that ends a run."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._idle_failures = 0
        self._handles_fall = True
        self._pile = Pile()
        self._paused_since_s: float | None = None  # the collection of the latest live sample
        self._settled: int | None = None  # the threads and descriptors at the last live sample
        self._fewest: int | None = None  # at any sample

    def note(self, handles: int) -> None:
        self._fewest = min(handles, self._fewest or handles)
        self._pile.note(handles, time.monotonic())

    def note_end_of_pause(self) -> None:
        """Counting containers can make a pause long. It then shows as much as a wait would."""
        if self._paused_since_s is not None and not self._handles_fall:
            self._pile.note(self._handles(), time.monotonic())
            self._pile.note_pause(time.monotonic() - self._paused_since_s)
        self._paused_since_s = None

    def settle(self, thorough: bool, sleep: Sleep) -> None:
        self._paused_since_s = time.monotonic()
        if self._idle_failures < 2:
            self._idle_failures = 0 if await_idle(self._tree, sleep) else self._idle_failures + 1
        handles = self._handles()
        # The last sample of a run is held against the fewest ever, since no later one can put it right.
        usual = self._fewest if thorough or self._settled is None else self._settled
        may_fall = self._handles_fall or (thorough and not self._pile.only_grows())
        if handles > (usual or 0) and may_fall and self._may_have_work_in_flight():
            handles = self._await_fall(handles, _LAST_PATIENCE_S if thorough else HANDLE_PATIENCE_S, sleep)
        self._settled = handles
        self.note(handles)

    def _may_have_work_in_flight(self) -> bool:
        """With only the driver's thread, which is paused, nobody is left to close anything."""
        return sum(procfs.status(pid).get("threads", 2) for pid in self._tree.pids()) > 1

    def _await_fall(self, handles: int, patience_s: float, sleep: Sleep) -> int:
        enough = 0 if self._settled is None else self._settled if self._handles_fall else self._fewest or 0
        lowest, deadline = handles, time.monotonic() + patience_s
        while lowest > enough and time.monotonic() < deadline:
            sleep(0.01)
            if (now := self._handles()) < lowest:
                lowest, deadline = now, time.monotonic() + patience_s
        self._handles_fall = lowest < handles
        return lowest

    def _handles(self) -> int:
        return sum(
            procfs.status(pid).get("threads", 0) + procfs.descriptors(pid).get("descriptors", 0)
            for pid in self._tree.pids()
        )
