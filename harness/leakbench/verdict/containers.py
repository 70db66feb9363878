"""What the counts of one container show: whether it grows, whether it has a limit, and what it holds."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import inf

from msgspec import structs

from leakbench.model.judgement import Rate
from leakbench.model.series import Container, Count, Series
from leakbench.verdict.growth import trend_of
from leakbench.verdict.signals import HEAP
from leakbench.verdict.thresholds import MATTERS_BYTES
from leakbench.verdict.timeline import Subject, Timeline
from leakbench.verdict.trend import Point, Shape, Trend, interpolate, theil_sen

# A container that also loses entries only drifts if it now gains them at under this share of its mean pace.
_DRIFT_SHARE = 0.3
# A container that gains an entry only now and then grows once it has gained this many.
_FEWEST_NEW_ENTRIES = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Counted:
    container: Container
    entries: list[Point]
    weighed_bytes: float  # of one entry, with its share of the container's own size
    inferred_bytes: float = 0  # what an entry is taken to own beyond that
    entries_per_step: float  # at the end of the run
    lost_per_step: float  # the entries that it loses, if it drains
    steady: bool  # it gains entries steadily
    rising: bool  # it is steady, and its growth in bytes is above the floor
    level: bool  # it has stopped gaining entries
    in_jumps: bool
    floor: float
    unseen: float  # growth per step that its own ups and downs would have hidden
    limit: int | None  # None if it declares none, or has passed it
    fits: bool = False  # it has a limit, and the memory for all of those entries is there

    @property
    def process(self) -> str:
        return self.container.process

    @property
    def entry_bytes(self) -> float:
        return self.weighed_bytes + self.inferred_bytes

    @property
    def bytes_per_step(self) -> float:
        return self.entries_per_step * self.entry_bytes

    @property
    def ceiling_bytes(self) -> float | None:
        return self.limit * self.entry_bytes if self.limit else None

    @property
    def gpu_share(self) -> float:
        return 1 if self.container.on_gpu else self.container.entry_gpu_bytes / max(1, self.entry_bytes)

    @property
    def harmless(self) -> bool:
        return self.fits or self.level

    @property
    def grows(self) -> bool:
        return not self.harmless and self.entries_per_step > 0

    @property
    def leaks(self) -> bool:
        return self.rising and not self.harmless

    @property
    def is_worth_naming(self) -> bool:
        """A harmless container is named if it is large, or would have passed for a leak without its limit."""
        return self.harmless and (self.rising or self.gained_bytes >= MATTERS_BYTES)

    @property
    def gained_bytes(self) -> float:
        return (max(count for _, count in self.entries) - self.entries[0][1]) * self.entry_bytes

    @property
    def was_emptied(self) -> bool:
        """Whether it ever fell to under half of its largest size so far."""
        counts = [count for _, count in self.entries]
        return any(count < top / 2 for count, top in zip(counts, accumulate(counts, max), strict=True))

    @property
    def is_filling(self) -> bool:
        return self.limit is not None and self.entries_per_step > 0 and self.entries[-1][1] < self.limit

    @property
    def is_opaque(self) -> bool:
        """It grows steadily by objects that own native memory, or it has become too long to count."""
        is_too_long = self.container.counts[-1].entries is None
        return is_too_long or ("native" in self.container.traits and self.steady)

    def error_bytes(self, on_gpu: bool) -> float:
        """The possible error in the size of an entry, either on the GPU or on the host."""
        container = self.container
        return container.entry_gpu_error_bytes if on_gpu else container.entry_error_bytes

    def entries_at(self, step: float) -> float:
        return self.entries[max(0, bisect_right(self.entries, (step, inf)) - 1)][1]

    def bytes_at(self, step: float, on_gpu: bool) -> float:
        """What it holds at that step, either on the GPU or on the host."""
        container = self.container
        if on_gpu:
            entry_bytes = container.entry_gpu_bytes
        else:
            entry_bytes = container.entry_bytes - container.entry_gpu_bytes + self.inferred_bytes
        is_there = on_gpu == container.on_gpu
        sizes = [
            (count.step, (count.own_bytes if is_there else 0) + (count.entries or 0) * entry_bytes)
            for count in container.counts
        ]
        return interpolate(sizes, step)


def fits_when_full(counted: Counted, series: Series) -> bool:
    """Whether its final size is under the nearest real limit: the machine's, the process's or the card's."""
    if not counted.limit:
        return False
    on_gpu = counted.limit * counted.container.entry_gpu_bytes
    on_host = counted.limit * counted.entry_bytes - on_gpu
    copies = sum(other.path == counted.container.path for other in series.containers)  # one in each worker
    # Each worker is assumed to have a card of its own.
    return fits_on_host(on_host, copies, series) and on_gpu <= (series.gpu_bytes or inf)


