"""Takes a census or an inventory in some processes of a watched job, where and while that cannot endanger the job."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from leakbench.measure import copies, procfs
from leakbench.measure.census.inventory import Inventory, TakeInventory, read_inventory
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


class _Choice(Struct):
    """The processes that can be copied together."""

    pids: dict[str, int] = {}
    copied_bytes: int = 0
    left_bytes: int = 0  # of the free memory
    refusals: dict[str, str] = {}  # by process: why it cannot be copied even alone

    def guard(self, agents: JobAgents) -> _Guard:
        return _Guard(agents, list(self.pids.values()), copies.margin_bytes(self.copied_bytes) // 2)

    @property
    def allowance_bytes(self) -> int:
        return self.left_bytes // 2 // len(self.pids)


def _choose(sizes: Mapping[str, int], agents: JobAgents) -> _Choice:
    """`sizes` are what each copy may come to own. The first come first, and the rest as far as they fit."""
    choice = _Choice()
    for name, size_bytes in sizes.items():
        if (pid := agents.tree.pid_of(name)) is None:
            continue
        free_bytes, together_bytes = copies.spare_bytes(pid), choice.copied_bytes + size_bytes
        if reason := copies.reason_not_to_copy(pid, size_bytes, free_bytes):
            choice.refusals[name] = reason
        elif not choice.pids or copies.reason_not_to_copy(pid, together_bytes, free_bytes) is None:
            choice.pids[name] = pid
            choice.copied_bytes, choice.left_bytes = together_bytes, free_bytes - together_bytes
    return choice


def _anonymous_bytes(names: Sequence[str], series: Series) -> dict[str, int]:
    return {name: series.samples[-1].seen[name].get("rss_anonymous", 0) for name in names}


def take_inventories(
    names: Sequence[str], series: Series, agents: JobAgents, folder: Path, after_error: bool = False
) -> dict[str, Inventory | str]:
    """A text says why a process has none. If not even one copy fits, the first process is held for its own."""
    choice = _choose(_anonymous_bytes(names, series), agents)
    if holds_job := not choice.pids:
        choice = _choose({names[0]: copies.bytes_while_held(series.samples[-1].seen[names[0]])}, agents)
    if not choice.pids:
        return dict(choice.refusals)
    request = TakeInventory(
        folder=str(folder),
        allowance_bytes=choice.allowance_bytes,
        holds_job=holds_job,
        after_error=after_error,
    )
    guard = choice.guard(agents)
    own_pids = agents.ask_these(choice.pids, request, PATIENCE_S, guard)
    found = {name: read_inventory(folder, own_pid) for name, own_pid in own_pids.items()}
    if guard.has_intervened:
        found = {name: inventory for name, inventory in found.items() if not isinstance(inventory, str)}
    if guard.ran_short:
        return dict.fromkeys(choice.pids, _RAN_SHORT) | found
    return found


def count(
    names: Sequence[str], full: bool, series: Series, agents: JobAgents, ledger: Ledger
) -> dict[str, Reply]:
    """Returns the processes that have a reply for the ledger. Those that do not fit wait for the next time."""
    choice = _choose(_anonymous_bytes(names, series), agents)
    series.uncounted |= choice.refusals
    if not (chosen := choice.pids):
        return {}
    guard = choice.guard(agents)
    started, cpu_before_s = time.monotonic(), {name: procfs.children_cpu_s(chosen[name]) for name in chosen}
    request = TakeCensus(folder=str(ledger.folder), full=full, allowance_bytes=choice.allowance_bytes)
    own_pids = agents.ask_these(chosen, request, PATIENCE_S, guard)
    if guard.ran_short:
        series.uncounted |= dict.fromkeys(chosen, _RAN_SHORT)
    replies = {}
    for name, own_pid in own_pids.items():
        if (guard.has_intervened or procfs.is_dying(chosen[name])) and not ledger.has_reply(own_pid):
            continue
        # The copy is a child of the process. If others ended meanwhile, the clock is the better bound.
        cpu_s = max(_TICK_S, procfs.children_cpu_s(chosen[name]) - cpu_before_s[name])
        replies[name] = Reply(own_pid, min(cpu_s, time.monotonic() - started))
    return replies
