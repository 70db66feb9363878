"""Counts the containers of a workload while it is paused between two steps."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from leakbench.measure import copies, procfs
from leakbench.measure.census.ledger import PATIENCE_S, Ledger, TakeCensus
from leakbench.measure.census.schedule import Extent, StepSchedule
from leakbench.measure.census.thrift import Thrift
from leakbench.measure.protocol import Request
from leakbench.measure.session import Session
from leakbench.model.series import Series
from leakbench.units import KIB

# Cycles are looked for once a collection has freed this much. Less is no cause of growth that is reported.
_NOTABLE_GARBAGE_BYTES = 64 * KIB
# The first look is usually enough. The others are for garbage that only some steps leave.
_LOOKS_AT_GARBAGE, _LOOKS_WHILE_IN_VAIN = 2, 8

LevelProcesses = Callable[[Series], set[str]]  # those in which nothing has grown that a container could hold


class _FindCycles(Request[int], frozen=True):
    """It replies as a census does."""

    handler = "cycles"
    folder: str
    only: Sequence[int]


class Census:
    def __init__(
        self, session: Session, series: Series, level_processes: LevelProcesses, is_short: bool
    ) -> None:
        """`is_short` says that the steps may take less time than the usual counts would."""
        self.ledger = Ledger(series, session.contained.scratch / "census")
        self.ledger.folder.mkdir()
        self._session = session
        self._series = series
        self._level_processes = level_processes
        self._schedule = StepSchedule()
        self._thrift = Thrift(series) if is_short else None
        self._counted: set[str] = set()  # the processes that have had a full count
        self._looks: Counter[str] = Counter()  # by process: how often its garbage has been looked at

    def look_at_garbage(self) -> None:
        """Finds the cycles of each process that is known to leave garbage. Call it before a collection."""
        tree = self._session.tree
        pids = {
            procfs.own_pid(pid): name
            for pid in tree.pids()
            if self._needs_a_look(name := tree.process(pid).name) and not copies.has_rdma_memory(pid)
        }
        if not pids:
            return
        with self._session.watchdog.apart_from_the_peak():
            replies = self._session.ask(_FindCycles(str(self.ledger.folder), only=list(pids)), PATIENCE_S)
        for own_pid in pids.keys() & replies.values():
            self._looks[pids[own_pid]] += 1
            self.ledger.read_cycles(pids[own_pid], own_pid)

    def _needs_a_look(self, process: str) -> bool:
        if process in self._series.uncounted:
            return False
        readings = [sample.live.get(process, {}) for sample in self._series.samples if sample.live]
        # The first collection also frees what the imports have left, so it may cause one look in vain.
        freed = [reading.get("garbage", 0) for reading in readings]
        if sum(size >= _NOTABLE_GARBAGE_BYTES for size in freed) <= self._looks[process]:
            return False
        most_looks = _LOOKS_AT_GARBAGE if process in self._series.cycles else _LOOKS_WHILE_IN_VAIN
        return self._looks[process] < most_looks

    def take(self, last: bool) -> None:
        series, tree, started = self._series, self._session.tree, time.monotonic()
        extent = self._schedule.due(series, last)
        names = {pid: tree.process(pid).name for pid in tree.pids()}
        in_full = self._due_in_full(set(names.values()), extent, last)
        if extent is None and not in_full:
            return
        with_rdma = [pid for pid in names if copies.has_rdma_memory(pid)]
        given_up = [pid for pid, name in names.items() if self.ledger.has_given_up_on(name)]
        request = TakeCensus(
            folder=str(self.ledger.folder),
            full=bool(in_full),
            with_cycles=False,  # a collection has just freed them, or `look_at_garbage` will find them
            but=[procfs.own_pid(pid) for pid in (*given_up, *with_rdma)],
            briefly=[procfs.own_pid(pid) for pid, name in names.items() if in_full and name not in in_full],
        )
        with self._session.watchdog.apart_from_the_peak():
            replies = self._session.ask(request, PATIENCE_S)
        for pid, own_pid in replies.items():
            process = tree.process(pid).name
            if pid in with_rdma:
                series.uncounted[process] = copies.RDMA
            else:
                self.ledger.read(process, own_pid, process in in_full, series.steps)
        self._counted |= in_full
        if self._thrift:
            self._thrift.note_full_counts(in_full)
        if extent in (Extent.EVERYWHERE, Extent.WHERE_IT_GREW):
            self._schedule.note_full_count(series, cost_s=time.monotonic() - started)

    def _due_in_full(self, processes: set[str], extent: Extent | None, last: bool) -> set[str]:
        level_processes = cache(partial(self._level_processes, self._series))
        due: set[str] = set()
        if extent is Extent.EVERYWHERE:
            due = processes
        elif extent is Extent.WHERE_IT_GREW:
            due = processes - (level_processes() & self._counted)
        if self._thrift is None:
            return due
        return (due - self._thrift.large_processes()) | self._thrift.due(last, level_processes)
