"""Finds the trend of every track of a run, after subtracting the memory of harmless containers."""

from collections.abc import Sequence
from itertools import product
from math import inf

from msgspec import Struct, structs

from leakbench.terms import Cause
from leakbench.verdict.containers import Growth, Yardstick
from leakbench.verdict.model import Rate
from leakbench.verdict.signals import (
    GPU_DRIVER,
    HEAP,
    IN_POOLS,
    MAPPED,
    PYTHON,
    SIGNALS,
    THREADS,
    TOUCHED,
    Signal,
)
from leakbench.verdict.thresholds import BLOCKS, MATTERS_BYTES, MATTERS_HANDLES, MOST
from leakbench.verdict.tracks import Track, View, tracks_of
from leakbench.verdict.trend import Shape, Trend, rises_without

_LARGEST_SMALL_OBJECT_BYTES = 512  # Python takes larger ones from malloc


class Assessed(Struct, frozen=True):
    track: Track
    trend: Trend

    @property
    def leaks(self) -> bool:
        return self.trend.shape is Shape.RISING

    @property
    def undecided(self) -> bool:
        """Whether the track is rising, but might yet level off."""
        signal = self.track.signal
        # A jump in address space does not matter. If its pages are touched, another signal shows them.
        least = MATTERS_BYTES if signal.unit == "bytes" else MATTERS_HANDLES
        matters = signal is not MAPPED and signal.unit != "objects" and self.trend.height >= least
        return self.trend.shape is Shape.SLOWING or (self.trend.shape is Shape.JUMPED and matters)


def later_half(views: Sequence[View]) -> float:
    """The step at which the window starts: half way, or earlier if that gives each block two samples."""
    return min(views[-1][0] / 2, views[-min(2 * BLOCKS, len(views))][0])


def assess(
    views: Sequence[View],
    yardstick: Yardstick,
    containers: Sequence[Growth] = (),
    signals: Sequence[Signal] = SIGNALS,
) -> list[Assessed]:
    since = yardstick.since
    span, assessed = views[-1][0] - min(step for step, _ in views if step >= since), []
    for track, margin in _less_harmless(tracks_of(views, since, signals), containers, since):
        least = yardstick.least_growth(track.signal, span) + margin
        in_jumps = max(least, MATTERS_BYTES) if track.signal.unit == "bytes" else least
        if trend := yardstick.trend_of(track.points, least, in_jumps):
            assessed.append(Assessed(track, trend))
    return _without_repeats([*assessed, *_shown_by_containers_alone(assessed, containers)])


def _less_harmless(
    tracks: list[Track], containers: Sequence[Growth], since: float
) -> list[tuple[Track, float]]:
    """Subtracts harmless containers from the tracks, and pairs each track with the error that this adds.

    It is not known which pool holds a container's entries. So in a process with such a container, the host's
    pools are merged into one track, and the GPU's pools into another.
    """
    margins = dict.fromkeys(map(id, tracks), 0.0)
    for process, on_gpu in product({one.container.process for one in containers}, (False, True)):
        own = [one for one in tracks if one.process == process and (one.signal.cause is Cause.CUDA) == on_gpu]
        pools = [one for one in own if one.signal in IN_POOLS] or [one for one in own if on_gpu]
        steps = [step for step, _ in max((track.points for track in pools), key=len, default=[])]
        window = [step for step in steps if step >= since]
        excused = [
            one
            for one in containers
            if one.container.process == process and one.harmless and window
            for sizes in [[one.bytes_at(step, on_gpu) for step in window]]
            if max(sizes) - min(sizes) > one.floor * (window[-1] - since)
        ]
        if not excused:
            continue
        known = [dict(track.points) for track in pools]
        points = [
            (step, sum(sizes[step] for sizes in known) - sum(one.bytes_at(step, on_gpu) for one in excused))
            for step in steps
            if all(step in sizes for sizes in known)
        ]
        largest = max(pools, key=lambda track: track.points[-1][1] - track.points[len(track.points) // 2][1])
        rest = structs.replace(largest, points=points)
        # With no pool, the driver rounds each block up, to as much as twice its size.
        margins[id(rest)] = sum(
            (one.container.entry_gpu_bytes if rest.signal is GPU_DRIVER else one.error_bytes(on_gpu))
            * abs(one.entries_at(window[-1]) - one.entries_at(window[0]))
            for one in excused
            if not one.was_emptied  # the error of an emptied container is only noise
        )
        tracks = [rest, *(track for track in tracks if not any(track is pool for pool in pools))]
    return [(track, margins[id(track)]) for track in tracks]


def _shown_by_containers_alone(assessed: Sequence[Assessed], containers: Sequence[Growth]) -> list[Assessed]:
    """A container that keeps growing is a leak, even if noise or freed memory hides it in the counters."""
    shown = {one.track.process for one in assessed if one.leaks and one.track.signal in IN_POOLS}
    found = []
    for one in containers:
        own = [
            a.trend
            for a in assessed
            if a.track.process == one.container.process and a.track.signal in IN_POOLS
        ]
        # If the counters rule out that much growth, they win: the entries may be shared with other objects.
        at_most = abs(sum(trend.rate.value for trend in own)) + max(
            (trend.floor for trend in own), default=inf
        )
        if one.leaks and one.container.process not in shown and at_most >= MOST * one.bytes_per_step:
            signal = (
                HEAP if one.entry_bytes > _LARGEST_SMALL_OBJECT_BYTES or one.container.in_bytes else PYTHON
            )
            signal = GPU_DRIVER if one.gpu_share >= MOST else signal
            points = [(step, count * one.entry_bytes) for step, count in one.entries]
            error = one.entries_per_step * (one.error_bytes(on_gpu=False) + one.error_bytes(on_gpu=True))
            rate = Rate(one.bytes_per_step, max(0, one.bytes_per_step - error), one.bytes_per_step + error)
            trend = Trend(Shape.RISING, rate, one.floor, in_jumps=one.in_jumps)
            found.append(Assessed(Track(signal, one.container.process, points), trend))
    return found


def _without_repeats(assessed: list[Assessed]) -> list[Assessed]:
    """The same bytes can show twice: a thread's stack is a mapping, and a mapping has pages."""
    leaking = {(one.track.signal, one.track.process): one for one in assessed if one.leaks}

    def is_repeat(one: Assessed) -> bool:
        threads, mapped, touched = (leaking.get((s, one.track.process)) for s in (THREADS, MAPPED, TOUCHED))
        # An allocator takes address space now and then, and fills it steadily.
        by_allocator = (
            mapped
            and touched
            and rises_without(touched.track.points, touched.trend.rate.value, mapped.track.points)
        )
        if one.track.signal is MAPPED:
            return bool(threads or by_allocator)
        return one.track.signal is TOUCHED and bool(mapped) and not by_allocator

    return [one for one in assessed if not is_repeat(one)]
