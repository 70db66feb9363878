"""A clock that stands still while a watched process is idle, so that a pause never passes for a plateau."""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

from msgspec import Struct

from leakbench.model.series import Reading
from leakbench.model.sizes import size_of
from leakbench.verdict.clock import Clock
from leakbench.verdict.thresholds import MATTERS_BYTES
from leakbench.verdict.views import View

# An idle server or notebook kernel uses less than this share of a core, and an idle polling loop wakes up no
# more often than this.
_IDLE_CORES, _IDLE_WAKEUPS_PER_S = 0.05, 2
# A loop still turns if it wakes up at this share of the pace that it had while the process grew.
_TURNING_SHARE = 0.3
_WAKEUP_SAMPLES = 10  # a slow loop does not wake up between any two samples
# A process has grown between two samples if it gained this share of all its growth. That is a fiftieth of
# what one of 32 samples gains in a steady leak.
_GROWING_SHARE = 0.02 / 32


class _Interval(Struct, frozen=True):
    seconds: float
    cpu_s: float
    wakeups: int  # an event loop wakes up to look at its timers even when it has nothing to do
    gain: float  # by how much the memory passed its earlier high
    collected: bool  # at leakbench's request, which is no work of the job's


def work_clock(views: Sequence[View], process: str | None, family: Collection[str]) -> Clock:
    """It starts at zero, with the first view. `family` are the process and those that work for it."""
    intervals = _intervals(views, process, family)
    worked_s = [
        interval.seconds if works else 0
        for interval, works in zip(intervals, _at_work(intervals), strict=True)
    ]
    times_s = [time_s for time_s, _ in views]
    return Clock(list(zip(times_s, accumulate(worked_s, initial=0.0), strict=True)))


def _intervals(views: Sequence[View], process: str | None, family: Collection[str]) -> list[_Interval]:
    def size(view: dict[str, Reading]) -> int:
        return size_of(view[process]) if process else sum(map(size_of, view.values()))

    agents: dict[str, int] = {}  # by process: the CPU time that its agent last reported for itself
    used = []
    for _, view in views:
        agents |= {name: view[name]["agent_cpu_us"] for name in view if "agent_cpu_us" in view[name]}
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
    gained = sum(interval.gain for interval in intervals)
    least_gain = _GROWING_SHARE * gained
    if gained < MATTERS_BYTES:
        return [True] * len(intervals)

    def while_growing(paces: Sequence[float]) -> float:
        """The median, with each interval weighed by its gain."""
        ranked = sorted(zip(paces, (interval.gain for interval in intervals), strict=True))
        sums = accumulate(gain for _, gain in ranked)
        return next(pace for (pace, _), total in zip(ranked, sums, strict=True) if total >= gained / 2)

    cores = [interval.cpu_s / interval.seconds for interval in intervals]
    busy = min(_IDLE_CORES, while_growing(cores) / 2)
    turning = max(
        _IDLE_WAKEUPS_PER_S,
        _TURNING_SHARE * while_growing([interval.wakeups / interval.seconds for interval in intervals]),
    )

    def keeps_turning(index: int) -> bool:
        ahead = intervals[index : index + _WAKEUP_SAMPLES]
        return (
            ahead[0].wakeups > 0
            and sum(interval.wakeups - turning * interval.seconds for interval in ahead) > 0
        )

    works: list[bool] = []
    for index, interval in enumerate(intervals):
        is_active = (
            works[-1] if interval.collected and works else cores[index] >= busy or keeps_turning(index)
        )
        works.append(interval.gain > least_gain or is_active)
    return works
