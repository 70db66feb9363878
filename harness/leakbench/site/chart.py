"""Lays out memory curves for the page, which draws them as SVG."""

import math
from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator
from msgspec import Struct

from leakbench.text.curves import from_zero
from leakbench.units import KIB, byte_unit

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
    curve, control = from_zero(curve), from_zero(control) if len(control) > 1 else []
    sizes = [size for _, size in [*curve, *control]]
    least, most = min(sizes), max(*sizes, min(sizes) + _LEAST_SPAN_BYTES, _LEAST_SPAN_BYTES / 4)
    unit, unit_bytes = byte_unit(most - least)
    y_ticks = _ticks(least / unit_bytes, most / unit_bytes)
    x_ticks = _ticks(0, max(4, *(step for step, _ in [*curve, *control])))

    def points(of: Curve) -> str:
        kept = [*of[: -1 : math.ceil(len(of) / _MOST_POINTS) or 1], *of[-1:]]
        xs = [round(SIDE * step / x_ticks[-1]) for step, _ in kept]
        ys = [
            round(SIDE * (y_ticks[-1] - size / unit_bytes) / (y_ticks[-1] - y_ticks[0])) for _, size in kept
        ]
        # A level stretch needs only its two ends.
        needed = [at for at, y in enumerate(ys) if at == 0 or ys[at - 1 : at + 2] != [y] * 3]
        return " ".join(f"{xs[at]},{ys[at]}" for at in needed)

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


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range. A slight dip below zero does not earn a division of its own."""
    start = low if low < (low - high) / 100 else 0
    return [float(tick) + 0.0 for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(start, high)]
