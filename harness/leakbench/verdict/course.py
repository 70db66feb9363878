"""The course of one track in a watched process: whether it still rises, when it grew, and when it stopped."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import inf

from msgspec import Struct, structs

from leakbench.verdict.lows import lows_of, trend_of_lows
from leakbench.verdict.thresholds import (
    FEWEST_EVENTS,
    FEWEST_SAMPLES,
    LEAST_SHARE,
    MATTERS_SHARE,
    MOST,
    NOISE_MARGIN,
    SHUTDOWN_SHARE,
    START_UP_SHARE,
    STEADY_RATIO,
)
from leakbench.verdict.trend import Point, Shape, Trend, classify, high, theil_sen


class Course(Struct, frozen=True, kw_only=True):
    """How one track grew. Its times are on the same clock as the track's points."""

    trend: Trend  # of its last phase
    since: float  # where that phase was judged from
    began: float
    stopped: float
    height: float  # gained in between, and never given back
    by_lows: bool = False


def course_of(points: Sequence[Point], least: float, in_jumps: float, uneven: bool = False) -> Course | None:
    """The points start at zero. `uneven` says that the job's pace is known to have changed."""
    end = points[-1][0]

    def as_they_are(since: float) -> Trend | None:
        return classify(points, since, least, in_jumps, at_budget=uneven)

    plain = _course(points, as_they_are, [MOST * end, (1 - START_UP_SHARE) * end], least)
    if plain and plain.trend.shape is Shape.LEVEL:
        floor = min(
            plain.trend.floor, _floor_under_spikes([one for one in points if one[0] >= plain.since], least)
        )
        plain = structs.replace(plain, trend=structs.replace(plain.trend, floor=floor))
    lows = lows_of(points, least)
    if lows is None or (plain and plain.trend.shape is Shape.RISING and plain.since == MOST * end):
        return plain
    starts = [START_UP_SHARE * end, MOST * end]
    course = _course(lows.points, lambda since: trend_of_lows(lows, since, least), starts, least + lows.error)
    return structs.replace(course, by_lows=True) if course else plain


def _floor_under_spikes(points: Sequence[Point], least: float) -> float:
    """The floor if rare spikes, such as a checkpoint's brief copy of the model, are left out."""
    sizes = sorted(size for _, size in points)
    if len(sizes) < FEWEST_SAMPLES:
        return inf
    return (least + NOISE_MARGIN * (high(sizes) - sizes[0])) / (points[-1][0] - points[0][0])


def _course(
    points: Sequence[Point],
    trend_from: Callable[[float], Trend | None],
    starts: Sequence[float],
    least: float,
) -> Course | None:
    """Judges from the first of `starts`. If the track bends after that, its last phase is judged alone."""
    since, end = starts[0], points[-1][0]
    trend = trend_from(since)
    if trend is None:
        return None
    kept = _never_given_back(points)
    height = kept[-FEWEST_EVENTS:][0][1] - kept[0][1]
    tolerance = max(least, MATTERS_SHARE * height)
    began = max(x for x, y in kept if y <= kept[0][1] + min(tolerance, MATTERS_SHARE * height))
    stopped = min(x for x, y in kept if y >= kept[0][1] + height - tolerance)
    if trend.shape is not Shape.LEVEL and _has_rested(kept, stopped, tolerance):
        after = trend_from(next(x for x, _ in points if x > stopped))
        if after and (after.shape is Shape.LEVEL or after.rate.value * (end - stopped) < least):
            trend, since = structs.replace(after, shape=Shape.LEVEL), stopped
    if trend.shape in (Shape.SLOWING, Shape.JUMPED):
        late = trend_from(starts[1])
        if late and late.shape is Shape.RISING and _is_another_phase(points, starts, late):
            trend, since = late, starts[1]
    goes_on = trend.shape in (Shape.RISING, Shape.SLOWING)
    return Course(
        trend=trend, since=since, began=began, stopped=end if goes_on else max(began, stopped), height=height
    )


def _never_given_back(points: Sequence[Point]) -> list[Point]:
    """Lowers each point to the minimum of itself and all later points."""
    lowest = list(accumulate((y for _, y in reversed(points)), min))[::-1]
    return [(x, y) for (x, _), y in zip(points, lowest, strict=True)]


def _has_rested(kept: Sequence[Point], stopped: float, tolerance: float) -> bool:
    """Whether the track has been level for much longer than any pause that it made while it grew."""
    end = kept[-1][0]
    rises: list[float] = []
    level = kept[0][1]
    for x, y in kept:
        if y - level > tolerance:
            rises, level = [*rises, x], y
    pauses = [after - before for before, after in pairwise(rises) if after > START_UP_SHARE * end > 0]
    if len(rises) == 2 and rises[0] <= START_UP_SHARE * end:  # too few rises to show a usual pause
        pauses = []
    enough = max(SHUTDOWN_SHARE * end, max(pauses, default=0) / MOST / STEADY_RATIO)
    return end - stopped >= enough and sum(x > stopped for x, _ in kept) >= min(
        FEWEST_SAMPLES, len(kept) // 4
    )


def _is_another_phase(points: Sequence[Point], starts: Sequence[float], late: Trend) -> bool:
    """Whether the late rate is far from the earlier one. Any short piece of a curve looks straight."""
    before = [point for point in points if MOST * starts[0] <= point[0] <= starts[1]]
    if len(before) < 2:
        return False
    slower, faster = sorted(
        [(before[-1][1] - before[0][1]) / (before[-1][0] - before[0][0]), late.rate.value]
    )
    return slower < LEAST_SHARE * faster or theil_sen(before).value < LEAST_SHARE * late.rate.value
