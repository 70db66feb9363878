"""The levels that a track keeps coming back to. A leak lifts them, whatever rises and falls above it."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from msgspec import Struct

from leakbench.verdict.thresholds import BLOCKS, FEWEST_EVENTS, NOISE_MARGIN
from leakbench.verdict.trend import (
    BLOCK_SHARE,
    STEADY_RATIO,
    Point,
    Shape,
    Trend,
    interpolate,
    noise_of,
    theil_sen,
)

_MOST_LOWS = BLOCKS * FEWEST_EVENTS


class Lows(Struct, frozen=True):
    points: list[Point]
    error: float  # by how much one may lie above the true level, since samples miss the lowest moment


def lows_of(points: Sequence[Point], least: float) -> Lows | None:
    """The low points of a sawtooth. None unless the track falls again and again."""
    depths = sorted(depth for _, depth in _troughs(points, least))
    if len(depths) < FEWEST_EVENTS:
        return None
    troughs = _troughs(points, max(least, depths[-FEWEST_EVENTS] / 2))
    if len(troughs) < FEWEST_EVENTS:
        return None
    lows = [points[index] for index, _ in troughs]
    rebound = median(points[index + 1][1] - points[index][1] for index, _ in troughs)
    # Where the falls have not begun or have stopped, the track is its own low.
    patience = 2 * max(x2 - x1 for (x1, _), (x2, _) in pairwise(lows))
    head = points[: troughs[0][0]] if lows[0][0] - points[0][0] > patience else []
    tail = points[troughs[-1][0] + 1 :] if points[-1][0] - lows[-1][0] > patience else []
    width = (points[-1][0] - points[0][0]) / _MOST_LOWS
    lowest: dict[int, Point] = {}
    for x, y in (*head, *lows, *tail):
        part = min(_MOST_LOWS - 1, int((x - points[0][0]) / width))
        lowest[part] = min(lowest.get(part, (x, y)), (x, y), key=lambda point: point[1])
    # The lowest of many is near the true level. Their scatter then says how near.
    return Lows(list(lowest.values()), rebound * min(1, len(lowest) / len(lows)) ** 2)


def _troughs(points: Sequence[Point], least: float) -> list[tuple[int, float]]:
    """The index and the depth of each lowest point between a fall of more than `least` and the next."""
    found: list[tuple[int, float]] = []
    top, bottom = points[0][1], None
    for index, (_, size) in enumerate(points):
        if bottom is None:
            top, bottom = max(top, size), index if top - size > least else None
        elif size <= points[bottom][1]:
            bottom = index
        elif size - points[bottom][1] > least or index == len(points) - 1:
            found.append((bottom, top - points[bottom][1]))
            top, bottom = size, None
    return found


def trend_of_lows(lows: Lows, since: float, least: float) -> Trend | None:
    """There are few lows, so they count as rising only if each half rises by more than their error."""
    points = [point for point in lows.points if point[0] >= since]
    if len(points) < FEWEST_EVENTS:
        return None
    (start, first), (end, last) = points[0], points[-1]
    rate, error = theil_sen(points), max(lows.error, noise_of(points))
    # A single low can be far off, so the middle value is the lowest one in the second half.
    middle = min(
        y
        for x, y in [((start + end) / 2, interpolate(points, (start + end) / 2)), *points]
        if 2 * x >= start + end
    )
    early, late = middle - first, last - middle
    rises = rate.low > 0 and min(early, late) > error and rate.value * (end - start) > least + error
    if rises and late + error >= STEADY_RATIO * early and early >= BLOCK_SHARE * late:
        return Trend(
            Shape.RISING, rate, (least + error) / (end - start), last - first, blur=error / (end - start)
        )
    residuals = [y - rate.value * x for x, y in points]
    blur = max(NOISE_MARGIN * error, max(residuals) - min(residuals)) / (end - start)
    height = min(y for _, y in points[-2:]) - max(y for _, y in points[: max(1, len(points) // BLOCKS)])
    shape = Shape.SLOWING if rises else Shape.JUMPED if height > least + error else Shape.LEVEL
    return Trend(shape, rate, least / (end - start) + blur, height, blur=blur)
