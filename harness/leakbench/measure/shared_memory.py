"""The shared memory of a tree: each segment once, mapped or not, and never a stranger's."""

import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from leakbench.measure import procfs
from leakbench.measure.keeper import SHM, add_claims, is_private_folder, system_v_segments

Key = tuple[bool, int]  # as in procfs.Segment


_OPENMP = f"{SHM}/__KMP_REGISTERED_LIB_"
# PyTorch puts the maker's pid in a name, and multiprocessing's semaphores stay within one family.
_MARKED = re.compile(rf"{SHM}/(?:torch_(\d+)_|sem\.mp-)")


def _files(path: str) -> Iterator[tuple[Key, int]]:
    walk = os.walk(path) if is_private_folder(path) else ()
    for file in [path, *(os.path.join(folder, name) for folder, _, names in walk for name in names)]:
        with suppress(OSError):
            if stat.S_ISREG((status := os.lstat(file)).st_mode):
                yield (True, status.st_ino), status.st_size


def _entries() -> dict[Key, str]:
    try:
        return {(True, entry.inode()): entry.path for entry in os.scandir(SHM)}
    except OSError:
        return {}


class SharedMemory:
    """Make it before the tree starts: whatever exists by then is not the tree's."""

    def __init__(self, claims: Path) -> None:
        self._claims = claims
        self._read_to = 0
        self._older_names = set(_entries().values())
        self._older_segments = set(system_v_segments())
        self._claimed: dict[str, int] = {}  # path: the pid that made it
        self._owners: dict[Key, int] = {}
        self._borrowed: dict[Key, int] = {}  # a stranger's segment: its size when first seen
        self._pids: set[int] = set()

    def read(self, pids: Collection[int]) -> Counter[int]:
        """Bytes by the process that made or first held them, which may have ended."""
        self._pids.update(pids)
        self._read_claims()
        self._sweep_openmp(pids)
        sizes: dict[Key, int] = {}
        owners: dict[Key, int] = {}
        for claimed, pid in self._claimed.items():
            for key, size in _files(claimed):
                sizes[key], owners[key] = size, pid
        held = [(pid, segment) for pid in pids for segment in procfs.shared_segments(pid)]
        entries = _entries() if held else {}
        # A mapping is rounded up to pages, and may be of a part: its size stands only if there is no other.
        for pid, segment in sorted(held, key=lambda pair: (not pair[1].whole, -pair[1].size)):
            key, size = segment.key, segment.size
            path = entries.get(key)
            if path is not None and path not in self._claimed:
                mark = _MARKED.match(path)
                if mark and path not in self._older_names and int(mark[1] or pid) in self._pids:
                    self._claim(pid, path)
                elif path in self._older_names or not segment.writable:
                    size -= self._borrowed.setdefault(key, size)
            sizes.setdefault(key, size)
            owners.setdefault(key, self._owners.get(key, pid))
        self._owners = owners
        totals: Counter[int] = Counter()
        for key, size in sizes.items():
            totals[owners[key]] += size
        for identifier, (creator, size) in system_v_segments().items():
            if creator in self._pids and identifier not in self._older_segments:
                totals[creator] += size
        return totals

    def _claim(self, pid: int, path: str) -> None:
        self._claimed[path] = pid
        with suppress(OSError), self._claims.open("ab") as claims:
            claims.write(b"%d\1%s\1\0" % (pid, os.fsencode(path)))

    def _read_claims(self) -> None:
        with suppress(OSError), self._claims.open("rb") as claims:
            claims.seek(self._read_to)
            records = claims.read()
            self._read_to += records.rfind(b"\0") + 1
            add_claims(records, self._claimed)
        self._claimed = {path: pid for path, pid in self._claimed.items() if os.path.lexists(path)}

    def _sweep_openmp(self, alive: Collection[int]) -> None:
        """The runtime's own litter would make a leak of every loader that restarts its workers."""
        for path, pid in list(self._claimed.items()):
            if path.startswith(_OPENMP) and pid not in alive and not os.path.exists(f"/proc/{pid}"):
                del self._claimed[path]
                with suppress(OSError):
                    os.unlink(path)
