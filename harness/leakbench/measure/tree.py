"""The processes that descend from one root."""

from collections import Counter
from contextlib import suppress
from itertools import count

import psutil

from leakbench.measure.series import MAIN, Process
from leakbench.measure.shared_memory import SharedMemory


class Tree:
    """The root adopts orphans and is not itself measured. `main` is the command that it started."""

    def __init__(self, root: int, main: int, shared: SharedMemory) -> None:
        self.main = main
        self.processes: list[Process] = []
        self._root = root
        self._shared = shared
        self._parents: dict[int, int] = {}
        self._numbers = count(1)
        self._strangers: set[int] = set()
        self._named: dict[int, Process] = {}

    def pids(self) -> list[int]:
        """Oldest first. Only processes that are new since the last call are looked up."""
        alive = set(psutil.pids())
        self._strangers &= alive
        for pid in self._parents.keys() - alive:
            del self._parents[pid]
            self._named.pop(pid, None)
        new = {}
        for pid in sorted(alive - self._strangers - self._parents.keys()):
            with suppress(psutil.Error):
                new[pid] = psutil.Process(pid).ppid()
        while ours := [pid for pid in new if new[pid] == self._root or new[pid] in self._parents]:
            self._parents.update((pid, new.pop(pid)) for pid in ours)
        # One whose parent has just died is about to be adopted, and is looked up again.
        self._strangers.update(
            pid for pid, parent in new.items() if parent in new or parent in self._strangers or not parent
        )
        return list(self._parents)

    def disown(self, pid: int) -> None:
        """For a child of the root that is no part of the command."""
        self._strangers.add(pid)

    def process(self, pid: int) -> Process:
        if pid not in self._named:
            command = "?"
            with suppress(psutil.Error):
                command = psutil.Process(pid).name()
            name = MAIN if pid == self.main else f"worker {next(self._numbers)}"
            parent = self._named.get(self._parents.get(pid, 0))
            self._named[pid] = Process(name, parent.name if parent else None, command)
            self.processes.append(self._named[pid])
        return self._named[pid]

    def shared_memory(self) -> Counter[int]:
        """What a process made and left behind counts for the main one."""
        pids = self.pids()
        totals: Counter[int] = Counter()
        for pid, size in self._shared.read(pids).items():
            totals[pid if pid in self._parents else self.main] += size
        return totals
