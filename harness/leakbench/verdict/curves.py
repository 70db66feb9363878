"""The whole tree as one curve, for plots."""

from collections.abc import Sequence

from leakbench.measure.series import Reading, Series
from leakbench.verdict.budgets import host_and_device_growth
from leakbench.verdict.signals import SIGNALS
from leakbench.verdict.tracks import Point, growth_of_tree, live_views


def resident_bytes(processes: dict[str, Reading]) -> int:
    return sum(reading.rss or 0 for reading in processes.values())


def seen_curve(series: Series) -> list[Point]:
    """RSS summed over the processes, as `top` shows it."""
    return [(sample.step, resident_bytes(sample.seen)) for sample in series.samples]


def live_curve(series: Series) -> list[Point]:
    """Growth of live memory since the first collection."""
    views = live_views(series)
    return from_zero(host_and_device_growth(views) if views else [])


def signal_curve(series: Series, name: str) -> list[Point]:
    """Growth of one live signal since the first collection."""
    signal = next(signal for signal in SIGNALS if signal.name == name)
    return from_zero(growth_of_tree(signal, live_views(series)))


def from_zero(points: Sequence[Point]) -> list[Point]:
    return [(step, value - points[0][1]) for step, value in points]
