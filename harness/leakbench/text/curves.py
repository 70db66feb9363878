"""The whole tree as curves over the run. The terminal, the page and pictures only draw them."""

from collections.abc import Callable, Sequence
from operator import methodcaller

from msgspec import Struct

from leakbench.model.pools import MALLOC, POOLS, Place, gpu_live_bytes
from leakbench.model.series import Reading, Series
from leakbench.verdict.budgets import host_and_device_growth
from leakbench.verdict.signals import SIGNALS
from leakbench.verdict.trend import Point
from leakbench.verdict.views import View, growth_of_tree, live_views, resident_bytes, resident_once

# The kinds of memory that `watch` shows, by their labels.
KINDS: dict[str, Callable[[Reading], int | None]] = {
    "anonymous": methodcaller("get", "rss_anonymous"),
    **{pool.label: methodcaller("get", pool.live) for pool in POOLS if pool.place is not Place.GPU},
    "file pages": methodcaller("get", "rss_file"),
    "shared": methodcaller("get", "shared_memory"),
    "GPU": lambda reading: gpu_live_bytes(reading) or reading.get("cuda_driver", 0),
}


class Curve(Struct, frozen=True):
    label: str
    points: Sequence[Point]
    dashed: bool = False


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


def curves_over_time(series: Series, unit_s: float = 1) -> list[Curve]:
    """Resident memory, then each kind of memory that ever reaches 1% of that. Every byte counts once."""
    views = [(sample.time_s / unit_s, sample.seen) for sample in series.samples if sample.seen]
    forks = {process.name for process in series.processes if process.forked}
    resident = resident_once(views)
    least = max((size for _, size in resident), default=0) / 100
    counted = any(MALLOC.live in reading for _, view in views for reading in view.values())
    curves = [
        Curve(label, _counted_once(label, views, forks))
        for label in KINDS
        if label != "anonymous" or not counted
    ]
    return [
        Curve("resident", resident, True),
        *(curve for curve in curves if any(y > least for _, y in curve.points)),
    ]


def _counted_once(label: str, views: Sequence[View], forks: set[str]) -> list[Point]:
    """A fork counts only for its growth. File pages count once, since processes mostly map the same files."""
    first: dict[str, int] = {}
    latest: dict[str, int] = {}  # stands in where an agent has missed a sample
    points: list[Point] = []
    for at, view in views:
        latest |= {
            name: size for name, reading in view.items() if (size := KINDS[label](reading)) is not None
        }
        sizes = {name: latest[name] for name in view if name in latest}
        if label == "file pages":
            points.append((at, max(sizes.values(), default=0)))
            continue
        inherited = {
            name: first.setdefault(name, sizes[name]) for name in sizes.keys() & forks if label != "shared"
        }
        points.append((at, sum(max(0, size - inherited.get(name, 0)) for name, size in sizes.items())))
    return points


def from_zero(points: Sequence[Point]) -> list[Point]:
    return [(step, value - points[0][1]) for step, value in points]
