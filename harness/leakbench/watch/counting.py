"""Takes a census in some processes of a watched job, where and while that cannot endanger the job."""

import time
from collections.abc import Sequence

from msgspec import Struct

from leakbench.measure import copies, procfs
from leakbench.measure.census.ledger import PATIENCE_S, Ledger, TakeCensus
from leakbench.model.series import Series
from leakbench.watch.agents import JobAgents

_RAN_SHORT = (
    "memory ran short while they were being counted, so the count was stopped. To find the holder, give the "
    "job more memory or a smaller input"
)
_TICK_S = 0.01  # the kernel gives the CPU time of children in these


class Reply(Struct, frozen=True):
    own_pid: int  # in the process's own namespace
    cost_s: float  # how long the count would have taken on an idle machine


class _Guard:
    """Is called again and again during a census. It ends the copies if memory runs short or the job ends."""

    def __init__(self, agents: JobAgents, pids: Sequence[int], reserve_bytes: int) -> None:
        self.ran_short = False
        self._agents = agents
        self._pids = pids
        self._reserve_bytes = reserve_bytes

    @property
    def has_intervened(self) -> bool:
        return self.ran_short or self._agents.job.is_ending

    def __call__(self) -> None:
        if min(map(copies.spare_bytes, self._pids)) < self._reserve_bytes:
            self.ran_short = True
        if self.has_intervened:
            copies.end_copies(self._agents.tree)


def count(
    names: Sequence[str], full: bool, series: Series, agents: JobAgents, ledger: Ledger
) -> dict[str, Reply]:
    """Returns the processes that have a reply for the ledger.

    The first of `names` come first. Those that do not fit beside them are left for the next time.
    """
    chosen: dict[str, int] = {}
    copied_bytes = left_bytes = 0
    for name in names:
        if (pid := agents.tree.pid_of(name)) is None:
            continue
        size_bytes = series.samples[-1].seen[name].get("rss_anonymous", 0)
        free_bytes, together_bytes = copies.spare_bytes(pid), copied_bytes + size_bytes
        if reason := copies.reason_not_to_copy(pid, size_bytes, free_bytes):
            series.uncounted[name] = reason
        elif not chosen or copies.reason_not_to_copy(pid, together_bytes, free_bytes) is None:
            chosen[name], copied_bytes, left_bytes = pid, together_bytes, free_bytes - together_bytes
    if not chosen:
        return {}
    guard = _Guard(agents, list(chosen.values()), reserve_bytes=copies.margin_bytes(copied_bytes) // 2)
    started, cpu_before_s = time.monotonic(), {name: procfs.children_cpu_s(chosen[name]) for name in chosen}
    allowance_bytes = left_bytes // 2 // len(chosen)
    request = TakeCensus(folder=str(ledger.folder), full=full, allowance_bytes=allowance_bytes)
    own_pids = agents.ask_these(chosen, request, PATIENCE_S, guard)
    if guard.ran_short:
        series.uncounted |= dict.fromkeys(chosen, _RAN_SHORT)
    replies = {}
    for name, own_pid in own_pids.items():
        if guard.has_intervened and not ledger.has_reply(own_pid):
            continue
        # The copy is a child of the process. If others ended meanwhile, the clock is the better bound.
        cpu_s = max(_TICK_S, procfs.children_cpu_s(chosen[name]) - cpu_before_s[name])
        replies[name] = Reply(own_pid, min(cpu_s, time.monotonic() - started))
    return replies
