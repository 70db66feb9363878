"""The nearest limits on a job's memory: those of the machine, of its control groups and of `ulimit`.

They are read from the job's own processes, since a wrapper or a scheduler may set limits for the job alone.
"""

from collections import deque
from collections.abc import Collection, Mapping
from pathlib import Path

import psutil
from msgspec import Struct

from leakbench.measure import cgroups, procfs
from leakbench.measure.limits import descriptor_limit
from leakbench.measure.series import Reading, Series
from leakbench.measure.tree import Tree

# A job frees memory as it shuts down, so the least room of its last few looks is the one that it ran with.
_REMEMBERED_LOOKS = 3
# A process that was there for less than this share of the looks is a helper, whose limits are not the job's.
_LASTING_SHARE = 0.25


class Free(Struct, frozen=True, order=True):
    size_bytes: int
    under: str  # "machine", "container", "ulimit -v" or "ulimit -d"


class Room(Struct, frozen=True):
    """What one process can still take."""

    shared: Free  # with the other processes
    own: Free | None
    descriptors: int  # that it may have open


class _Process(Struct):
    rooms: deque[Room]
    looks: int = 0
    is_python: bool = False
    group_bytes: int | None = None  # what its control groups have for the job, with what the job holds
    own_bytes: int | None = None  # what `ulimit` lets it hold


class Rooms:
    """It keeps the series' `memory_bytes` and `process_memory_bytes`."""

    def __init__(self, series: Series, tree: Tree, mount: Path = cgroups.MOUNT) -> None:
        self._series = series
        self._tree = tree
        self._mount = mount
        self._processes: dict[str, _Process] = {}
        self._looks = 0
        self._machine_bytes = psutil.virtual_memory().available + _held_bytes(tree.pids())
        self._group_bytes: dict[str, int] = {}  # by membership, when the job was first seen with it
        series.memory_bytes = self._machine_bytes

    def of(self, name: str) -> Collection[Room]:
        """The latest that were read while the process ran."""
        return self._processes[name].rooms if name in self._processes else ()

    def look(self, seen: Mapping[str, Reading]) -> None:
        by_membership: dict[str, dict[int, str]] = {}
        for pid in self._tree.pids():
            name = self._tree.process(pid).name
            if name in seen and (membership := procfs.control_groups(pid)) is not None:
                by_membership.setdefault(membership, {})[pid] = name
        if not by_membership:
            return
        self._looks += 1
        machine = Free(psutil.virtual_memory().available, "machine")
        for membership, names in by_membership.items():
            shared, group_bytes = machine, None
            if free := cgroups.free_bytes(membership, self._mount):
                shared = min(machine, Free(min(free), "container"))
                # Pages that forks share are added up more than once, so this may not pass its first value.
                had_bytes = min(free) + _held_bytes(names)
                group_bytes = min(had_bytes, self._group_bytes.setdefault(membership, had_bytes))
            for pid, name in names.items():
                self._note(name, pid, shared, group_bytes, is_python="python_blocks" in seen[name])
        self._update_series()

    def _note(self, name: str, pid: int, shared: Free, group_bytes: int | None, is_python: bool) -> None:
        own = min((Free(size, under) for under, size in procfs.free_under_ulimit(pid).items()), default=None)
        room, held_bytes = Room(shared, own, descriptor_limit(pid)), _held_bytes([pid])
        if procfs.is_exiting(pid):
            return
        process = self._processes.setdefault(name, _Process(deque(maxlen=_REMEMBERED_LOOKS)))
        process.rooms.append(room)
        process.looks += 1
        process.is_python |= is_python
        process.group_bytes = group_bytes
        process.own_bytes = own.size_bytes + held_bytes if own else None

    def _update_series(self) -> None:
        known = {process.name for process in self._series.processes}
        self._processes = {name: process for name, process in self._processes.items() if name in known}
        lasting = [
            process for process in self._processes.values() if process.looks >= _LASTING_SHARE * self._looks
        ]
        judged = [process for process in lasting if process.is_python] or lasting
        groups = [process.group_bytes for process in judged if process.group_bytes is not None]
        own = [process.own_bytes for process in judged if process.own_bytes is not None]
        self._series.memory_bytes = min([self._machine_bytes, *groups])
        self._series.process_memory_bytes = min(own, default=None)


def _held_bytes(pids: Collection[int]) -> int:
    return sum(procfs.status(pid).get("rss_anonymous", 0) for pid in pids)
