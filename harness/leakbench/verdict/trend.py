"""The shape of a stretch of points: `classify` for a trend, and `shift` for a change of level.

Must be RISING: a line; a line under noise that it has outgrown; jumps that recur, or that double.
Must not be: a plateau; one jump; a sawtooth; a curve that is levelling off; noise, however correlated.
"""

from bisect import bisect_left
from collections.abc import Sequence
from enum import Enum, auto
from itertools import combinations, pairwise
from math import inf, isclose, sqrt
from statistics import NormalDist, fmean, median, quantiles

from msgspec import Struct, structs

from leakbench.model.judgement import Rate
from leakbench.verdict.thresholds import BLOCKS, NOISE_MARGIN, SAMPLES

Point = tuple[float, float]

# Each block must rise by at least this share of the mean rate. If growth comes in stairs, a block can get as
# little as a third of its share of them.
BLOCK_SHARE = 0.3
# Growth is steady if its late rate is at least this share of its early one. A cache that fills with a time
# constant of up to the run's length slows down more than that.
STEADY_RATIO = 0.8
# The next jump is overdue after this many times the longest wait. A buffer that doubles waits twice as long
# each time, and the samples may be late for a jump.
OVERDUE = 2.5
# A track comes in jumps only if it rests between some of its samples: it moves in at most this share of them.
_MOVING_SHARE = 0.8
# Jumps go on through the run if they are spread over at least this share of it.
_SPREAD_SHARE = 0.3
# Two teeth of a sawtooth differ by under this share in their pace, and a fall by as little from its rise.
_SAME_RISE_SHARE = 0.3
_MOST_POINTS = 96  # the pairs of Theil and Sen's estimator grow with the square of this
# Two points always lie on a line. A third can show noise, or a bend.
FEWEST_POINTS = 3
# Handles and buffers are often made lazily, so jumps count as recurring only from this many.
_FEWEST_JUMPS = 3
# A level has been raised if this many of the last points are all above it.
_RAISED_POINTS = 3
_FEWEST_FOR_QUARTILES = 4
# A change between two samples is a jump if it is this many times the usual noise.
_JUMP_NOISE_FACTOR = 8


class Shape(Enum):
    LEVEL = auto()
    JUMPED = auto()  # at a new high, which it did not reach steadily
    SLOWING = auto()  # rising all along, but ever more slowly, or only back to an earlier high
    RISING = auto()


class Trend(Struct, frozen=True):
    shape: Shape
    rate: Rate
    floor: float  # a steady rise of less than this per step would not have been RISING
    height: float = 0  # by how much it is above its earlier high, has climbed beneath it, or last jumped
    in_jumps: bool = False
    blur: float = 0  # by how much its noise alone could hide a higher rate
    # `growth.trend_of` adds the rest.
    since: float = 0  # where its last phase was judged from
    began: float = 0
    stopped: float = 0
    gained: float = 0  # over the whole track, and never given back
    by_lows: bool = False

    def scaled(self, share: float) -> "Trend":
        """The same trend with that share of its growth."""
        rate = Rate(share * self.rate.value, share * self.rate.low, share * self.rate.high)
        return structs.replace(self, rate=rate, height=share * self.height)


