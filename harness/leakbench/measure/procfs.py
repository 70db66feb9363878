"""What /proc says of one process. A file that cannot be read gives no counters."""

import mmap
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from signal import SIGKILL
from typing import NamedTuple

from leakbench.units import KIB, MIB

_FIELD = re.compile(rb"^(\w+):\s+(\d+)", re.MULTILINE)
_MAPPING = re.compile(rb"([0-9a-f]+)-([0-9a-f]+) (\S+) \S+ \S+ (\d+) *(.*)")
# A slash that follows a space. smaps is mostly spaces, so the search is quicker if it looks for the slash.
_PATH = re.compile(rb"/(?<= /).*")
_RESIDENT = re.compile(rb"\n(Rss|Swap|LazyFree): +(\d+)")
_FLAGS = re.compile(rb"\nVmFlags:(.*)")
_SHARED_MEMORY = (b"/dev/shm/", b"/memfd:")
# glibc reserves the heaps of threads' arenas at this size and alignment.
_ARENA_BYTES = 64 * MIB
_GUARD_BYTES = 64 * KIB
# The bit that marks a guard page in pagemap. The first two kernels that had them showed them as swapped out.
_GUARD_BIT = 62 if os.uname().release.startswith(("6.13.", "6.14.")) else 58


_EXITING, _FORKED_WITHOUT_EXEC = 0x4, 0x40  # of a process's flags
# For each limit: its row in /proc/PID/limits, and the field of the status that it is held against.
_ULIMITS = {"ulimit -v": (b"Max address space", b"VmSize"), "ulimit -d": (b"Max data size", b"VmData")}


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


def _stat(pid: int, name: str = "stat") -> list[bytes]:
    """The fields after the command's name, which may itself hold spaces and brackets."""
    return _read(pid, name).rpartition(b") ")[2].split()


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


def highest_and_present_rss(pid: int) -> tuple[int, int]:
    sizes = _fields(pid, "status", {"highest": (b"VmHWM",), "present": (b"VmRSS",)})
    return sizes.get("highest", 0), sizes.get("present", 0)


def kills_for_memory() -> int:
    """How many processes of this machine the kernel has killed for want of memory."""
    with suppress(OSError), open("/proc/vmstat", "rb") as file:
        if kills := re.search(rb"\noom_kill (\d+)", file.read()):
            return int(kills[1])
    return 0


def own_pid(pid: int) -> int:
    """The pid by which it knows itself, which differs if it has a pid namespace of its own."""
    pids = re.search(rb"\nNSpid:(.*)", _read(pid, "status"))
    return int(pids[1].split()[-1]) if pids else pid


def pinned_bytes(pid: int) -> int:
    """What the kernel keeps in place for a device, as it does for RDMA."""
    return _fields(pid, "status", {"pinned": (b"VmPin",)}).get("pinned", 0)


def writable_bytes(pid: int) -> int:
    """Its private memory that may be written to, whether or not it has been."""
    return _fields(pid, "status", {"writable": (b"VmData", b"VmStk")}).get("writable", 0)


def free_under_ulimit(pid: int) -> dict[str, int]:
    """The bytes that it can still map under each limit that is set."""
    limits, free = _read(pid, "limits"), {}
    for name, (row, field) in _ULIMITS.items():
        if limit := re.search(row + rb" +(\d+)", limits):
            used_bytes = _fields(pid, "status", {name: (field,)}).get(name, 0)
            free[name] = max(0, int(limit[1]) - used_bytes)
    return free


def control_groups(pid: int) -> str:
    return os.fsdecode(_read(pid, "cgroup"))


def is_exiting(pid: int) -> bool:
    fields = _stat(pid)
    return len(fields) <= 6 or bool(int(fields[6]) & _EXITING)


def is_dying(pid: int) -> bool:
    """Whether it is exiting, or has been sent SIGKILL."""
    pending = re.findall(rb"\n(?:Sig|Shd)Pnd:\s+([0-9a-f]+)", _read(pid, "status"))
    return is_exiting(pid) or any(int(mask, 16) >> (SIGKILL - 1) & 1 for mask in pending)


