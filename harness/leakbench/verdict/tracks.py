"""Splits samples into tracks: one signal in one process, over the steps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from leakbench.measure.series import MAIN, Reading, Series, size_of_tree
from leakbench.verdict.model import TRANSIENT as TRANSIENT
from leakbench.verdict.signals import PROCESSES, RESIDENT, SHARED, Signal
from leakbench.verdict.thresholds import STEADY_RATIO
from leakbench.verdict.trend import Point

View = tuple[float, dict[str, Reading]]  # a step, and each process's reading there
Readings = Sequence[tuple[float, Reading]]  # one process's readings, each with its step (or its second)


class Track(Struct, frozen=True):
    signal: Signal
    process: str
    points: list[Point]


def live_views(series: Series) -> list[View]:
    return [(sample.step, sample.live) for sample in series.samples if sample.live]


def resident_bytes(processes: dict[str, Reading]) -> int:
    return sum(reading.get("rss", 0) for reading in processes.values())


def resident_once(views: Iterable[View]) -> list[Point]:
    """The tree's resident memory, with each page counted once however many processes share it.

    Only samples with PSS show how much is shared. That amount is assumed to hold until the next such sample.
    A sample is left out if the set of processes has changed since the last one with PSS, or before the first.
    """
    points: list[Point] = []
    walked: tuple[set[str], int] | None = None
    views = list(views)
    has_pss = any("pss" in reading for _, view in views for reading in view.values())
    for at, view in views:
        if all("pss" in reading for reading in view.values()):
            walked = set(view), resident_bytes(view) - size_of_tree(view.values())
        if walked and walked[0] == set(view):
            largest = max((reading.get("rss", 0) for reading in view.values()), default=0)
            points.append((at, max(largest, resident_bytes(view) - walked[1])))
        elif not has_pss or len(view) == 1:
            points.append((at, resident_bytes(view)))
    return points


def own_bytes(reading: Reading) -> int:
    return reading.get("pss_anonymous") or reading.get("rss_anonymous", 0)


def by_process(views: Iterable[View]) -> dict[str, list[tuple[float, Reading]]]:
    readings = defaultdict(list)
    for step, processes in views:
        for name, reading in processes.items():
            readings[name].append((step, reading))
    return readings


def points_of(signal: Signal, readings: Readings) -> list[Point]:
    points: list[Point] = [(step, v) for step, reading in readings if (v := signal.read(reading)) is not None]
    # RESIDENT is a coarse fallback, so it is not used if the exact counters missed only a few samples.
    return [] if signal is RESIDENT and 2 * len(points) <= len(readings) else points


def growth_of_tree(signal: Signal, views: Sequence[View], among: Iterable[str] | None = None) -> list[Point]:
    """Each process counts from its own first reading, so what a fork inherits is not counted again."""
    totals: dict[float, float] = {step: 0 for step, _ in views}
    readings = by_process(views)
    # These are not inherited: a segment counts for one process, and a process counts for itself.
    absolute = signal in (SHARED, PROCESSES)
    for name in readings if among is None else among:
        points = points_of(signal, readings[name])
        first = value = 0 if absolute or not points else points[0][1]
        known = dict(points)
        for step, _ in readings[name]:
            value = known.get(step, value)
            totals[step] += value - first
    return list(totals.items())


def lasting_processes(views: Sequence[View], since: float) -> list[str]:
    """The processes that run from `since` to the end, and are not about to be restarted."""
    readings, start = by_process(views), min(step for step, _ in views if step >= since)
    lifetimes = {name: own[-1][0] - own[0][0] for name, own in readings.items()}
    # A worker hardly older than those that ended before it will be restarted as they were.
    restart = max((lifetimes[name] for name in readings if name not in views[-1][1]), default=0)
    return [
        name
        for name, own in readings.items()
        if own[0][0] <= start and name in views[-1][1]
        if own[0][0] == views[0][0] or STEADY_RATIO * lifetimes[name] > restart
    ]


def tracks_of(views: Sequence[View], since: float, signals: Sequence[Signal]) -> list[Track]:
    """A lasting process has its own tracks. The others share theirs."""
    readings, lasting = by_process(views), lasting_processes(views, since)
    transient = [name for name in readings if name not in lasting]
    tracks = []
    for signal in signals:
        if signal in (SHARED, PROCESSES):
            tracks.append(Track(signal, _grower(signal, views), growth_of_tree(signal, views)))
            continue
        tracks += [Track(signal, name, points_of(signal, readings[name])) for name in lasting]
        if transient:
            tracks.append(Track(signal, TRANSIENT, growth_of_tree(signal, views, transient)))
    return [track for track in tracks if track.points]


def _grower(signal: Signal, views: Sequence[View]) -> str:
    """The process to name for a signal of the whole tree."""
    first, last = views[0][1], views[-1][1]
    growth = {
        name: (signal.read(reading) or 0) - (signal.read(first[name]) or 0 if name in first else 0)
        for name, reading in last.items()
    }
    return max(growth, key=growth.__getitem__) if signal is SHARED else MAIN
