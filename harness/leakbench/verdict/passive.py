"""Judges a job that was only watched: nothing was collected or trimmed, and time stands in for steps."""

from collections.abc import Sequence
from math import inf
from statistics import median

from msgspec import structs

from leakbench.measure.series import MAIN, Ending, Series
from leakbench.verdict.assessment import Assessed, assess
from leakbench.verdict.conclusion import conclude, resident_rate
from leakbench.verdict.lookalikes import Phases
from leakbench.verdict.model import Judgement
from leakbench.verdict.signals import OBJECTS, Signal
from leakbench.verdict.thresholds import FEWEST_EVENTS, MATTERS_BYTES, SAMPLES, SHUTDOWN_SHARE, START_UP_SHARE
from leakbench.verdict.tracks import View
from leakbench.verdict.trend import Shape


def _least_growth(signal: Signal, seconds: float) -> float:
    """Uncollected garbage and work in flight make small growth meaningless."""
    return max(signal.least, MATTERS_BYTES) if signal.unit == "bytes" else signal.least


def steady_views(series: Series) -> list[View]:
    """From the end of the imports until shutdown."""
    views: list[View] = [(sample.time_s, sample.seen) for sample in series.samples if MAIN in sample.seen]
    if views and series.ending is Ending.EXITED:
        views = [view for view in views if view[0] <= (1 - SHUTDOWN_SHARE) * views[-1][0]]
    if not views:
        return []

    def loaded(view: View) -> float:
        return sum(reading.get("file_mappings", 0) for reading in view[1].values())

    usual = median(map(loaded, views[len(views) // 2 :]))
    first = next(index for index, view in enumerate(views) if loaded(view) >= usual)
    return views[min(first + 1, len(views) // 2) :]


def judge_watched(series: Series) -> Judgement:
    views = steady_views(series)
    if len(views) < SAMPLES / 2:
        return conclude(series, [], None, ["It ran too briefly for a verdict."])
    start = views[0][0]
    views = [(time_s - start, view) for time_s, view in views]
    since = views[-1][0] / 2
    warmed = max(1, sum(time_s <= START_UP_SHARE * views[-1][0] for time_s, _ in views))
    phases = Phases(
        warm_up=views[:warmed],
        undisturbed=views[warmed - 1 :],
        seen=views,
        live=[],
        window=[view for view in views if view[0] >= since],
        neighbours=inf,
    )
    assessed = [
        one for one in assess(views, since, least_growth=_least_growth) if one.track.signal is not OBJECTS
    ]
    judgement = conclude(series, [_settled(one, views) for one in assessed], phases, [])
    return structs.replace(judgement, resident_growth=resident_rate(views))


def _settled(one: Assessed, views: Sequence[View]) -> Assessed:
    """A job cannot be made to run longer, so a rise is a plateau once it has been over for as long."""
    end_s = views[-1][0]
    points = [point for point in one.track.points if point[0] >= START_UP_SHARE * end_s]
    if one.trend.shape is not Shape.JUMPED or not points:
        return one
    start, top = points[0][1], median(size for _, size in points[-FEWEST_EVENTS:])
    began_s, over_s = (
        next(time_s for time_s, size in points if size >= min(top, start + share * (top - start)))
        for share in (SHUTDOWN_SHARE, 1 - SHUTDOWN_SHARE)
    )
    if end_s - over_s < over_s - began_s:
        return one
    return structs.replace(one, trend=structs.replace(one.trend, shape=Shape.LEVEL))
