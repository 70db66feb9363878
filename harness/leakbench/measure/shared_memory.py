"""The shared memory of a tree: each segment once, mapped or not, and never a stranger's."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from leakbench.measure import procfs
from leakbench.measure.keeper import SHM, system_v_segments

Key = tuple[bool, int]  # as in procfs.Segment


def _files(path: str) -> Iterator[tuple[Key, int]]:
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    for file in paths or [path]:
        with suppress(OSError):
            status = os.lstat(file)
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
                if segment.writable and path not in self._older_names:
                    self._claim(pid, path)
                else:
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
            claims.write(b"%d %s\0" % (pid, os.fsencode(path)))

    def _read_claims(self) -> None:
        with suppress(OSError), self._claims.open("rb") as claims:
            claims.seek(self._read_to)
            *complete, rest = claims.read().split(b"\0")
            self._read_to = claims.tell() - len(rest)
            for pid, _, path in (claim.partition(b" ") for claim in complete):
                self._claimed[os.fsdecode(path)] = int(pid)
        self._claimed = {path: pid for path, pid in self._claimed.items() if os.path.lexists(path)}
