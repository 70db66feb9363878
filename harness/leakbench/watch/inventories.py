"""Has the job's memory inventoried as it climbs, so that what held its peak is known after it was freed."""

from functools import partial
from pathlib import Path

from msgspec import structs

from leakbench.attribution.records import record_with_code
from leakbench.measure import procfs
from leakbench.measure.census.inventory import Inventory, TakeInventory, read_inventory
from leakbench.measure.copies import bytes_while_held, spare_bytes
from leakbench.measure.limits import POLL_S
from leakbench.measure.protocol import Request
from leakbench.model.attribution import Frames
from leakbench.model.peak import Holding, Peak
from leakbench.model.series import Series
from leakbench.watch.agents import JobAgents
from leakbench.watch.climbs import LEAST_RISE_BYTES, Climbs
from leakbench.watch.copying import RAN_SHORT, Copier, Copy
from leakbench.watch.tracing import Tracing

_MOST_AT_ONCE = 4
_MOST_HOLDERS = 12
_MOST_LATE = 4  # after this many, the peak is taken to be in memory that no inventory can weigh
_SPARE_TIME_SHARE, _SPARE_TIME_S = 0.005, 5  # for inventories that only refine an earlier one
_SHORT_SHARE = 0.5  # memory is short if less than this share of the job's own is free
_CHANGED_SHARE = 0.1  # a process keeps its last inventory until its size has changed by this share


class _AskError(Request[str], frozen=True):
    """The reply is the type of the error."""

    handler = "memory_error"


class _DismissError(Request[None], frozen=True):
    """Lets a process that waits at its exit go."""

    handler = "dismiss_error"


def _request(folder: Path, after_error: bool, holds_job: bool, allowance_bytes: int) -> TakeInventory:
    return TakeInventory(
        folder=str(folder), allowance_bytes=allowance_bytes, holds_job=holds_job, after_error=after_error
    )