def program(pid: int) -> str:
    """The path of what it runs. Empty if it has gone, or is another user's."""
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def command_line(pid: int) -> list[str]:
    """Empty for a process that has gone."""
    text = _read(pid, "cmdline").removesuffix(b"\0")
    return os.fsdecode(text).split("\0") if text else []


def uncommitted_bytes() -> int:
    """What the machine can still promise to its processes, if it promises no more than it has."""
    with open("/proc/meminfo", "rb") as file:
        sizes = dict(_FIELD.findall(file.read()))
    return max(0, int(sizes[b"CommitLimit"]) - int(sizes[b"Committed_AS"])) * KIB


def open_files(pid: int) -> list[str]:
    paths = []
    with suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                paths.append(os.readlink(f"/proc/{pid}/fd/{entry}"))
    return paths


def activity(pid: int) -> dict[str, int]:
    """How much it has worked so far, and whether its main thread is now waiting for events."""
    counters = {"in_event_loop": int(_read(pid, "wchan").startswith((b"ep_poll", b"do_epoll")))}
    if wakeups := dict(_FIELD.findall(_read(pid, "status"))).get(b"voluntary_ctxt_switches"):
        counters["wakeups"] = int(wakeups)
    with suppress(OSError):  # the clock of clock_getcpuclockid(3), which is finer than the ticks in /proc
        counters["cpu_us"] = time.clock_gettime_ns(~pid << 3 | 2) // 1000
    return counters


def age_s(pid: int) -> float:
    """Zero if it has gone."""
    fields = _stat(pid)
    if len(fields) < 20:
        return 0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")


