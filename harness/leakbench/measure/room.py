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
from leakbench.measure.tree import Tree
from leakbench.model.series import Reading, Series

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
    first_held_bytes: int
    looks: int = 0
    is_python: bool = False
    group_bytes: int | None = None  # what its control groups had free for the job
    own_bytes: int | None = None  # by how much `ulimit` lets it grow


class Rooms:
    """It keeps the series' `memory_bytes` and `process_memory_bytes`: by how much the job could grow."""

    def __init__(self, series: Series, tree: Tree, mount: Path = cgroups.MOUNT) -> None:
        self._series = series
        self._tree = tree
        self._mount = mount
        self._processes: dict[str, _Process] = {}
        self._looks = 0
        self._machine_bytes = psutil.virtual_memory().available
        self._group_bytes: dict[str, int] = {}  # by membership: what was free when it was first seen
        series.memory_bytes = self._machine_bytes

    def of(self, name: str) -> Collection[Room]:
        """The latest that were read while the process ran."""
        return self._processes[name].rooms if name in self._processes else ()

    def look(self, seen: Mapping[str, Reading]) -> None:
        machine = Free(psutil.virtual_memory().available, "machine")
        shared: dict[str, Free] = {}  # by membership
        for pid in self._tree.pids():
            name = self._tree.process(pid).name
            membership, own, descriptors = procfs.control_groups(pid), _own_room(pid), descriptor_limit(pid)
            # A process that is exiting has no memory left, and version 1 shows it in the root group.
            if name not in seen or procfs.is_exiting(pid):
                continue
            if membership not in shared:
                shared[membership] = self._shared_room(membership, machine)
            self._note(name, seen[name], membership, Room(shared[membership], own, descriptors))
        if shared:
            self._looks += 1
            self._update_series()

    def _shared_room(self, membership: str, machine: Free) -> Free:
        if not (free := cgroups.free_bytes(membership, self._mount)):
            return machine
        self._group_bytes.setdefault(membership, min(free))
        return min(machine, Free(min(free), "container"))

    def _note(self, name: str, reading: Reading, membership: str, room: Room) -> None:
        held_bytes = reading.get("rss_anonymous", 0)
        process = self._processes.setdefault(name, _Process(deque(maxlen=_REMEMBERED_LOOKS), held_bytes))
        process.rooms.append(room)
        process.looks += 1
        process.is_python |= "python_blocks" in reading
        process.group_bytes = self._group_bytes.get(membership)
        # Libraries and threads' stacks take address space as the job goes on, so its first room is too large.
        grown_bytes = max(0, held_bytes - process.first_held_bytes)
        process.own_bytes = room.own.size_bytes + grown_bytes if room.own else None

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


def _own_room(pid: int) -> Free | None:
    return min((Free(size, under) for under, size in procfs.free_under_ulimit(pid).items()), default=None)
