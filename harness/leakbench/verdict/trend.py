"""The shape of one track: is it still rising at the end of the run?

Must be RISING: a line; a staircase with several treads in view, or whose treads double;
 a line under noise that it has outgrown.
Must not be: a plateau; one jump; a sawtooth; a curve that is levelling off; noise, however correlated.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import combinations, pairwise
from math import sqrt
from statistics import fmean, median

from msgspec import Struct

from leakbench.verdict.model import Rate
from leakbench.verdict.tracks import Point

BLOCKS = 4
# The pairs of Theil and Sen's estimator grow with the square of this.
MOST_POINTS = 96
# A block of a staircase can hold a third of its share of the treads. One that holds none breaks the trend.
LEAST_SHARE = 0.3
# A cache that fills with a time constant of up to the run's length slows down by more than this.
STEADY_RATIO = 0.8
# Twice, and some room for the gap between two samples.
OVERDUE = 2.3


class Shape(IntEnum):
    LEVEL = 0
    RESTLESS = 1  # level, but with a hint of a rise that more steps may bear out
    CREEPING = 2  # steady, but still too little to tell from warming up
    JUMPED = 3  # at a new high, which it did not reach steadily
    SLOWING = 4  # rising all along, ever more slowly
    STEADYING = 5  # steady now, after rising faster
    RISING = 6


class Trend(Struct, frozen=True):
    shape: Shape
    rate: Rate
    floor: float  # a steady rise of less than this a step would not have been RISING
    height: float = 0  # by how much it is above its earlier high, or last jumped


def theil_sen(points: Sequence[Point]) -> Rate:
    """The median of the slopes between all pairs, with Sen's 95% interval.

    Not SciPy's: this runs for every track between two bursts, and on GPU hosts where nothing is installed.
    """
    points = points[:: -(-len(points) // MOST_POINTS)]
    if len({y for _, y in points}) == 1:
        return Rate(0, 0, 0)
    slopes = sorted((y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in combinations(points, 2))
    n = len(points)
    ranks = 1.96 * sqrt(n * (n - 1) * (2 * n + 5) / 18)
    lowest = max(0, int((len(slopes) - ranks) / 2))
    return Rate(median(slopes), slopes[lowest], slopes[-1 - lowest])


def high(values: Sequence[float]) -> float:
    """The maximum, but for the odd spike."""
    return sorted(values)[-1 - len(values) // 10]


def _blocks(points: Sequence[Point]) -> list[Sequence[Point]]:
    count = min(BLOCKS, len(points))
    return [points[len(points) * i // count : len(points) * (i + 1) // count] for i in range(count)]


def _slopes_of_lows(points: Sequence[Point], slope: float) -> list[float]:
    """From each block's lowest point to the next one's. A leak lifts the lows, and noise does not."""
    lows = []
    for block in _blocks(points):
        middle = fmean(x for x, _ in block)
        lows.append((middle, min(y - slope * (x - middle) for x, y in block)))
    return [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairwise(lows)]


def _noise(points: Sequence[Point], slope: float) -> float:
    """The usual gap between neighbouring samples, which a trend or a single jump does not widen."""
    return median(abs(y2 - y1 - slope * (x2 - x1)) for (x1, y1), (x2, y2) in pairwise(points))


def is_steady(points: Sequence[Point]) -> bool:
    """The lenient test, for growth that has used up a budget: its size has ruled out noise already."""
    slope = (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0])
    rises = _slopes_of_lows(points, slope)
    return slope > 0 and min(rises) >= 0.1 * slope and rises[-1] >= 0.6 * rises[0]


def classify(
    points: Sequence[Point], since: float, least_growth: Callable[[float], float], lenient: bool = False
) -> Trend | None:
    """Judges the points from `since` on, against as long a stretch before them. None if they are too few."""
    window = [point for point in points if point[0] >= since]
    if len(window) < 3:
        return None
    span = window[-1][0] - window[0][0]
    least = least_growth(span)
    rate = theil_sen(window)
    residuals = [y - rate.value * x for x, y in window]
    floor = max(least, max(residuals) - min(residuals)) / span
    earlier = [point for point in points if since / 2 <= point[0] <= window[0][0]]
    first, *_, last = _blocks(window)
    ceiling = high([y for _, y in (*earlier, *first)])
    height = max(median(y for _, y in last), min(y for _, y in window[-2:])) - ceiling
    noise = _noise(window, rate.value)
    enough = rate.value * span >= least

    rises = _slopes_of_lows(window, rate.value)
    outgrown = min(y for _, y in last) > high([y for _, y in earlier]) + noise
    jumps = _recent_jumps(points, least + 8 * noise)
    if lenient and enough and is_steady(window):
        shape = Shape.RISING
    elif rate.low > 0 and outgrown and min(rises) >= LEAST_SHARE * rate.value:
        shape = _climbing(rate.value, rises, earlier) if enough else Shape.CREEPING
    elif doubled := _doubling(jumps):
        return Trend(Shape.RISING, doubled, floor, height)
    elif height > least + 2 * noise or len(jumps) > 1:
        shape = Shape.JUMPED
    elif jumps or rate.low * span > least or window[-1][1] - ceiling > least + 4 * noise:
        shape = Shape.RESTLESS
    else:
        shape = Shape.LEVEL
    return Trend(shape, rate, floor, max(height, jumps[-1][1]) if jumps else height)


def _climbing(slope: float, rises: Sequence[float], earlier: Sequence[Point]) -> Shape:
    was_faster = len(earlier) >= 3 and slope < STEADY_RATIO * theil_sen(earlier).value
    if rises[-1] < STEADY_RATIO * rises[0]:
        return Shape.SLOWING
    return Shape.STEADYING if was_faster else Shape.RISING


def _recent_jumps(points: Sequence[Point], least: float) -> list[Point]:
    """The steps and sizes of a track that only ever jumps up, unless the next doubling is overdue."""
    changes = [(x2, y2 - y1) for (_, y1), (x2, y2) in pairwise(points) if abs(y2 - y1) > least]
    is_sparse = 0 < len(changes) <= len(points) / 4 and all(size > 0 for _, size in changes)
    return changes if is_sparse and points[-1][0] < OVERDUE * changes[-1][0] else []


def _doubling(jumps: Sequence[Point]) -> Rate | None:
    """A vector that is appended to for ever doubles: each jump is twice as large, and twice as late."""
    pairs = list(pairwise(jumps[-4:]))
    if len(pairs) < 3 or not all(
        1.3 < x2 / x1 < OVERDUE and 1.3 < y2 / y1 < OVERDUE for (x1, y1), (x2, y2) in pairs
    ):
        return None
    rates = sorted(y1 / (x2 - x1) for (x1, y1), (x2, _) in pairs)
    return Rate(rates[1], rates[0], rates[2])
