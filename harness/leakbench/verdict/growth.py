"""The one definition of growth, for every signal, total and container, in a workload and in a job.

`trend.classify` gives the shape of a stretch of points. This module chooses the stretch that says what is
happening now: the later half, or the last phase if the track has bent since, or the lows of a sawtooth.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import inf
from statistics import median

from msgspec import Struct, structs

from leakbench.model.judgement import Rate
from leakbench.verdict.clock import Clock
from leakbench.verdict.thresholds import (
    BLOCKS,
    FEWEST_SAMPLES,
    NOISE_MARGIN,
    START_UP_SHARE,
)
from leakbench.verdict.trend import (
    BLOCK_SHARE,
    FEWEST_POINTS,
    OVERDUE,
    STEADY_RATIO,
    Point,
    Shape,
    Trend,
    classify,
    high,
    interpolate,
    noise_of,
    theil_sen,
)

# A track is a sawtooth once it has fallen this often.
_FEWEST_FALLS = 3
# The lows of a sawtooth are thinned to this many, so that each is the lowest of several.
_MOST_LOWS = 12

# Two stretches are different phases if the slower one has under this share of the other's rate. Any short
# piece of a curve looks straight, but the pieces of one curve differ by less.
_OTHER_PHASE = 0.3
# A phase that is shorter than this share of the run is not judged by itself.
_SHORTEST_PHASE = 0.1
# Between two samples, growth at this many times the usual rate is a jump.
_JUMP = 3
# A fall frees something else if it is this many times all that the present pace can have gained by then.
_RELEASE = 1.5

_TrendFrom = Callable[[float], Trend | None]
# No more than this many jumps are taken off a steady rise. With more, the jumps are the growth.
_MOST_STRAY_JUMPS = 3
# Memory counts as kept once it has lasted for this many samples.
_KEPT_SAMPLES = 3
# Growth begins after the first such share of it, and stops before the last.
_EDGE_SHARE = 0.02


class Lows(Struct, frozen=True):
    """The levels that a track keeps coming back to. A leak lifts them, whatever moves above it."""

    points: list[Point]
    error: float  # by how much one may lie above the true level, since samples miss the lowest moment


def lows_of(points: Sequence[Point], least: float) -> Lows | None:
    """The low points of a sawtooth. None unless the track falls again and again."""
    depths = sorted(depth for _, depth in _troughs(points, least))
    if len(depths) < _FEWEST_FALLS:
        return None
    troughs = _troughs(points, max(least, depths[-_FEWEST_FALLS] / 2))
    if len(troughs) < _FEWEST_FALLS:
        return None
    lows = [points[index] for index, _ in troughs]
    # A low that has a neighbour at its own level was not missed by the samples.
    rebound = median(
        min(points[index - 1][1], points[index + 1][1]) - points[index][1] for index, _ in troughs
    )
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


def highs_of(points: Sequence[Point], least: float) -> list[Point]:
    """The highest point of each tooth that is more than `least` high."""
    upside_down = [(x, -y) for x, y in points]
    return [points[index] for index, _ in _troughs(upside_down, least) if index < len(points) - 1]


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
    if len(points) < FEWEST_POINTS:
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


class Window(Struct, frozen=True, kw_only=True):
    """The part of a run in which growth is looked for. Its moments are steps, or seconds."""

    clock: Clock
    since: float
    span: float  # from its first sample to the last work
    # The growth is far above any noise, or the pace of the work is known to have changed.
    lenient: bool = False
    # The readings were taken in the middle of the work, so they rise and fall with it.
    in_flight: bool = False


def trend_of(points: Sequence[Point], window: Window, least: float, least_in_jumps: float) -> Trend | None:
    """None if the points are too few. `least` is the growth that counts if it is steady."""
    clock = window.clock
    progress = clock.convert(points)
    if not progress or (window.in_flight and len(progress) < FEWEST_SAMPLES):
        return None
    # A watched job's points may end before its work does.
    since = progress[-1][0] / 2 if window.in_flight else window.since
    trend = _last_phase(progress, since, window, least, least_in_jumps)
    if trend is None:
        return None
    is_unclear = trend.shape in (Shape.SLOWING, Shape.JUMPED) and window.in_flight
    if is_unclear and (by_the_wall := _rise_by_the_wall(points, window, least, least_in_jumps)):
        return by_the_wall
    start, end = clock.moment_at(trend.since, latest=True), clock.moment_at(progress[-1][0])
    scale = (progress[-1][0] - trend.since) / (end - start) if end > start else 1
    return structs.replace(
        trend,
        rate=Rate(scale * trend.rate.value, scale * trend.rate.low, scale * trend.rate.high),
        floor=scale * trend.floor,
        blur=scale * trend.blur,
        since=start,
        began=clock.moment_at(trend.began, latest=True),
        stopped=clock.moment_at(trend.stopped),
    )


def _rise_by_the_wall(
    points: Sequence[Point], window: Window, least: float, least_in_jumps: float
) -> Trend | None:
    """Short bursts of work cannot be timed well, so a steady rise in wall-clock time counts too."""
    first = points[0][0]
    points = [(at - first, size) for at, size in points if at <= window.clock.last_work]
    if len(points) < FEWEST_SAMPLES:
        return None
    trend = _last_phase(points, points[-1][0] / 2, window, least, least_in_jumps)
    if trend is None or trend.shape is not Shape.RISING:
        return None
    return structs.replace(
        trend, since=first + trend.since, began=first + trend.began, stopped=first + trend.stopped
    )


def _last_phase(
    points: Sequence[Point], since: float, window: Window, least: float, least_in_jumps: float
) -> Trend | None:
    def as_they_are(start: float) -> Trend | None:
        trend = classify(points, start, least, least_in_jumps, window.lenient)
        if trend and trend.shape in (Shape.SLOWING, Shape.JUMPED):
            beneath = classify(_without_jumps(points, start), start, least, inf)
            if beneath and beneath.shape is Shape.RISING:
                return structs.replace(trend, shape=Shape.RISING, floor=beneath.floor)
        if trend and trend.shape is Shape.LEVEL and (kept := _without_a_release(points, trend.rate.value)):
            beneath = classify(kept, start, least, inf)
            if beneath and beneath.shape is Shape.RISING:
                return structs.replace(beneath, shape=Shape.SLOWING, floor=trend.floor)
        return trend

    trend = _follow_bends(points, as_they_are, since, least)
    if trend is None or not window.in_flight:
        return trend
    if trend.shape is Shape.RISING and trend.since == since:
        return trend
    if trend.shape is Shape.LEVEL:
        judged = [point for point in points if point[0] >= trend.since]
        trend = structs.replace(trend, floor=min(trend.floor, _floor_under_spikes(judged, least)))
    lows = lows_of(points, least)
    if lows is None:
        return trend
    # There are few lows, so more of the run is needed to see them rise.
    of_lows = _follow_bends(
        lows.points, lambda start: trend_of_lows(lows, start, least), since / 2, least + lows.error, since
    )
    return structs.replace(of_lows, by_lows=True) if of_lows else trend


def _follow_bends(
    points: Sequence[Point],
    trend_from: _TrendFrom,
    since: float,
    least: float,
    late_since: float | None = None,
) -> Trend | None:
    """Judges from `since`. If the track bends after that, its last phase is judged alone."""
    end = points[-1][0]
    trend = trend_from(since)
    if trend is None:
        return None
    kept = _never_given_back(points)
    gained = kept[-_KEPT_SAMPLES:][0][1] - kept[0][1]
    tolerance = max(least, _EDGE_SHARE * gained)
    began = max(x for x, y in kept if y <= kept[0][1] + _EDGE_SHARE * gained)
    stopped = min(x for x, y in kept if y >= kept[0][1] + gained - tolerance)

    if trend.shape is not Shape.LEVEL:
        for bend in sorted({_knee(kept, since), stopped}):
            has_rested = _has_rested(kept, bend, tolerance)
            # A shorter phase cannot show that growth has stopped, but it can show a new steady pace.
            if not (has_rested or _has_slowed(kept, bend, trend)):
                continue
            start = next(x for x, _ in points if x > bend)
            after = trend_from(start)
            if after is None:
                continue
            # A short enough piece of a steady rise is under the floor too.
            keeps_pace = trend.shape is Shape.RISING and after.rate.value >= _OTHER_PHASE * trend.rate.value
            is_level = after.shape is Shape.LEVEL or after.rate.value * (end - bend) < least
            if has_rested and is_level and not keeps_pace:
                trend, since, stopped = structs.replace(after, shape=Shape.LEVEL), bend, bend
                break
            if after.shape is Shape.RISING and _is_another_phase(points, since / 2, bend, after):
                trend, since, began = after, start, bend
                break

    if trend.shape in (Shape.SLOWING, Shape.JUMPED):
        late_since = late_since or (since + end) / 2
        late = trend_from(late_since)
        has_samples = sum(x >= late_since for x, _ in points) >= FEWEST_SAMPLES or late_since <= end / 2
        rises_late = late is not None and late.shape is Shape.RISING and has_samples
        if late and rises_late and _is_another_phase(points, since / 2, late_since, late):
            trend, since = late, late_since

    goes_on = trend.shape in (Shape.RISING, Shape.SLOWING)
    stopped = end if goes_on else max(began, stopped)
    return structs.replace(trend, since=since, began=began, stopped=stopped, gained=gained)


def _never_given_back(points: Sequence[Point]) -> list[Point]:
    """Lowers each point to the minimum of itself and all later points."""
    lowest = list(accumulate((y for _, y in reversed(points)), min))[::-1]
    return [(x, y) for (x, _), y in zip(points, lowest, strict=True)]


def _knee(kept: Sequence[Point], since: float) -> float:
    """The moment after which the track keeps to a much slower pace than it has had since `since`."""
    window = [point for point in kept if point[0] >= since]
    (start, first), (end, last) = window[0], window[-1]
    slow_pace = _OTHER_PHASE * (last - first) / (end - start)
    return max(window, key=lambda point: point[1] - slow_pace * point[0])[0]


def _has_rested(kept: Sequence[Point], bend: float, tolerance: float) -> bool:
    """Whether the time since the bend is much longer than any pause that the track made before it."""
    end = kept[-1][0]
    rises: list[tuple[float, float]] = []  # the two samples that each lies between
    level = kept[0][1]
    for (before, _), (x, y) in pairwise(kept):
        if y - level > tolerance and x <= bend:
            rises.append((before, x))
            level = y
    # A gap between two samples is no pause of the workload's.
    pauses = [began - ended for (_, ended), (began, x) in pairwise(rises) if x > START_UP_SHARE * end]
    if len(rises) == 2 and rises[0][1] <= START_UP_SHARE * end:  # too few rises to show a usual pause
        pauses = []
    long_enough = end - bend >= max(_SHORTEST_PHASE * end, OVERDUE * max(pauses, default=0))
    samples = sum(x > bend for x, _ in kept)
    return long_enough and samples >= max(1, min(FEWEST_SAMPLES, len(kept) // 4))


def _has_slowed(kept: Sequence[Point], bend: float, trend: Trend) -> bool:
    """Whether it slowed all at once, and has been slow since for much longer than it ever was before."""
    end, at_the_bend = kept[-1][0], interpolate(kept, bend)
    just_before = at_the_bend - interpolate(kept, bend - (end - bend))
    if kept[-1][1] - at_the_bend >= _OTHER_PHASE * just_before:
        return False
    longest_lull = lull = 0.0
    for (x1, y1), (x2, y2) in pairwise(kept):
        if x1 >= START_UP_SHARE * end and x2 <= bend:
            lull = lull + x2 - x1 if y2 - y1 < _OTHER_PHASE * trend.rate.value * (x2 - x1) else 0
            longest_lull = max(longest_lull, lull)
    return sum(x > bend for x, _ in kept) >= FEWEST_SAMPLES and end - bend >= OVERDUE * longest_lull


def _is_another_phase(points: Sequence[Point], start: float, bend: float, late: Trend) -> bool:
    before = [point for point in points if start <= point[0] <= bend]
    if len(before) < 2:
        return False
    early_rate = (before[-1][1] - before[0][1]) / (before[-1][0] - before[0][0])
    slower, faster = sorted([early_rate, late.rate.value])
    return slower < _OTHER_PHASE * faster or theil_sen(before).value < _OTHER_PHASE * late.rate.value


def _without_jumps(points: Sequence[Point], since: float) -> Sequence[Point]:
    """Takes a few jumps off a steady rise, such as those of a table that doubles as a leak fills it."""
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairwise(points)]
    late = [slope for slope, (x, _) in zip(slopes, points, strict=False) if x >= since]
    if len(late) < FEWEST_SAMPLES or min(late) <= 0:
        return points
    usual = median(late)
    if sum(slope > _JUMP * usual for slope in late) > _MOST_STRAY_JUMPS:
        return points
    smooth = [points[0]]
    for slope, ((x1, _), (x2, _)) in zip(slopes, pairwise(points), strict=True):
        is_jump = x1 >= since and slope > _JUMP * usual
        smooth.append((x2, smooth[-1][1] + (usual if is_jump else slope) * (x2 - x1)))
    return smooth


def _without_a_release(points: Sequence[Point], rate: float) -> list[Point]:
    """Takes out one fall that is far too large to be the end of this rise. Empty if there is no such fall."""
    changes = [after - before for (_, before), (_, after) in pairwise(points)]
    fall = min(changes)
    place = changes.index(fall) + 1
    rate = max(rate, theil_sen(points[place:]).value) if len(points) - place >= FEWEST_POINTS else 0
    if rate <= 0 or -fall < _RELEASE * rate * points[place][0]:
        return []
    usual = rate * (points[place][0] - points[place - 1][0])
    return [*points[:place], *((x, y - fall + usual) for x, y in points[place:])]


def _floor_under_spikes(points: Sequence[Point], least: float) -> float:
    """The floor if rare spikes, such as a checkpoint's brief copy of the model, are left out."""
    sizes = sorted(size for _, size in points)
    if len(sizes) < FEWEST_SAMPLES:
        return inf
    return (least + NOISE_MARGIN * (high(sizes) - sizes[0])) / (points[-1][0] - points[0][0])
