"""The whole tree as curves over the run. The terminal, the page and pictures only draw them."""

from collections.abc import Callable, Sequence
from operator import methodcaller

from msgspec import Struct

from leakbench.measure.series import Reading, Series
from leakbench.pools import POOLS, Place
from leakbench.verdict.budgets import host_and_device_growth
from leakbench.verdict.signals import SIGNALS
from leakbench.verdict.tracks import Point, growth_of_tree, live_views, resident_bytes

# The kinds of memory that `watch` shows, by their labels.
KINDS: dict[str, Callable[[Reading], int | None]] = {
    "RSS": methodcaller("get", "rss"),
    **{pool.label: methodcaller("get", pool.live) for pool in POOLS if pool.place is not Place.GPU},
    "file pages": methodcaller("get", "rss_file"),
    "shared": methodcaller("get", "shared_memory"),
    "GPU": lambda reading: (
        sum(reading.get(pool.live, 0) for pool in POOLS if pool.place is Place.GPU)
        or reading.get("cuda_driver", 0)
    ),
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
    """RSS first, then each kind that is ever a hundredth of it."""
    curves = {
        label: [(one.time_s / unit_s, sum(read(r) or 0 for r in one.seen.values())) for one in series.samples]
        for label, read in KINDS.items()
    }
    peaks = {label: max((size for _, size in points), default=0) for label, points in curves.items()}
    return [Curve(name, curves[name], name == "RSS") for name in curves if peaks[name] >= peaks["RSS"] / 100]


def from_zero(points: Sequence[Point]) -> list[Point]:
    return [(step, value - points[0][1]) for step, value in points]
