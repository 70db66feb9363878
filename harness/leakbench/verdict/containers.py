"""Judges the containers that censuses followed: which grow, which have a limit, and what each holds."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import inf

from msgspec import Struct, structs

from leakbench.measure.series import Container, Series
from leakbench.verdict.model import Rate
from leakbench.verdict.signals import HEAP, Signal
from leakbench.verdict.thresholds import FEWEST_EVENTS, LEAST_SHARE, MOST
from leakbench.verdict.trend import Point, Shape, TrendTest, interpolate, theil_sen


class Yardstick(Struct, frozen=True, kw_only=True):
    """How the tracks and containers of one run are judged."""

    since: float  # where the judged window starts
    end: float
    trend_of: TrendTest
    least_growth: Callable[[Signal, float], float] = Signal.least_growth


class Growth(Struct, frozen=True, kw_only=True):
    """How one container changed."""

    container: Container
    entries: list[Point]
    entry_bytes: float  # includes one entry's share of the container's own size
    entries_per_step: float  # at the end of the run
    steady: bool  # it gains entries steadily
    rising: bool  # it is steady, and its growth in bytes is above the floor
    in_jumps: bool
    floor: float
    unseen: float  # growth per step that its own ups and downs would have hidden
    limit: int | None  # None if it declares none, or has passed it
    ceiling_bytes: float | None
    harmless: bool  # it has a limit that the machine can hold, or it does not rise

    @property
    def bytes_per_step(self) -> float:
        return self.entries_per_step * self.entry_bytes

    @property
    def gpu_share(self) -> float:
        return 1 if self.container.on_gpu else self.container.entry_gpu_bytes / max(1, self.entry_bytes)

    @property
    def leaks(self) -> bool:
        return self.rising and not self.harmless

    @property
    def gained_bytes(self) -> float:
        return (max(count for _, count in self.entries) - self.entries[0][1]) * self.entry_bytes

    @property
    def was_emptied(self) -> bool:
        """Whether it ever fell to under half of its largest size so far."""
        counts = [count for _, count in self.entries]
        return any(count < MOST * top for count, top in zip(counts, accumulate(counts, max), strict=True))

    @property
    def is_filling(self) -> bool:
        return self.limit is not None and self.entries_per_step > 0 and self.entries[-1][1] < self.limit

    @property
    def is_filling_with_native(self) -> bool:
        return self.harmless and self.is_filling and self.steady and "native" in self.container.traits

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
        each = container.entry_gpu_bytes if on_gpu else container.entry_bytes - container.entry_gpu_bytes
        sizes = [
            (one.step, one.own_bytes * (on_gpu == container.on_gpu) + (one.entries or 0) * each)
            for one in container.counts
        ]
        return interpolate(sizes, step)


def judge_containers(series: Series, processes: Sequence[str], yardstick: Yardstick) -> list[Growth]:
    judged = (_growth(one, series, yardstick) for one in series.containers if one.process in processes)
    return [growth for growth in judged if growth]


def _only_drifts(entries: Sequence[Point], since: float, pace: float) -> bool:
    """Whether a slow rise is only drift: if entries expire, their number follows the machine's speed."""
    falls = any(after < before for (_, before), (step, after) in pairwise(entries) if step > since)
    (start, first), (end, last) = entries[0], entries[-1]
    return falls and 0 < pace < LEAST_SHARE * (last - first) / (end - start)


def _growth(container: Container, series: Series, yardstick: Yardstick) -> Growth | None:
    since = yardstick.since
    counts = [count for count in container.counts if count.entries is not None]
    present = [count for count in counts if count.members]
    if len(counts) < 2 or not present:
        return None
    # A path may lead to many containers. If their number changes, that growth belongs to whatever holds them,
    # so only the longest of them is judged here.
    are_entries = len({count.members for count in present if count.step >= since}) > 1
    members = 1 if are_entries else present[-1].members
    entries: list[Point] = [
        (one.step, one.longest if are_entries else (one.entries or 0) / max(1, one.members) * members)
        for one in counts
    ]
    fullest = max(present, key=lambda count: count.entries or 0)
    entry_bytes = container.entry_bytes + fullest.own_bytes / max(1, fullest.entries or 0)
    span = max(1, yardstick.end - since)
    least = yardstick.least_growth(HEAP, span)
    trend = yardstick.trend_of(entries, 1, FEWEST_EVENTS)
    if trend and _only_drifts(entries, since, trend.rate.value):
        unseen = max(trend.floor, trend.rate.high)
        trend = structs.replace(trend, shape=Shape.LEVEL, rate=Rate(0, 0, unseen), floor=unseen)
    is_counted = counts[-1] is container.counts[-1]  # a chain can become too long for that
    steady = bool(trend and trend.shape is Shape.RISING and is_counted)
    if trend and is_counted:
        pace = trend.rate.value if trend.shape is not Shape.LEVEL or trend.rate.low > 0 else 0
    else:
        pace = theil_sen(entries).value
    if are_entries and not steady:
        return None
    limit = container.limit and container.limit * members
    if limit is not None and max(count for _, count in entries) > limit + members:  # one may await eviction
        limit = None
    ceiling = limit * entry_bytes if limit else None
    copies = sum(other.path == container.path for other in series.containers)  # one in each worker
    on_gpu = (limit or 0) * container.entry_gpu_bytes
    fits = ceiling is not None and (ceiling - on_gpu) * copies <= (series.memory_bytes or inf)
    fits = fits and on_gpu <= (series.gpu_bytes or inf)  # assumes that each worker has its own GPU
    return Growth(
        container=container,
        entries=entries,
        entry_bytes=entry_bytes,
        entries_per_step=0 if limit and entries[-1][1] >= limit else max(0, pace),
        steady=steady,
        rising=steady and pace * span * entry_bytes >= least,
        in_jumps=bool(trend and trend.in_jumps),
        floor=least / span,
        unseen=trend.floor * entry_bytes if trend and limit is None and trend.rate.high > 0 else 0,
        limit=limit,
        ceiling_bytes=ceiling,
        harmless=fits or bool(is_counted and trend and trend.shape is Shape.LEVEL),
    )
