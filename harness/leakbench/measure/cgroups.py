"""The limits of a process's control groups, in version 1 or 2."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNT = Path("/sys/fs/cgroup")
_VERSION_2 = ""  # its line in /proc/PID/cgroup names no controller
# A process's /proc/PID/cgroup, or the text that was read from it.
Membership = Path | str


def _folders(membership: Membership, mount: Path, controller: str) -> Iterator[Path]:
    """The process's own group, and each group above it. Those outside a container do not exist in it."""
    try:
        text = membership if isinstance(membership, str) else os.fsdecode(membership.read_bytes())
    except OSError:
        return
    for line in text.splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):  # version 1 may mount several together
            own = Path(group.lstrip("/"))
            yield from (mount / controllers / level for level in (own, *own.parents))


def _number(file: Path) -> int:
    """Raises ValueError for "max", which means no limit."""
    return int(file.read_text())


def _statistics(folder: Path) -> dict[str, int]:
    rows = (row.split() for row in (folder / "memory.stat").read_text().splitlines())
    return {name: int(value) for name, value in rows}


def free_bytes(membership: Membership, mount: Path = MOUNT, until_throttled: bool = False) -> list[int]:
    """The memory that is free under each limit. The page cache counts as free, since the kernel drops it.

    `until_throttled` also counts the limits above which the kernel only slows the group down.
    """
    free = []
    limit_files = ["memory.max", "memory.high"] if until_throttled else ["memory.max"]
    for folder in _folders(membership, mount, _VERSION_2):
        for limit_file in limit_files:
            with suppress(OSError, ValueError):
                statistics = _statistics(folder)
                cached = statistics.get("inactive_file", 0) + statistics.get("active_file", 0)
                free.append(_number(folder / limit_file) - _number(folder / "memory.current") + cached)
    for folder in _folders(membership, mount, "memory"):
        with suppress(OSError, ValueError):
            statistics, limit = _statistics(folder), _number(folder / "memory.limit_in_bytes")
            limit = min(limit, statistics.get("hierarchical_memory_limit", limit))  # of a group out of sight
            cached = statistics.get("total_inactive_file", 0) + statistics.get("total_active_file", 0)
            free.append(limit - _number(folder / "memory.usage_in_bytes") + cached)
    return [max(0, size) for size in free]


def free_tasks(membership: Path, mount: Path = MOUNT) -> list[int]:
    """How many more threads and processes each limit allows."""
    free = []
    for controller in (_VERSION_2, "pids"):
        for folder in _folders(membership, mount, controller):
            with suppress(OSError, ValueError):
                free.append(_number(folder / "pids.max") - _number(folder / "pids.current"))
    return free
