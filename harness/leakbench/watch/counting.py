"""Has the containers of a watched job's processes counted, and enters each count when it is done."""

from collections.abc import Sequence
from typing import NamedTuple

from leakbench.measure import procfs
from leakbench.measure.census.ledger import Ledger, TakeCensus
from leakbench.measure.census.schedule import JobSchedule
from leakbench.model.series import Series
from leakbench.watch.copying import RAN_SHORT, Copier, Copy


class _Count(NamedTuple):
    copy: Copy
    full: bool
    time_s: float  # when the copy was made


class Counting:
    def __init__(self, series: Series, copier: Copier, ledger: Ledger, schedule: JobSchedule) -> None:
        self.done = 0
        self.under_way: dict[str, _Count] = {}  # by process
        self._series = series
        self._copier = copier
        self._ledger = ledger
        self._schedule = schedule

    def begin(self, names: Sequence[str], full: bool) -> None:
        """The first of `names` come first. Those that do not fit beside them are left for the next time."""
        sample = self._series.samples[-1]

        def request_with(allowance_bytes: int) -> TakeCensus:
            return TakeCensus(folder=str(self._ledger.folder), full=full, allowance_bytes=allowance_bytes)

        sizes = {name: sample.seen[name].get("rss_anonymous", 0) for name in names}
        copies, refusals = self._copier.start(sizes, request_with)
        self._series.uncounted |= refusals
        for copy in copies:
            self.under_way[copy.name] = _Count(copy, full, sample.time_s)
            self._schedule.note_start(copy.name)

    def enter_those_done(self) -> list[str]:
        """Returns the processes that have just had a full count."""
        counted_fully = []
        for name, (copy, full, time_s) in list(self.under_way.items()):
            if copy.is_running():
                continue
            del self.under_way[name]
            if self._ledger.has_reply(copy.own_pid):
                self._enter(copy, full, time_s)
            elif copy.ran_short:
                self._series.uncounted[name] = RAN_SHORT
            elif not (copy.was_called_off or procfs.is_dying(copy.job_pid)):
                self._enter(copy, full, time_s)  # as a failure, unless there was nothing to count
            if full and name not in self._series.uncounted:
                counted_fully.append(name)
        return counted_fully

    def _enter(self, copy: Copy, full: bool, time_s: float) -> None:
        series, name = self._series, copy.name
        was_counted_before = name in self._ledger.last_full  # it takes two counts to see a change
        self._ledger.read(name, copy.own_pid, full, time_s)
        self.done += 1
        failed = full and name in series.uncounted
        self._schedule.note_count(name, full, copy.cost_s, succeeded=not failed)
        if full and not failed and was_counted_before and name not in series.counted:
            series.counted.append(name)