def fits_on_host(size_bytes: float, processes: int, series: Series) -> bool:
    """Whether each of that many processes can have that much more memory than it started with."""
    if series.process_memory_bytes is not None and size_bytes > series.process_memory_bytes:
        return False
    return series.memory_bytes is None or size_bytes * processes <= series.memory_bytes


def containers_of(subject: Subject, timeline: Timeline) -> list[Counted]:
    found = []
    for container in timeline.series.containers:
        if container.process != subject.name:
            continue
        if subject.life:  # counts from a job's start-up say nothing about its work
            counts = [count for count in container.counts if count.step >= subject.views[0][0]]
            container = structs.replace(container, counts=counts)
        if counted := _counted(container, subject, timeline):
            found.append(counted)
    return found


def _counted(container: Container, subject: Subject, timeline: Timeline) -> Counted | None:
    window = subject.window
    counts = [count for count in container.counts if count.entries is not None]
    present = [count for count in counts if count.members]
    if len(counts) < 2 or not present:
        return None
    # A path may lead to many containers. If their number changes, that growth belongs to whatever holds them,
    # so only the longest of them is judged here.
    members_vary = len({count.members for count in present if count.step >= window.since}) > 1
    members = 1 if members_vary else present[-1].members
    entries = [(count.step, count.longest if members_vary else _entries(count, members)) for count in counts]
    trend = trend_of(entries, window, 1, _FEWEST_NEW_ENTRIES)
    if trend and _only_drifts(entries, window.since, trend.rate.value):
        unseen = max(trend.floor, trend.rate.high)
        trend = structs.replace(trend, shape=Shape.LEVEL, rate=Rate(0, 0, unseen), floor=unseen)
    still_counted = counts[-1] is container.counts[-1]  # a chain can become too long for that
    latest = trend if still_counted else None
    steady = bool(latest and latest.shape is Shape.RISING)
    if members_vary and not steady:
        return None

    limit = container.limit * members if container.limit else None
    if limit and max(count for _, count in entries) > limit + members:  # one entry may await eviction
        limit = None
    fullest = max(present, key=lambda count: count.entries or 0)
    weighed_bytes = container.entry_bytes + fullest.own_bytes / max(1, fullest.entries or 0)
    pace, span = _pace(latest, entries), max(1, window.span)
    least = timeline.least_growth(HEAP, span)
    return Counted(
        container=container,
        entries=entries,
        weighed_bytes=weighed_bytes,
        entries_per_step=0 if limit and entries[-1][1] >= limit else pace,
        lost_per_step=-trend.rate.value if trend and trend.rate.high < 0 else 0,
        steady=steady,
        rising=steady and pace * span * weighed_bytes >= least,
        level=bool(latest and latest.shape is Shape.LEVEL),
        in_jumps=bool(trend and trend.in_jumps),
        floor=least / span,
        unseen=trend.floor * weighed_bytes if trend and limit is None and trend.rate.high > 0 else 0,
        limit=limit,
    )


def _entries(count: Count, members: int) -> float:
    return (count.entries or 0) / max(1, count.members) * members


def _pace(trend: Trend | None, entries: Sequence[Point]) -> float:
    if trend is None:
        return max(0, theil_sen(entries).value)
    if trend.shape is Shape.LEVEL and trend.rate.low <= 0:
        return 0
    return max(0, trend.rate.value)


def _only_drifts(entries: Sequence[Point], since: float, pace: float) -> bool:
    """Whether a slow rise is only drift: if entries expire, their number follows the machine's speed."""
    falls = any(after < before for (_, before), (step, after) in pairwise(entries) if step > since)
    (start, first), (end, last) = entries[0], entries[-1]
    return falls and 0 < pace < _DRIFT_SHARE * (last - first) / (end - start)
