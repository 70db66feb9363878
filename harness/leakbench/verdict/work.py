"""A clock that stands still while a watched process is idle, so that a pause never passes for a plateau."""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

from msgspec import Struct

from leakbench.measure.series import Reading
from leakbench.pools import live_bytes
from leakbench.verdict.thresholds import (
    IDLE_CORES,
    IDLE_WAKEUPS_PER_S,
    LEAST_SHARE,
    MATTERS_BYTES,
    MATTERS_SHARE,
    MOST,
    SAMPLES,
)
from leakbench.verdict.tracks import View
from leakbench.verdict.trend import Point, interpolate

_WAKEUP_SAMPLES = 10  # a slow loop does not wake up between any two samples


class _Interval(Struct, frozen=True):
    seconds: float
    cpu_s: float
    wakeups: int  # an event loop wakes up to look at its timers even when it has nothing to do
    gain: float  # by how much the memory passed its earlier high
    collected: bool  # at leakbench's request, which is no work of the job's


class WorkClock:
    """It starts at zero, with the first view. `family` are the process and those that work for it."""

    def __init__(self, views: Sequence[View], process: str | None, family: Collection[str]) -> None:
        intervals = _intervals(views, process, family)
        times = [time_s for time_s, _ in views]
        worked = [one.seconds * works for one, works in zip(intervals, _at_work(intervals), strict=True)]
        self._by_time = list(zip(times, accumulate(worked, initial=0.0), strict=True))
        self.length_s = self._by_time[-1][1]
        self.idle_s = times[-1] - self.time_at(self.length_s)  # since it last worked
        self.rested_first = bool(worked) and not worked[0]

    def worked_by(self, time_s: float) -> float:
        return interpolate(self._by_time, time_s)

    def time_at(self, worked_s: float, latest: bool = False) -> float:
        """An idle stretch is one moment on this clock. `latest` asks for its end."""
        points = [(worked, time_s) for time_s, worked in self._by_time]
        moments = [time_s for worked, time_s in points if worked == worked_s]
        return (moments[-1] if latest else moments[0]) if moments else interpolate(points, worked_s)

    def convert(self, points: Sequence[Point]) -> list[Point]:
        """Of the points in one idle stretch, the lowest stays."""
        lowest: dict[float, float] = {}
        for time_s, size in points:
            worked_s = self.worked_by(time_s)
            lowest[worked_s] = min(size, lowest.get(worked_s, size))
        return list(lowest.items())


def has_unsized_objects(reading: Reading) -> bool:
    """With mimalloc, as in every free-threaded Python, objects of any size are in no counter of bytes."""
    return "python_blocks" in reading and "python" not in reading


def size_of(reading: Reading) -> int:
    """One number that rises with any kind of leak. Each thread or descriptor counts as MATTERS_BYTES."""
    handles = reading.get("threads", 0) + reading.get("descriptors", 0)
    is_counted = "heap" in reading and not has_unsized_objects(reading)
    memory = live_bytes(reading) if is_counted else reading.get("rss_anonymous", 0)
    return memory + reading.get("shared_memory", 0) + reading.get("cuda_driver", 0) + handles * MATTERS_BYTES


def _intervals(views: Sequence[View], process: str | None, family: Collection[str]) -> list[_Interval]:
    def size(view: dict[str, Reading]) -> int:
        return size_of(view[process]) if process else sum(map(size_of, view.values()))

    agents: dict[str, int] = {}  # by process: the CPU time that its agent last reported for itself
    used = []
    for _, view in views:
        agents |= {name: one["agent_cpu_us"] for name, one in view.items() if "agent_cpu_us" in one}
        used.append(
            {name: view[name].get("cpu_us", 0) - agents.get(name, 0) for name in view if name in family}
        )
    intervals, top = [], size(views[0][1])
    for ((start_s, before), (end_s, after)), (had, has) in zip(pairwise(views), pairwise(used), strict=True):
        cpu_us = sum(max(0, has[name] - had.get(name, 0)) for name in has)
        wakeups = sum(
            after[name].get("wakeups", 0) - before[name].get("wakeups", 0)
            for name in has.keys() & had.keys()
            if not after[name].get("in_event_loop") and process in (None, name)
        )
        is_known = any("cpu_us" in after[name] for name in has)
        seconds = end_s - start_s
        collected = any(reading.get("collected") for reading in after.values())
        cpu_s, gain = cpu_us / 1e6 if is_known else seconds, max(0, size(after) - top)
        intervals.append(_Interval(seconds, cpu_s, wakeups, gain, collected))
        top = max(top, size(after))
    return intervals


def _at_work(intervals: Sequence[_Interval]) -> list[bool]:
    """For each interval, whether the process grew, or was about as active as it is when it grows."""
    gained = sum(one.gain for one in intervals)
    least_gain = MATTERS_SHARE * gained / SAMPLES
    if gained < MATTERS_BYTES:
        return [True] * len(intervals)

    def while_growing(paces: Sequence[float]) -> float:
        """The median, with each interval weighed by its gain."""
        ranked = sorted(zip(paces, (one.gain for one in intervals), strict=True))
        sums = accumulate(gain for _, gain in ranked)
        return next(pace for (pace, _), total in zip(ranked, sums, strict=True) if total >= MOST * gained)

    cores = [one.cpu_s / one.seconds for one in intervals]
    busy = min(IDLE_CORES, MOST * while_growing(cores))
    turning = max(
        IDLE_WAKEUPS_PER_S, LEAST_SHARE * while_growing([one.wakeups / one.seconds for one in intervals])
    )

    def keeps_turning(index: int) -> bool:
        ahead = intervals[index : index + _WAKEUP_SAMPLES]
        return ahead[0].wakeups > 0 and sum(one.wakeups - turning * one.seconds for one in ahead) > 0

    works: list[bool] = []
    for index, one in enumerate(intervals):
        is_active = works[-1] if one.collected and works else cores[index] >= busy or keeps_turning(index)
        works.append(one.gain > least_gain or is_active)
    return works
