"""What /proc says of one process. A file that cannot be read gives no counters."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from leakbench.units import KIB, MIB

_FIELD = re.compile(rb"^(\w+):\s+(\d+)", re.MULTILINE)
_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) (\S+) \S+ \S+ (\d+) *(.*)\n", re.MULTILINE)
_RESIDENT = re.compile(rb"\n(Rss|Swap|LazyFree): +(\d+)")
_SHARED_MEMORY = (b"/dev/shm/", b"/memfd:")
# glibc reserves the heaps of threads' arenas at this size and alignment.
_ARENA_BYTES = 64 * MIB
_GUARD_BYTES = 64 * KIB


class Segment(NamedTuple):
    key: tuple[bool, int]  # whether it is in /dev/shm rather than a memfd, and its inode
    size: int
    writable: bool
    whole: bool  # the size is the file's, not that of a mapping of it


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _fields(pid: int, name: str, wanted: dict[str, tuple[bytes, ...]]) -> dict[str, int]:
    """Each counter is the sum of its fields, and exists if the first of them does."""
    fields = dict(_FIELD.findall(_read(pid, name)))
    return {
        counter: sum(int(fields.get(key, 0)) for key in keys) * (1 if counter == "threads" else KIB)
        for counter, keys in wanted.items()
        if keys[0] in fields
    }


def status(pid: int) -> dict[str, int]:
    wanted = {
        "rss": (b"VmRSS",),
        "rss_anonymous": (b"RssAnon", b"VmSwap"),
        "rss_file": (b"RssFile",),
        "rss_shared": (b"RssShmem",),
        "threads": (b"Threads",),
    }
    return _fields(pid, "status", wanted)


def rollup(pid: int) -> dict[str, int]:
    """Exact, but the kernel walks every page for it: about 5 ms a GiB."""
    wanted = {
        "pss": (b"Pss",),
        "pss_anonymous": (b"Pss_Anon", b"SwapPss"),
        "rss_anonymous": (b"Anonymous", b"Swap"),
    }
    return _fields(pid, "smaps_rollup", wanted)


def mappings(pid: int, resident: bool = True) -> dict[str, int]:
    """Anonymous memory by who mapped it. Without `resident` only sizes are read, which walks no pages."""
    text = _read(pid, "smaps") if resident else b""
    counters = parse_mappings(text or _read(pid, "maps"))
    return counters if text else {key: counters[key] for key in counters if not key.endswith("resident")}


def parse_mappings(text: bytes) -> dict[str, int]:
    matches = list(_MAPPING.finditer(text))
    if not matches:
        return {}
    rows = [(int(match[1], 16), int(match[2], 16), match[3], match[5]) for match in matches]
    reserved = {start: end for start, end, mode, path in rows if mode == b"---p" and not path}
    stacks = {end for start, end in reserved.items() if end - start <= _GUARD_BYTES}
    counters = dict.fromkeys(("mapped", "mapped_resident", "arenas_resident", "file_mappings"), 0)
    for index, (start, end, mode, path) in enumerate(rows):
        if path and not path.startswith((b"[heap]", b"[anon", b"/dev/zero")):
            counters["file_mappings"] += path.startswith(b"/")
        elif b"w" in mode and start not in stacks:
            stop = matches[index + 1].start() if index + 1 < len(matches) else len(text)
            sizes = {key: int(size) for key, size in _RESIDENT.findall(text, matches[index].end(), stop)}
            touched = (sizes.get(b"Rss", 0) + sizes.get(b"Swap", 0) - sizes.get(b"LazyFree", 0)) * KIB
            is_arena = start % _ARENA_BYTES == 0 and reserved.get(end, 1) % _ARENA_BYTES == 0
            if is_arena or path == b"[heap]":
                counters["arenas_resident"] += touched
            else:
                counters["mapped"] += end - start
                counters["mapped_resident"] += touched
    return counters


def descriptors(pid: int) -> dict[str, int]:
    try:
        return {"descriptors": len(os.listdir(f"/proc/{pid}/fd"))}
    except OSError:
        return {}


def shared_segments(pid: int) -> Iterator[Segment]:
    """The shared memory that it has mapped or open."""
    maps = _read(pid, "maps")
    if any(prefix in maps for prefix in _SHARED_MEMORY):
        for start, end, mode, inode, path in _MAPPING.findall(maps):
            if path.startswith(_SHARED_MEMORY):
                key = path.startswith(b"/dev/shm/"), int(inode)
                yield Segment(key, int(end, 16) - int(start, 16), mode[1::2] == b"ws", whole=False)
    with suppress(OSError):
        for entry in list(os.scandir(b"/proc/%d/fd" % pid)):
            with suppress(OSError):
                if (path := os.readlink(entry.path)).startswith(_SHARED_MEMORY):
                    target = entry.stat()
                    writable = bool(entry.stat(follow_symlinks=False).st_mode & 0o200)
                    yield Segment(
                        (path.startswith(b"/dev/shm/"), target.st_ino), target.st_size, writable, whole=True
                    )


def is_busy(pid: int) -> bool:
    """Whether any of its threads is running, or waiting for a core or a disk."""
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            if _read(pid, f"task/{thread}/stat").rpartition(b") ")[2][:1] in (b"R", b"D"):
                return True
    return False


def zombie_status(pid: int) -> int | None:
    """The wait status of a process that has ended and that its parent has not waited for."""
    fields = _read(pid, "stat").rpartition(b") ")[2].split()
    return int(fields[49]) if len(fields) > 49 and fields[0] == b"Z" else None
