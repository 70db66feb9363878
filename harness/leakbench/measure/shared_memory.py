"""The shared memory of a tree: each segment once, mapped or not, and never another program's."""

import os
import re
import socket
import stat
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from leakbench.measure import procfs
from leakbench.measure.keeper import SHM, add_created, is_private_folder, system_v_segments
from leakbench.model.series import MAIN, Series
from leakbench.units import KIB

Key = tuple[bool, int]  # as in procfs.Segment
_LEAST_UNOWNED_BYTES = 256 * KIB
_OPENMP = f"{SHM}/__KMP_REGISTERED_LIB_"
# PyTorch puts the maker's pid in a name, and multiprocessing's semaphores stay within one family.
_MARKED = re.compile(rf"{SHM}/(?:torch_(\d+)_|sem\.mp-)")


def _files_in(path: str) -> Iterator[tuple[Key, int]]:
    walk = os.walk(path) if is_private_folder(path) else ()
    for file in (os.path.join(folder, name) for folder, _, names in walk for name in names):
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

    def __init__(self, log: Path) -> None:
        self._log = log
        self._read_to = 0
        self._older_names = set(_entries().values())
        self._older_segments = set(system_v_segments())
        self._created: dict[str, int] = {}  # path: the pid that made it
        self._owners: dict[Key, int] = {}
        self._borrowed: dict[Key, int] = {}  # another program's segment: its size when first seen
        self._pids: set[int] = set()

    def read(self, pids: Collection[int], main: int) -> Counter[int]:
        """Bytes by the process that made or first held them, or by the main one if that has ended."""
        self._pids.update(pids)
        self._read_log()
        self._sweep_openmp(pids)
        sizes: dict[Key, int] = {}
        owners: dict[Key, int] = {}
        for created, pid in list(self._created.items()):  # one call each, since a leak leaves thousands
            try:
                status = os.lstat(created)
            except OSError:
                del self._created[created]
                continue
            is_file = stat.S_ISREG(status.st_mode)
            for key, size in [((True, status.st_ino), status.st_size)] if is_file else _files_in(created):
                sizes[key], owners[key] = size, pid
        held = [(pid, segment) for pid in pids for segment in procfs.shared_segments(pid)]
        entries = _entries() if held else {}
        # The size of an open file is preferred to that of a mapping, which is rounded up and may be partial.
        for pid, segment in sorted(held, key=lambda pair: (not pair[1].whole, -pair[1].size)):
            key, size = segment.key, segment.size
            path = entries.get(key)
            if path is not None and path not in self._created:
                mark = _MARKED.match(path)
                if mark and path not in self._older_names and int(mark[1] or pid) in self._pids:
                    self._adopt(pid, path)
                elif path in self._older_names or not segment.writable:
                    size -= self._borrowed.setdefault(key, size)
            sizes.setdefault(key, size)
            owners.setdefault(key, self._owners.get(key, pid))
        self._owners = owners
        totals: Counter[int] = Counter()
        for key, size in sizes.items():
            totals[owners[key] if owners[key] in pids else main] += size
        for identifier, (creator, size) in system_v_segments().items():
            if creator in self._pids and identifier not in self._older_segments:
                totals[creator if creator in pids else main] += size
        return totals

    def _adopt(self, pid: int, path: str) -> None:
        """Notes it in the log, so that the keeper removes it."""
        self._created[path] = pid
        with suppress(OSError), self._log.open("ab") as log:
            log.write(b"%d\1%s\1\0" % (pid, os.fsencode(path)))

    def _read_log(self) -> None:
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(self._read_to)
            records = log.read()
            self._read_to += records.rfind(b"\0") + 1
            add_created(records, self._created)

    def _sweep_openmp(self, alive: Collection[int]) -> None:
        """OpenMP leaves a file for each worker, which would make a leak of every loader that restarts."""
        for path, pid in list(self._created.items()):
            if path.startswith(_OPENMP) and pid not in alive and not os.path.exists(f"/proc/{pid}"):
                del self._created[path]
                with suppress(OSError):
                    os.unlink(path)


def shm_used_bytes() -> int:
    try:
        status = os.statvfs(SHM)
    except OSError:
        return 0
    return (status.f_blocks - status.f_bfree) * status.f_frsize


@contextmanager
def _alone(hold: Callable[[float], None]) -> Iterator[None]:
    """A machine-wide lock. If two runs made this trial at once, each could count the other's files."""
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            with suppress(OSError):
                lock.bind("\0leakbench-shared-memory-trial")
                break
            hold(0.1)
        yield


def _grew_in_each_quarter(sizes: Sequence[int]) -> bool:
    marks = sorted({(len(sizes) - 1) * quarter // 4 for quarter in range(5)})
    return all(sizes[earlier] < sizes[later] for earlier, later in pairwise(marks))


def count_unowned_files(
    series: Series, used: Sequence[int], hold: Callable[[float], None], step: Callable[[int], object]
) -> None:
    """Adds growth of /dev/shm that no process can be tied to, if it follows the steps.

    Native code may create and close a file within one step. Such growth is the workload's only if it came
    throughout the run's later half, stops when the steps are held, and comes again when they go on. The files
    are never removed, since which they are is unknown. `used` is the size of /dev/shm at each sample.
    """
    known = [sum(reading["shared_memory"] for reading in sample.seen.values()) for sample in series.samples]
    half = len(known) // 2
    grown = used[-1] - used[half]
    # Segments that are known may explain it all, because their sizes are not rounded up to pages.
    if grown < _LEAST_UNOWNED_BYTES or known[-1] > known[half] or not _grew_in_each_quarter(used[half:]):
        return
    middle, last = series.samples[half], series.samples[-1]
    hold_s = max(0.5, (last.time_s - middle.time_s) / 4)
    with _alone(hold):
        for _ in range(3):  # each trial repeats a quarter of the run's later half
            before = shm_used_bytes()
            hold(hold_s)
            if abs(shm_used_bytes() - before) > grown / 32:
                return
            started = time.monotonic()
            step(max(1, round((last.step - middle.step) / 4)))
            if shm_used_bytes() - before < grown / 8:
                return
            # A neighbour that writes in bursts would pass, if the steps gave it more time than the holds.
            hold_s = max(hold_s, time.monotonic() - started)
    for sample, size in zip(series.samples, used, strict=True):
        for view in filter(None, (sample.seen, sample.live)):
            view[MAIN]["shared_memory"] += max(0, size - used[0])
    series.notes.append(
        f"Native code left closed files in {SHM}. "
        "leakbench cannot tell which they are, so you have to remove them yourself."
    )
