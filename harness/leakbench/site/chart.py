"""Lays out memory curves for the page, which draws them as SVG."""

import math
from collections.abc import Sequence

from msgspec import Struct

from leakbench.units import GIB, KIB, MIB

SIDE = 500  # of the square in which lines are placed; the page stretches it
_MOST_POINTS = 50
# A clean run's wobble of a few bytes must not fill the chart and look like growth.
_LEAST_SPAN_BYTES = 64 * KIB

Curve = Sequence[tuple[float, float]]


class Chart(Struct, frozen=True):
    title: str
    line: str  # SVG points
    control_line: str
    x_ticks: tuple[str, ...]
    y_ticks: tuple[str, ...]  # from the top, evenly spaced
    unit: str
    growth_bytes: float
    control_growth_bytes: float | None


def chart_of(title: str, curve: Curve, control: Curve) -> Chart | None:
    """Both curves start from zero: processes differ in size, and only growth is compared."""
    if len(curve) < 2:
        return None
    curve, control = _growth(curve), _growth(control) if len(control) > 1 else []
    sizes = [size for _, size in [*curve, *control]]
    least, most = min(sizes), max(*sizes, min(sizes) + _LEAST_SPAN_BYTES, _LEAST_SPAN_BYTES / 4)
    unit, unit_bytes = next(
        (name, size) for name, size in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)) if most - least >= 2 * size
    )
    y_ticks = _ticks(least / unit_bytes, most / unit_bytes)
    x_ticks = _ticks(0, max(4, *(step for step, _ in [*curve, *control])))

    def points(of: Curve) -> str:
        kept = [*of[: -1 : math.ceil(len(of) / _MOST_POINTS) or 1], *of[-1:]]
        return " ".join(
            f"{SIDE * step / x_ticks[-1]:.0f},"
            f"{SIDE * (y_ticks[-1] - size / unit_bytes) / (y_ticks[-1] - y_ticks[0]):.0f}"
            for step, size in kept
        )

    return Chart(
        title,
        points(curve),
        points(control),
        tuple(f"{tick:,.10g}" for tick in x_ticks),
        tuple(f"{tick:,.10g}" for tick in reversed(y_ticks)),
        unit,
        curve[-1][1],
        control[-1][1] if control else None,
    )


def _growth(curve: Curve) -> Curve:
    return [(step, size - curve[0][1]) for step, size in curve]


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers, evenly spaced, that span the range."""
    rough = (high - low) / 5
    magnitude = 10.0 ** math.floor(math.log10(rough))
    spacing = next(magnitude * each for each in (1, 2, 5, 10) if magnitude * each >= rough)
    # A dip of under a twentieth of a division does not earn a division of its own.
    return [
        index * spacing for index in range(math.floor(low / spacing + 0.05), math.ceil(high / spacing) + 1)
    ]
