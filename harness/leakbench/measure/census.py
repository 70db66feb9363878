"""Has every Python process count its containers, and keeps the counts in the series."""

import marshal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from leakbench.measure import copies, procfs
from leakbench.measure.protocol import Request
from leakbench.measure.session import Session
from leakbench.model.series import CensusGap, Container, Count, Cycle, Series
from leakbench.units import KIB

PATIENCE_S = 25
MOST_FAILURES = 2  # after which a process is left alone, since each may have taken all of its time
# Beyond those that a verdict needs, full censuses get this share of the time spent in steps.
_SPARE_SHARE = 0.1
# Cycles are looked for once a collection has freed this much. Less is no cause of growth that is reported.
_NOTABLE_GARBAGE_BYTES = 64 * KIB
# The first look is usually enough. The others are for garbage that only some steps leave.
_LOOKS_AT_GARBAGE, _LOOKS_WHILE_IN_VAIN = 2, 8

LevelProcesses = Callable[[Series], set[str]]  # those in which nothing has grown that a container could hold


class TakeCensus(Request[int], frozen=True, kw_only=True):
    """The reply is the process's pid in its own namespace, which names the file that has the counts."""

    handler = "census"
    folder: str
    full: bool  # look for containers that have changed, and do not only count those that are known
    but: Sequence[int] = ()  # the pids that skip it
    briefly: Sequence[int] = ()  # the pids for which it is never full
    allowance_bytes: int | None = None  # the most that the process's copy may allocate
    with_cycles: bool = True


class _FindCycles(Request[int], frozen=True):
    """It replies as a census does."""

    handler = "cycles"
    folder: str
    only: Sequence[int]


class Ledger:
    """Reads the reply of each census, and adds its counts to the series."""

    def __init__(self, series: Series, folder: Path) -> None:
        self.folder = folder
        self._series = series
        self._known: dict[tuple[str, str], Container] = {}
        self._last_gaps: dict[str, set[CensusGap]] = {}  # by process: those of its last full census

    def has_reply(self, own_pid: int) -> bool:
        return self._reply_file(own_pid).exists()

    def read(self, process: str, own_pid: int, full: bool, step: float, earlier_step: float) -> None:
        """`earlier_step` is that of the process's last full census."""
        reply = self._take_reply(own_pid)
        if isinstance(reply, str):
            if full:
                self._series.uncounted[process] = reply[:200]
            return
        if full:
            self._series.uncounted.pop(process, None)
            self._note_gaps(process, set(map(CensusGap, reply["gaps"])))
            self._note_cycles(process, reply["cycles"])
        for record in reply["containers"]:
            self._add(process, record, step, earlier_step)
        for key in reply["given_up"]:
            self._known.pop((process, key), None)
        self._series.containers[:] = self._known.values()

    def read_cycles(self, process: str, own_pid: int) -> None:
        reply = self._take_reply(own_pid)
        if not isinstance(reply, str):
            self._note_cycles(process, reply["cycles"])

    def drop_unchanged(self) -> None:
        """Drops containers whose length never changed. Most are only objects that each step makes anew."""
        containers = self._series.containers
        containers[:] = [
            container for container in containers if len({count.entries for count in container.counts}) > 1
        ]

    def _reply_file(self, own_pid: int) -> Path:
        return self.folder / f"{own_pid}.reply"

    def _take_reply(self, own_pid: int) -> dict[str, Any] | str:
        """A text says why the census failed."""
        file = self._reply_file(own_pid)
        if not file.exists():
            return "the count crashed, or took too long"
        reply: dict[str, Any] | str = marshal.loads(file.read_bytes())
        file.unlink()
        return reply

    def _note_gaps(self, process: str, gaps: set[CensusGap]) -> None:
        """Growth shows only between two censuses, so a gap in either of them hides it."""
        if both := gaps | self._last_gaps.get(process, set()):
            self._series.census_gaps[process] = sorted(both)
        else:
            self._series.census_gaps.pop(process, None)
        self._last_gaps[process] = gaps

    def _note_cycles(self, process: str, records: list[dict[str, Any]]) -> None:
        cycles, known = msgspec.convert(records, list[Cycle]), self._series.cycles.get(process)
        if cycles and (not known or cycles[0].garbage_bytes > known[0].garbage_bytes):
            self._series.cycles[process] = cycles

    def _add(self, process: str, record: dict[str, Any], step: float, earlier_step: float) -> None:
        key = process, record["key"]
        container = msgspec.convert(record | {"process": process, "counts": []}, Container)
        entries, members, own_bytes, longest = record["now"]
        if known := self._known.get(key):
            container.counts = [count for count in known.counts if count.step < step]
        elif record["earlier"] is not None and members == 1:
            share = record["earlier"] / max(1, entries or 0)
            container.counts.append(
                Count(earlier_step, record["earlier"], 1, round(own_bytes * share), record["earlier"])
            )
        container.counts.append(Count(step, entries, members, own_bytes, longest))
        self._known[key] = container


class Census:
    """Counts the containers of a workload while it is paused between two steps.

    A full census is the slowest part of a run, so each process gets only those that a verdict needs, and
    more where the steps take long enough to hide them.
    """

    def __init__(self, session: Session, series: Series, level_processes: LevelProcesses) -> None:
        self.ledger = Ledger(series, session.contained.scratch / "census")
        self.ledger.folder.mkdir()
        self._session = session
        self._series = series
        self._level_processes = level_processes
        self._spent_s = 0.0
        self._own_pids: dict[str, int] = {}  # by process: its pid inside its own pid namespace
        self._failures: Counter[int] = Counter()
        self._full_at: dict[str, int] = {}  # by process: the step of its last full census
        self._last_full: tuple[int, bool] | None = None  # its step, and whether that sample was live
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
        sample, started = self._series.samples[-1], time.monotonic()
        live = sample.live is not None
        step, was_live = self._last_full or (0, live)
        if step == sample.step:
            return
        for_all = not step or live != was_live or self._spent_s < _SPARE_SHARE * self._series.stepping_s
        full = for_all or last or (live and sample.step >= 2 * step)
        level = self._level_processes(self._series) & self._full_at.keys() if full and not for_all else set()
        tree = self._session.tree
        with_rdma = [pid for pid in tree.pids() if copies.has_rdma_memory(pid)]
        given_up = [pid for pid, count in self._failures.items() if count >= MOST_FAILURES]
        request = TakeCensus(
            folder=str(self.ledger.folder),
            full=full,
            with_cycles=False,  # a collection has just freed them, or `look_at_garbage` will find them
            but=[*given_up, *map(procfs.own_pid, with_rdma)],
            briefly=[self._own_pids[process] for process in level],
        )
        with self._session.watchdog.apart_from_the_peak():
            replies = self._session.ask(request, PATIENCE_S)
        for pid, own_pid in replies.items():
            process = tree.process(pid).name
            if pid in with_rdma:
                self._series.uncounted[process] = copies.RDMA
                continue
            was_full = full and process not in level
            self.ledger.read(process, own_pid, was_full, sample.step, self._full_at.get(process, step))
            if was_full:
                self._own_pids[process], self._full_at[process] = own_pid, sample.step
                self._failures[own_pid] += process in self._series.uncounted
        if full:
            self._last_full = sample.step, live
            self._spent_s += time.monotonic() - started
