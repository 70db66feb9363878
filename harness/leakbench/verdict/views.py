"""Turns samples into points: one signal in one process or in several, over the run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from leakbench.model.series import Reading, Series, size_of_tree
from leakbench.verdict import accounts
from leakbench.verdict.signals import OF_THE_TREE, RESIDENT, Signal
from leakbench.verdict.thresholds import FEWEST_SAMPLES
from leakbench.verdict.trend import Point

View = tuple[float, dict[str, Reading]]  # a step (or a second), and each process's reading there
Readings = Sequence[tuple[float, Reading]]  # one process's readings, each with its step (or its second)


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
    for at, processes in views:
        for name, reading in processes.items():
            readings[name].append((at, reading))
    return readings


def comparable(readings: Readings) -> Readings:
    """Readings whose accounts are all worked out in one way: the most exact that enough of them allow."""
    later_half = [reading for _, reading in readings[len(readings) // 2 :]]
    for needed in ("heap_unwritten", "arenas_resident"):
        enough = sum(needed in reading for reading in later_half) >= min(FEWEST_SAMPLES, len(later_half))
        if enough:
            return [(at, reading) for at, reading in readings if needed in reading]
        readings = [(at, accounts.without(reading, needed)) for at, reading in readings]
    return [(at, accounts.without_pages(reading)) for at, reading in readings]


def points_of(signal: Signal, readings: Readings) -> list[Point]:
    if not signal.exact:
        readings = comparable(readings)
    points: list[Point] = []
    for at, reading in readings:
        if (value := signal.read(reading)) is not None:
            points.append((at, value))
    # RESIDENT is a coarse fallback, so it is not used if the exact counters missed only a few samples.
    if signal is RESIDENT and 2 * len(points) <= len(readings):
        return []
    return points


def growth_of_tree(signal: Signal, views: Sequence[View], among: Iterable[str] | None = None) -> list[Point]:
    """Each process counts from its own first reading, so what a fork inherits is not counted again."""
    totals: dict[float, float] = {at: 0 for at, _ in views}
    readings = by_process(views)
    for name in readings if among is None else among:
        points = points_of(signal, readings[name])
        # A segment counts for one process, and a process counts for itself, so those are not inherited.
        first = value = 0 if signal in OF_THE_TREE or not points else points[0][1]
        known = dict(points)
        for at, _ in readings[name]:
            value = known.get(at, value)
            totals[at] += value - first
    return list(totals.items())
