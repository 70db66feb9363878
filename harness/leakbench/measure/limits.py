"""How much memory there is left, and the watchdog that stops a tree before it takes all of that."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.errors import LeakbenchError
from leakbench.measure import cgroups, procfs
from leakbench.measure.shared_memory import SharedMemory
from leakbench.measure.tree import Tree
from leakbench.model.series import size_of_tree
from leakbench.units import GIB, MIB, format_bytes

# A process can touch a few GiB per second, so this bounds the overshoot to some tens of MiB.
POLL_S = 0.02
# Far from any limit the watchdog looks less often, but always before the fastest machine could reach it.
_FASTEST_BYTES_PER_S, _LONGEST_GAP_S = 16 * GIB, 0.1
# Linux allows 32,768 of both together by default, for all users.
MOST_PROCESSES = 2000
MOST_THREADS = 10_000
_SHARED_MEMORY_JUMP_BYTES = 16 * MIB
# The rest is for the overshoot between two looks of the watchdog, and for everything else that runs.
SAFE_SHARE = 0.7


def headroom(membership: Path = Path("/proc/self/cgroup"), mount: Path = cgroups.MOUNT) -> tuple[int, str]:
    """Bytes free under the tightest limit, and whose limit that is."""
    limits = [(free, "container") for free in cgroups.free_bytes(membership, mount)]
    return min([(psutil.virtual_memory().available, "machine"), *limits])


def default_max_memory_bytes() -> int:
    return int(headroom()[0] * SAFE_SHARE)


def descriptor_limit(pid: int = 0) -> int:
    with suppress(OSError):  # it has ended
        return resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class OverLimit(LeakbenchError):
    pass


class Watchdog:
    """Looks at the tree's memory between samples, cheaply enough to do so all the time."""

    def __init__(
        self, tree: Tree, shared: SharedMemory, limit_bytes: int, advice: Advice = COMMAND_LINE
    ) -> None:
        self.peak_bytes = 0
        self.held_bytes = 0  # as `top` adds it up: pages shared by a fork count in each process
        self._tree = tree
        self._shared = shared
        self._limit_bytes = limit_bytes
        self._advice = advice
        self._highest_rss = 0
        self._follows_the_peak = True
        self._shared_bytes = 0
        self._machine_shared_bytes = psutil.virtual_memory().shared

    def poll(self) -> None:
        """Raises OverLimit. File pages do not count towards the limit: the kernel can drop them."""
        statuses = {pid: procfs.status(pid) for pid in self._tree.pids()}
        tasks = sum(status.get("threads", 1) for status in statuses.values())
        if len(statuses) > MOST_PROCESSES or tasks > MOST_THREADS:
            raise OverLimit(
                f"The run was stopped at {len(statuses):,} processes with {tasks:,} threads, before the "
                "machine ran out of them. Make each step smaller, so that a verdict can come sooner."
            )
        self._follow_shared_memory()
        self.held_bytes = self._shared_bytes + sum(map(_anonymous, statuses.values()))
        rss = sum(status.get("rss", 0) for status in statuses.values())
        is_a_peak = self._follows_the_peak and rss > 1.05 * self._highest_rss
        if is_a_peak or self.held_bytes > self._limit_bytes:
            readings = [status | procfs.rollup(pid) for pid, status in statuses.items()]
            if self._follows_the_peak:
                self._highest_rss = max(rss, self._highest_rss)
                self.peak_bytes = max(self.peak_bytes, size_of_tree(readings))
            self._enforce_limit(readings)

    def gap_s(self, mark_bytes: float) -> float:
        """How long the next look can wait, if the caller wants to know when `mark_bytes` are held."""
        room_bytes = min(mark_bytes, self._limit_bytes) - self.held_bytes
        return min(max(POLL_S, room_bytes / _FASTEST_BYTES_PER_S), _LONGEST_GAP_S)

    @contextmanager
    def apart_from_the_peak(self) -> Iterator[None]:
        """For memory that leakbench itself takes in the tree. The hard stop still counts it."""
        self._follows_the_peak = False
        yield
        self._follows_the_peak = True

    def _enforce_limit(self, readings: list[dict[str, int]]) -> None:
        held = self._shared_bytes + sum(r.get("pss_anonymous", _anonymous(r)) for r in readings)
        if held > self._limit_bytes:
            raise OverLimit(
                f"The run was stopped at {format_bytes(held)}, over the limit of "
                f"{format_bytes(self._limit_bytes)}. {self._advice.more_memory}"
            )

    def _follow_shared_memory(self) -> None:
        """Finding the tree's share is slow, so it waits until the machine's total moves."""
        machine = psutil.virtual_memory().shared
        if abs(machine - self._machine_shared_bytes) > _SHARED_MEMORY_JUMP_BYTES:
            self._machine_shared_bytes = machine
            # Segments count by size, but one that is reserved and never touched uses nothing.
            self._shared_bytes = min(machine, self._shared.read(self._tree.pids(), self._tree.main).total())


def _anonymous(status: dict[str, int]) -> int:
    return status.get("rss_anonymous", status.get("rss", 0))
