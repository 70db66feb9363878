"""Has processes of a watched job make copies of themselves, where and while that cannot endanger the job.

A copy counts while the job and the sampling go on. On a busy machine that can take many seconds.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from leakbench.measure import copies, procfs
from leakbench.measure.census.ledger import PATIENCE_S
from leakbench.measure.protocol import Request
from leakbench.units import GIB
from leakbench.watch.agents import JobAgents

RAN_SHORT = (
    "memory ran short while they were being counted, so the count was stopped. To find the holder, give the "
    "job more memory or a smaller input"
)
_STUCK_S = 2  # a copy that sleeps for this long waits for a lock which another thread held when it was made
_FASTEST_BYTES_PER_S = 20 * GIB  # at which many cores can take memory
_LONGEST_UNCHECKED_S = 0.25
_TICK_S = 0.01  # the kernel gives CPU time in these


class Copy:
    def __init__(self, name: str, job_pid: int, size_bytes: int) -> None:
        self.name = name  # of the process that it is a copy of
        self.job_pid = job_pid
        self.size_bytes = size_bytes  # what it may come to own
        self.own_pid = 0  # of that process, in its own namespace. It names the file with the reply
        self.cost_s = _TICK_S  # how long it would have taken on an idle machine
        self.ran_short = False
        self.was_called_off = False  # the job or the watching ended first
        self.process: psutil.Process | None = None  # None if there was nothing to count
        self._last_awake = time.monotonic()

    def is_running(self) -> bool:
        if self.process is None:
            return False
        with suppress(psutil.Error):
            if self.process.is_running():
                self.cost_s = max(self.cost_s, sum(self.process.cpu_times()[:2]))
                return self.process.status() != psutil.STATUS_ZOMBIE
        return False

    def is_overdue(self) -> bool:
        """The time that it has waited for a core does not count, so a busy machine fails no count."""
        assert self.process
        if procfs.is_busy(self.process.pid):
            self._last_awake = time.monotonic()
        return self.cost_s > PATIENCE_S or time.monotonic() - self._last_awake > _STUCK_S

    def end(self) -> None:
        if self.process:
            with suppress(psutil.Error):
                self.process.kill()


class Copier:
    def __init__(self, agents: JobAgents) -> None:
        self._agents = agents
        self._running: list[Copy] = []
        self._safe_until = 0.0

    @property
    def running(self) -> int:
        return len(self._running)

    def start(
        self, sizes: Mapping[str, int], request_with: Callable[[int], Request[int]]
    ) -> tuple[list[Copy], dict[str, str]]:
        """Returns the copies, and why there can be none of some processes. Others may just have to wait.

        `sizes` are what each copy may come to own, in order of precedence. `request_with` is given the most
        that each may allocate.
        """
        chosen: dict[str, Copy] = {}
        refusals = {}
        left_bytes = 0
        for pid, name in self._agents.pids_of(sizes).items():
            free_bytes = copies.spare_bytes(pid)
            together_bytes = sizes[name] + sum(copy.size_bytes for copy in (*self._running, *chosen.values()))
            if reason := copies.reason_not_to_copy(pid, sizes[name], free_bytes):
                refusals[name] = reason
            elif together_bytes == sizes[name] or not copies.reason_not_to_copy(
                pid, together_bytes, free_bytes
            ):
                chosen[name], left_bytes = Copy(name, pid, sizes[name]), free_bytes - together_bytes
        if not chosen:
            return [], refusals
        request = request_with(left_bytes // 2 // len(chosen))
        self._running += chosen.values()
        self._safe_until = 0
        own_pids = self._agents.ask_these(chosen, request, PATIENCE_S, lambda: self._adopt(chosen))
        self._adopt(chosen)
        for name, own_pid in own_pids.items():
            chosen[name].own_pid = own_pid
        for name in chosen.keys() - own_pids.keys():
            chosen[name].end()
        self._running = [copy for copy in self._running if copy.process]
        return [chosen[name] for name in own_pids], refusals

    def _adopt(self, chosen: Mapping[str, Copy]) -> None:
        """Finds the new copies among the job's processes, and takes them out of those."""
        by_parent = {copy.job_pid: copy for copy in chosen.values()}
        for process in copies.copies_in(self._agents.tree):
            self._agents.tree.disown(process.pid)
            with suppress(psutil.Error):
                if copy := by_parent.get(process.ppid()):
                    copy.process = process
        self._end_what_endangers_the_job()

    def guard(self) -> None:
        """Call it every few milliseconds while copies run."""
        self._running = [copy for copy in self._running if copy.is_running()]
        self._end_what_endangers_the_job()

    def _end_what_endangers_the_job(self) -> None:
        running = [copy for copy in self._running if copy.is_running()]
        if not running:
            return
        is_short = self._is_short_of_memory(running)
        for copy in running:
            copy.ran_short |= is_short
            copy.was_called_off |= self._agents.job.is_ending
            if copy.ran_short or copy.was_called_off or copy.is_overdue():
                copy.end()

    def _is_short_of_memory(self, running: list[Copy]) -> bool:
        """Reading the limits takes milliseconds, so it is not repeated before the room could have gone."""
        if time.monotonic() < self._safe_until:
            return False
        reserve_bytes = copies.margin_bytes(sum(copy.size_bytes for copy in running)) // 2
        room_bytes = min(copies.spare_bytes(copy.job_pid) for copy in running) - reserve_bytes
        self._safe_until = time.monotonic() + min(room_bytes / _FASTEST_BYTES_PER_S, _LONGEST_UNCHECKED_S)
        return room_bytes < 0

    def call_off(self) -> None:
        for copy in self._running:
            copy.was_called_off = True
            copy.end()