class Inventories:
    def __init__(
        self,
        series: Series,
        agents: JobAgents,
        folder: Path,
        climbs: Climbs,
        copier: Copier,
        tracing: Tracing,
    ) -> None:
        self.taken = 0
        self._series = series
        self._agents = agents
        self._folder = folder / "inventories"
        self._folder.mkdir()
        self._copier = copier
        self._climbs = climbs
        self._tracing = tracing
        self._spent_s = 0.0
        self._attempts = self._late = 0
        self._under_way: list[Copy] = []
        self._began_s = 0.0
        self._sizes: dict[str, int] = {}  # by process, at that time
        self._latest: dict[str, tuple[int, tuple[Holding, ...]]] = {}  # by process, with its size then
        self._first_sizes: dict[tuple[str, str, str], int] = {}  # by process, path and function
        self._holders: tuple[Holding, ...] = ()
        self._stack: Frames = ()
        self._counted_at_s: float | None = None
        self._uncounted = ""
        self._error: tuple[str, str] | None = None  # the process, and the type of its error

    def after_a_sample(self, is_explained: bool) -> None:
        """`is_explained` says that the job has a leak whose holder is known."""
        sample, climbs = self._series.samples[-1], self._climbs
        if failed := [name for name, reading in sample.seen.items() if reading.get("out_of_memory")]:
            self._examine(failed)
            return
        self.enter_those_done()
        if self._under_way:
            return
        # In a job that has run for hours, what is large now is the first thing to know.
        is_first_look = self._series.attached and not self._attempts and bool(climbs.sizes)
        is_short = spare_bytes(self._agents.tree.main) < _SHORT_SHARE * climbs.total_bytes
        can_spare_time = self._spent_s < _SPARE_TIME_S + _SPARE_TIME_SHARE * sample.time_s
        if self._tracing.is_tracing_a_leak and not (is_short or climbs.steepest()):
            return
        if is_first_look or climbs.needs_an_inventory(is_explained, is_short, can_spare_time):
            self._begin(self._changed() or [max(climbs.sizes, key=climbs.sizes.__getitem__)])

    def added_to(self, peak: Peak) -> Peak:
        peak = structs.replace(
            peak,
            holders=self._holders,
            stack=self._stack,
            counted_at_s=self._counted_at_s,
            uncounted=self._uncounted,
        )
        if self._error and not peak.out_of_memory:
            return structs.replace(peak, failed_process=self._error[0], out_of_memory=self._error[1])
        return peak

    def _changed(self) -> list[str]:
        """The processes whose last inventory no longer holds, the most changed first."""
        changes = {}
        for name, size_bytes in self._climbs.sizes.items():
            change = abs(size_bytes - self._latest.get(name, (0, ()))[0])
            if change >= max(LEAST_RISE_BYTES / 2, _CHANGED_SHARE * size_bytes):
                changes[name] = change
        return sorted(changes, key=lambda name: -changes[name])[:_MOST_AT_ONCE]

    def _examine(self, failed: list[str]) -> None:
        """Only the first error counts, since the others follow from it."""
        errors = self._agents.attempt(failed, _AskError())[0]
        if errors and not self._error:
            self._copier.call_off()
            self._await_copies(after_error=False)
            self._begin(failed[:1], after_error=True)
            self._await_copies(after_error=True)
            self._error = failed[0], errors.get(failed[0]) or "MemoryError"
        self._agents.attempt(failed, _DismissError())

    def _await_copies(self, after_error: bool) -> None:
        while any(copy.is_running() for copy in self._under_way):
            self._agents.job.wait(POLL_S)
            self._copier.guard()
        self.enter_those_done(after_error)

    def _begin(self, names: list[str], after_error: bool = False) -> None:
        """If not even one copy fits beside the job, the first process stands still for its own."""
        if self._error or self._agents.job.is_ending:
            return
        self._tracing.end()  # a copy of a process that is being traced would write into its capture
        sample = self._series.samples[-1]
        request = partial(_request, self._folder, after_error)
        sizes = {name: sample.seen[name].get("rss_anonymous", 0) for name in names if name in sample.seen}
        started, refusals = self._copier.start(sizes, partial(request, False))
        if refusals and not started:
            first = next(iter(refusals))
            sizes = {first: bytes_while_held(sample.seen[first])}
            started, refusals = self._copier.start(sizes, partial(request, True))
        if started or refusals:
            self._climbs.note_inventory()
            self._attempts += 1
            self._uncounted = next(iter(refusals.values()), "")
        self._under_way, self._began_s, self._sizes = started, sample.time_s, dict(self._climbs.sizes)

    def enter_those_done(self, after_error: bool = False) -> None:
        """Those that began together are entered together."""
        if not self._under_way or any(copy.is_running() for copy in self._under_way):
            return
        taken = {}
        for copy in self._under_way:
            self._spent_s += copy.cost_s
            inventory = read_inventory(self._folder, copy.own_pid)
            if isinstance(inventory, Inventory):
                taken[copy.name] = inventory
            elif not (copy.was_called_off or procfs.is_dying(copy.job_pid)):
                self._uncounted = RAN_SHORT if copy.ran_short else inventory
        self._under_way = []
        if not taken:
            return
        self.taken += 1
        if not after_error and self._came_too_late(taken):
            self._climbs.forget_inventory()
            if self._holders:
                return
        self._latest = {name: latest for name, latest in self._latest.items() if self._still_holds(name)}
        for name, inventory in taken.items():
            holders = tuple(self._with_growth(name, holder) for holder in inventory.holders)
            self._latest[name] = self._sizes.get(name, 0), self._own_holders(name, holders)
        holders = tuple(holder for _, own in self._latest.values() for holder in own)
        self._holders = tuple(sorted(holders, key=lambda holder: -holder.size_bytes)[:_MOST_HOLDERS])
        self._counted_at_s = self._began_s
        first = next(iter(taken.values()))
        record = record_with_code([first.stack], first.search_path, first.cells)
        self._stack = record.python_frames(first.stack)

    def _with_growth(self, name: str, holder: Holding) -> Holding:
        first_bytes = self._first_sizes.setdefault((name, holder.path, holder.function), holder.size_bytes)
        return structs.replace(holder, process=name, grown_bytes=holder.size_bytes - first_bytes)

    def _came_too_late(self, taken: dict[str, Inventory]) -> bool:
        """Whether the peak seems to have been freed between its sample and the copy."""
        then_bytes = sum(self._sizes.get(name, 0) for name in taken)
        now_bytes = sum(self._climbs.sizes.get(name, 0) for name in taken)
        weighed_bytes = sum(inventory.weighed_bytes for inventory in taken.values())
        has_fallen = now_bytes < then_bytes - LEAST_RISE_BYTES
        if has_fallen and weighed_bytes < (then_bytes - now_bytes) / 2 and self._late < _MOST_LATE:
            self._late += 1
            return True
        return False

    def _still_holds(self, name: str) -> bool:
        """An inventory of a process that has shrunk since would name what has been freed."""
        return self._sizes.get(name, -1) >= (1 - _CHANGED_SHARE) * self._latest[name][0]

    def _own_holders(self, name: str, holders: tuple[Holding, ...]) -> tuple[Holding, ...]:
        """A fork also has all that it inherited, which takes no memory of its own."""
        is_fork = any(process.name == name and process.forked for process in self._series.processes)
        own_bytes = (1 + _CHANGED_SHARE) * self._sizes.get(name, 0) + LEAST_RISE_BYTES
        return tuple(holder for holder in holders if not is_fork or holder.size_bytes <= own_bytes)
