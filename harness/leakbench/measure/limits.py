"""How much memory there is left, on the machine and in the container."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# The rest is for the overshoot between two looks of the watchdog, and for everything else that runs.
SAFE_SHARE = 0.7

# By the controller's name in /proc/self/cgroup: its folder, its limit, its use, and its cheap page cache.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", ("inactive_file", "active_file")),
    "memory": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
}


def _cgroup_headrooms(membership: Path, mount: Path) -> Iterator[int]:
    for line in membership.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        subfolder, limit, used, caches = _CGROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (mount / subfolder / level for level in (own, *own.parents)):
            with suppress(OSError, ValueError):  # not mounted, or "max"
                statistics = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                cached = sum(int(statistics.get(key, 0)) for key in caches)
                yield int((folder / limit).read_text()) - int((folder / used).read_text()) + cached


def headroom(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> tuple[int, str]:
    """Bytes free under the tightest limit, and whose limit that is."""
    limits = [(psutil.virtual_memory().available, "machine")]
    with suppress(OSError):
        limits += [(max(0, free), "container") for free in _cgroup_headrooms(membership, mount)]
    return min(limits)


def default_max_memory_bytes() -> int:
    return int(headroom()[0] * SAFE_SHARE)


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
