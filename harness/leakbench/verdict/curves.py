"""The whole tree as one curve, for plots."""

from leakbench.measure.series import Reading, Series
from leakbench.verdict.budgets import host_and_device_growth
from leakbench.verdict.tracks import Point, live_views


def resident_bytes(processes: dict[str, Reading]) -> int:
    return sum(reading.rss or 0 for reading in processes.values())


def seen_curve(series: Series) -> list[Point]:
    """RSS summed over the processes, as `top` shows it."""
    return [(sample.step, resident_bytes(sample.seen)) for sample in series.samples]


def live_curve(series: Series) -> list[Point]:
    """Growth of live memory since the first collection."""
    views = live_views(series)
    growth = host_and_device_growth(views) if views else []
    return [(step, size - growth[0][1]) for step, size in growth]
