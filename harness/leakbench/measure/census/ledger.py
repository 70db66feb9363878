"""The request for a census, and the record of its replies."""

import marshal
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from leakbench.measure.protocol import Request
from leakbench.model.series import CensusGap, Container, Count, Cycle, Series

PATIENCE_S = 25
_MOST_FAILURES = 2  # in a row, after which a process is left alone, since each may have taken all of its time


class TakeCensus(Request[int], frozen=True, kw_only=True):
    """The reply is the process's pid in its own namespace, which names the file that has the counts."""

    handler = "census"
    folder: str
    full: bool  # look for containers that have changed, and do not only count those that are known
    but: Sequence[int] = ()  # the pids that skip it
    briefly: Sequence[int] = ()  # the pids for which it is never full
    allowance_bytes: int | None = None  # the most that the process's copy may allocate
    with_cycles: bool = True


class Ledger:
    """Reads the reply of each census, and adds its counts to the series."""

    def __init__(self, series: Series, folder: Path) -> None:
        self.folder = folder
        self.last_full: dict[str, float] = {}  # by process: when its last full census succeeded
        self._failures: Counter[str] = Counter()  # of full censuses, in a row
        self._series = series
        self._known: dict[tuple[str, str], Container] = {}
        self._last_gaps: dict[str, set[CensusGap]] = {}  # by process: those of its last full census

    def has_reply(self, own_pid: int) -> bool:
        return self._reply_file(own_pid).exists()

    def has_given_up_on(self, process: str) -> bool:
        return self._failures[process] >= _MOST_FAILURES

    def read(self, process: str, own_pid: int, full: bool, step: float) -> None:
        """In a watched job, `step` is the time."""
        reply, earlier_step = self._take_reply(own_pid), self.last_full.get(process, 0)
        if isinstance(reply, str):
            if full:
                self._series.uncounted[process] = reply[:200]
                self._failures[process] += 1
            return
        if full:
            self.last_full[process], self._failures[process] = step, 0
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
        containers = self._series.containers
        containers[:] = [container for container in containers if container.has_changed]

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