def theil_sen(points: Sequence[Point]) -> Rate:
    """The median of the slopes between all pairs, with Sen's 95% interval.

    Not SciPy's: this runs for every track between two bursts, and on GPU hosts where nothing is installed.
    """
    points = points[:: -(-len(points) // _MOST_POINTS)]
    if len({y for _, y in points}) == 1:
        return Rate(0, 0, 0)
    slopes = sorted((y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in combinations(points, 2))
    n = len(points)
    ranks = NormalDist().inv_cdf(0.975) * sqrt(n * (n - 1) * (2 * n + 5) / 18)
    lowest = max(0, int((len(slopes) - ranks) / 2))
    return Rate(median(slopes), slopes[lowest], slopes[-1 - lowest])


def interpolate(points: Sequence[Point], x: float) -> float:
    """Level before the first point and after the last."""
    index = bisect_left(points, (x, -inf))
    if index in (0, len(points)):
        return points[min(index, len(points) - 1)][1]
    (x1, y1), (x2, y2) = points[index - 1 : index + 1]
    return y1 + (y2 - y1) * (x - x1) / (x2 - x1)


def high(values: Sequence[float]) -> float:
    """The maximum without rare spikes: the top tenth of the values is left out."""
    return sorted(values)[-1 - len(values) // 10]


def shift(early: Sequence[Point], late: Sequence[Point], least: float, noise: float = 0) -> float:
    """How far the late points stand above the early ones, if that is more than `least` and the noise."""
    if not early or not late:
        return 0
    start, values = max(y for _, y in early), [y for _, y in late]
    # It must usually be raised too: a buffer that is flushed is half full on average, but read-ahead is not.
    usual = max(median(values), min(values[-_RAISED_POINTS:]))
    is_raised = high(values) - start > least + noise and usual - start > least / 2 + noise
    return (usual if noise > least / 2 else max(values)) - start if is_raised else 0


def rises_without(points: Sequence[Point], rate: float, other: Sequence[Point]) -> bool:
    """Whether `points` keep rising while `other` stands still, so that `other` cannot be their cause."""
    sizes = dict(points)
    slopes = [
        (sizes[end] - sizes[start]) / (end - start)
        for (start, before), (end, after) in pairwise(other)
        if after == before and start in sizes and end in sizes
    ]
    # The lower quartile, which batches in flight cannot lift.
    return len(slopes) >= _FEWEST_FOR_QUARTILES and quantiles(slopes)[0] >= rate / 2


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


def noise_of(points: Sequence[Point]) -> float:
    """How far a point usually is from where the two before it lead. A bend or a jump does not add to that."""
    triples = zip(points, points[1:], points[2:], strict=False)
    return median(abs(c - b - (b - a) * min(2, (z - y) / (y - x))) for (x, a), (y, b), (z, c) in triples)


def is_steady(points: Sequence[Point]) -> bool:
    """A looser test of a steady rise, for growth that has used up a budget and so is far above any noise."""
    slope = (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0])
    rises = _slopes_of_lows(points, slope)
    return slope > 0 and min(rises) >= BLOCK_SHARE * slope and rises[-1] >= rises[0] / 2


def classify(
    points: Sequence[Point], since: float, least: float, least_in_jumps: float, lenient: bool = False
) -> Trend | None:
    """Judges the points from `since` on, against those before them. None if they are too few.

    `least` is the growth since then that is more than warming up.
    """
    window = [point for point in points if point[0] >= since]
    if len(window) < FEWEST_POINTS:
        return None
    before = [point for point in points if since / 2 <= point[0] <= window[0][0]]
    span, rate, noise = window[-1][0] - window[0][0], theil_sen(window), noise_of(window)
    height = _height(before, window)
    residuals = [y - rate.value * x for x, y in window]
    blur = (max(residuals) - min(residuals)) / span
    is_enough = rate.value * span >= least
    climbs = is_enough and _lows_rise(window, rate)
    is_new_ground = climbs and _is_new_ground(before, window, rate, noise)

    if is_new_ground and _keeps_pace(before, window, rate, noise):
        return Trend(Shape.RISING, rate, least / span, height, blur=blur)
    if lenient and is_enough and is_steady(window):
        return Trend(Shape.RISING, rate, least / span, height, blur=blur)
    jumps = _jumps(points, least_in_jumps / SAMPLES + _JUMP_NOISE_FACTOR * noise)
    pace = _pace_of_jumps(jumps, points, least_in_jumps)
    if pace and pace.value * span >= least:
        return Trend(Shape.RISING, pace, least / span, height, in_jumps=True, blur=blur)

    floor = max(least / span, blur, rate.high)
    if is_new_ground or (climbs and not _refills(points, rate)):
        return Trend(Shape.SLOWING, rate, floor, height if is_new_ground else rate.value * span, blur=blur)
    if len(jumps) > 1 and jumps[-1][1] > least:
        return Trend(Shape.JUMPED, rate, floor, max(height, jumps[-1][1]), blur=blur)
    if height > least + NOISE_MARGIN * noise:
        return Trend(Shape.JUMPED, rate, floor, height, blur=blur)
    return Trend(Shape.LEVEL, rate, floor, height, blur=blur)


def _height(before: Sequence[Point], window: Sequence[Point]) -> float:
    """How far the end of the window stands above its start and what came before it."""
    first, *_, last = _blocks(window)
    at_the_end = max(median(y for _, y in last), min(y for _, y in window[-2:]))
    return at_the_end - high([y for _, y in (*before, *first)])


def _lows_rise(points: Sequence[Point], rate: Rate) -> bool:
    return rate.low > 0 and min(_slopes_of_lows(points, rate.value)) >= BLOCK_SHARE * rate.value


def _is_new_ground(before: Sequence[Point], window: Sequence[Point], rate: Rate, noise: float) -> bool:
    """A sawtooth only comes back to its earlier highs. A leak passes them, or was rising beneath them too."""
    if min(y for _, y in _blocks(window)[-1]) > high([y for _, y in before]) + noise / 2:
        return True
    return len(before) > BLOCKS and _lows_rise([*before[:-1], *window], rate)


def _refills(points: Sequence[Point], rate: Rate) -> bool:
    """Whether it rose at about this pace before, and then gave all of that back, as a flushed buffer does."""
    fall = min(range(1, len(points)), key=lambda index: points[index][1] - points[index - 1][1])
    earlier = points[:fall]
    if len(earlier) < FEWEST_POINTS:
        return False
    (top_at, top), (low_at, low) = points[fall - 1], points[fall]
    gained = top - min(y for _, y in earlier)
    given_back = top - low + rate.value * (low_at - top_at)
    is_as_fast = isclose(theil_sen(earlier).value, rate.value, rel_tol=_SAME_RISE_SHARE)
    # The rise may have begun before the first point.
    most = rate.value * top_at
    return is_as_fast and (1 - _SAME_RISE_SHARE) * gained <= given_back <= (1 + _SAME_RISE_SHARE) * most


def _keeps_pace(before: Sequence[Point], window: Sequence[Point], rate: Rate, noise: float) -> bool:
    rises, span = _slopes_of_lows(window, rate.value), window[-1][0] - window[0][0]
    # A track that has already slowed gets a stricter test. A leak behind a full cache is straight by now.
    was_faster = len(before) >= FEWEST_POINTS and rate.value < STEADY_RATIO * theil_sen(before).value
    ratio = sqrt(STEADY_RATIO) if was_faster else STEADY_RATIO
    return rises[-1] + NOISE_MARGIN * noise * BLOCKS / span >= ratio * rises[0]


def _jumps(points: Sequence[Point], least: float) -> list[Point]:
    """The steps and sizes of a track that rests and only ever jumps up, unless the next jump is overdue."""
    changes = [((x1 + x2) / 2, y2 - y1) for (x1, y1), (x2, y2) in pairwise(points) if abs(y2 - y1) > least]
    if not 1 < len(changes) <= _MOVING_SHARE * (len(points) - 1) or any(size < 0 for _, size in changes):
        return []
    longest = max(x2 - x1 for (x1, _), (x2, _) in pairwise(changes))
    return changes if points[-1][0] - changes[-1][0] <= OVERDUE * longest else []


def _pace_of_jumps(jumps: Sequence[Point], points: Sequence[Point], least: float) -> Rate | None:
    """The rate of jumps that go on through the run. None if they become rarer without becoming larger."""
    if len(jumps) < _FEWEST_JUMPS or sum(size for _, size in jumps) < least:
        return None

    def pace(some: Sequence[Point]) -> float:
        return sum(size for _, size in some[:-1]) / (some[-1][0] - some[0][0])

    half = len(jumps) // 2
    spread_out = jumps[-1][0] - jumps[0][0] >= _SPREAD_SHARE * (points[-1][0] - points[0][0])
    if not spread_out or pace(jumps[half:]) <= pace(jumps[: half + 1]) / 2:
        return None
    low, *_, top = quantiles([pace(pair) for pair in pairwise(jumps)], method="inclusive")
    return Rate(pace(jumps), min(low, pace(jumps)), max(top, pace(jumps)))