def children_cpu_s(pid: int) -> float:
    """The CPU time of the children that it has waited for."""
    return sum(map(int, _stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK")


def waits_for_a_core_s(pid: int) -> dict[int, float]:
    """By thread: how long it has been ready to run, and has not been running."""
    waits = {}
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            if fields := _read(pid, f"task/{thread}/schedstat").split():
                waits[int(thread)] = int(fields[1]) / 1e9
    return waits


def is_a_fork(pid: int) -> bool | None:
    """Whether it still runs the program that it inherited. None if it has gone."""
    fields = _stat(pid)
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC) if len(fields) > 6 else None


def dies_of(pid: int, signal: int) -> bool:
    """Whether it neither catches, ignores nor blocks that signal."""
    masks = re.findall(rb"\nSig(?:Cgt|Ign|Blk):\s+([0-9a-f]+)", _read(pid, "status"))
    return bool(masks) and not any(int(mask, 16) >> (signal - 1) & 1 for mask in masks)


def rollup(pid: int) -> dict[str, int]:
    """Exact, but the kernel walks every page for it: about 5 ms per GiB."""
    wanted = {
        "pss": (b"Pss",),
        "pss_file": (b"Pss_File",),
        "pss_anonymous": (b"Pss_Anon", b"SwapPss"),
        "rss_anonymous": (b"Anonymous", b"Swap"),
        "lazy_free": (b"LazyFree",),
    }
    return _fields(pid, "smaps_rollup", wanted)


def lacking_counters() -> list[str]:
    """Those that the kernel does not give. A process that ends or forks while it is read can lack others."""
    own = status(os.getpid()) | rollup(os.getpid())
    return [counter for counter in ("pss_anonymous", "rss_file") if counter not in own]


def maps(pid: int) -> bytes:
    return _read(pid, "maps")


def smaps(pid: int) -> bytes:
    return _read(pid, "smaps")


def mappings(pid: int, text: bytes = b"") -> dict[str, int]:
    """Anonymous memory by who mapped it. `text` is that of maps or of smaps, if it has been read."""
    return _sorted_out(pid, text or smaps(pid) or maps(pid))


def mapping_sizes(pid: int) -> dict[str, int]:
    """The same without walking any pages, and the number of shared libraries."""
    text = maps(pid)
    return _sorted_out(pid, text) | {"libraries": text.count(b" r-xp ")} if text else {}


def _sorted_out(pid: int, text: bytes) -> dict[str, int]:
    with suppress(OSError), open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pages:

        def is_guard(address: int) -> bool:
            entry = os.pread(pages.fileno(), 8, address // mmap.PAGESIZE * 8)
            return bool(int.from_bytes(entry, sys.byteorder) >> _GUARD_BIT & 1)

        return parse_mappings(text, is_guard)
    return parse_mappings(text)


def _mappings_with(marker: bytes, text: bytes) -> Iterator[re.Match[bytes]]:
    """A process with torch has thousands of mappings, so only the wanted lines are parsed."""
    position = text.find(marker)
    while position >= 0:
        if match := _MAPPING.match(text, text.rfind(b"\n", 0, position) + 1):
            yield match
        position = text.find(marker, position + 1)


def _resident_bytes(smaps: bytes, mapping: re.Match[bytes]) -> int:
    end = smaps.find(b"\nLocked:", mapping.end())
    sizes = {key: int(size) for key, size in _RESIDENT.findall(smaps, mapping.end(), end)}
    return (sizes.get(b"Rss", 0) + sizes.get(b"Swap", 0) - sizes.get(b"LazyFree", 0)) * KIB


def _is_noreserve(smaps: bytes, mapping: re.Match[bytes]) -> bool:
    """glibc maps the heaps of threads' arenas with MAP_NORESERVE."""
    flags = _FLAGS.search(smaps, mapping.end())
    return flags is None or b"nr" in flags[1].split()


def parse_mappings(text: bytes, is_guard: Callable[[int], bool] = lambda address: False) -> dict[str, int]:
    """Takes the text of maps or of smaps.

    A thread's stack is known by the guard beneath it. That is a small mapping of its own, or, from
    glibc 2.42 on Linux 6.13, the stack's own first page.
    """
    if not text:
        return {}
    shared = list(_mappings_with(b" /dev/zero", text))  # what Python's mmap.mmap(-1, size) makes
    rows = [(int(m[1], 16), int(m[2], 16), m) for m in (*_mappings_with(b" 00:00 0", text), *shared)]
    reserved = {start: end for start, end, match in rows if match[3] == b"---p"}
    stacks = {end for start, end in reserved.items() if end - start <= _GUARD_BYTES}
    counters = {"mapped": 0, "file_mappings": len(_PATH.findall(text)) - len(shared)}
    segments = [match for prefix in _SHARED_MEMORY for match in _mappings_with(b" " + prefix, text)]
    counters["mapped_shared"] = sum(int(match[2], 16) - int(match[1], 16) for match in (*shared, *segments))
    detailed = b"\nRss:" in text[:4096]
    counters |= {"mapped_resident": 0, "arenas_resident": 0} if detailed else {}
    for start, end, match in rows:
        if b"w" not in match[3] or start in stacks or match[5].startswith(b"[stack") or is_guard(start):
            continue
        # An arena's heap is followed by the rest of its reservation, unless it is full.
        aligned = start % _ARENA_BYTES == 0 and reserved.get(end, end) % _ARENA_BYTES == 0
        is_arena = aligned or match[5] == b"[heap]"
        if not is_arena:
            counters["mapped"] += end - start
        if detailed and not match[3].endswith(b"s"):  # the pages of shared ones are in RssShmem
            if aligned and end - start > _ARENA_BYTES and end not in reserved:
                # Full heaps that have merged, or a round mapping that was placed just beneath a heap.
                is_arena = _is_noreserve(text, match)
            counters["arenas_resident" if is_arena else "mapped_resident"] += _resident_bytes(text, match)
    return counters


def descriptors(pid: int) -> dict[str, int]:
    try:
        return {"descriptors": len(os.listdir(f"/proc/{pid}/fd"))}
    except OSError:
        return {}


def shared_segments(pid: int) -> Iterator[Segment]:
    """The shared memory that it has mapped or open."""
    text = maps(pid)
    for prefix in _SHARED_MEMORY:
        for match in _mappings_with(b" " + prefix, text):
            key = prefix == b"/dev/shm/", int(match[4])
            yield Segment(key, int(match[2], 16) - int(match[1], 16), match[3][1::2] == b"ws", whole=False)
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
            if _stat(pid, f"task/{thread}/stat")[:1] in ([b"R"], [b"D"]):
                return True
    return False


def zombie_status(pid: int) -> int | None:
    """The wait status of a process that has ended and that its parent has not waited for."""
    fields = _stat(pid)
    return int(fields[49]) if len(fields) > 49 and fields[0] == b"Z" else None
