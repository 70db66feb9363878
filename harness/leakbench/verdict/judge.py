"""Maps a series to a verdict. It does no I/O, so a stored result can be judged again."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from statistics import median

from msgspec import structs

from leakbench.measure.series import Ending, Series
from leakbench.terms import Verdict
from leakbench.verdict.assessment import Assessed, assess, later_half
from leakbench.verdict.budgets import steady_since
from leakbench.verdict.conclusion import conclude, resident_rate
from leakbench.verdict.containers import Growth, Yardstick, judge_containers
from leakbench.verdict.holders import may_hide_in_a_cache
from leakbench.verdict.lookalikes import Phases
from leakbench.verdict.model import Judgement
from leakbench.verdict.signals import MAPPED
from leakbench.verdict.thresholds import (
    BLOCKS,
    FEWEST_EVENTS,
    FEWEST_SAMPLES,
    LEAST_SHARE,
    MATTERS_BYTES,
    MOST,
    QUICK_STEPS,
    STEADY_RATIO,
    UNDISTURBED_SHARE,
    WARM_UP_STEPS,
)
from leakbench.verdict.tracks import View, by_process, lasting_processes, live_views, points_of
from leakbench.verdict.trend import Shape, classify

_OUT_OF_ROOM = (Ending.GROWTH_BUDGET, Ending.HANDLE_BUDGET, Ending.MAX_MEMORY)
_COUNT_FAILED = (
    "A container with a limit was still filling when the count of containers failed, "
    "so it may account for this growth."
)
_TOO_LITTLE = "The growth is small for a run of this length, so a library may only have been warming up."


def judge(series: Series, proved: bool = False, more_time: str = "") -> Judgement:
    """`proved` says that a tracing pass found the growing memory lost. `more_time` says how to run longer."""
    live = live_views(series)
    warm_up, undisturbed, seen = _split_warm_up(series)
    out_of_room = series.ending in _OUT_OF_ROOM
    # A run that hit the hard stop has no way to get a further sample.
    fewest = FEWEST_EVENTS if series.ending is Ending.MAX_MEMORY else BLOCKS
    steady = steady_since(live, series.budgets, fewest) if out_of_room else None
    if steady is None and len(live) < FEWEST_SAMPLES:
        judgement = conclude(series, [], None, [f"{series.steps:,} steps are too few for a verdict."])
    else:
        since = later_half(live) if steady is None else steady
        window = [view for view in live if view[0] >= since]
        phases = Phases(warm_up=warm_up, undisturbed=undisturbed, seen=seen, live=live, window=window)
        yardstick = _yardstick(series, since, at_budget=steady is not None)
        # The containers of a worker that is restarted go with it.
        containers = judge_containers(series, lasting_processes(live, since), yardstick)
        assessed = assess(live, yardstick, containers)
        assessed = [_with_early_jumps(one, undisturbed, since) for one in assessed]
        assessed = [one for one in assessed if not _only_reserves(one, live)]
        unproved = {} if proved else _unproved(series, assessed, containers)
        assessed = [_in_doubt(one) if id(one) in unproved else one for one in assessed]
        doubts = list(dict.fromkeys(unproved.values()))
        explained = sum(one.gained_bytes for one in containers if one.harmless) >= MOST * series.budgets.bytes
        if series.ending in (Ending.TIMEOUT, Ending.MAX_MEMORY) or (out_of_room and not explained):
            doubts.append("The run reached a limit on its time or its growth before a trend was clear.")
        judgement = conclude(series, assessed, phases, doubts, containers)
        if climbing := {id(one) for one in assessed if _is_no_plateau(one, judgement, series.steps)}:
            assessed = [_in_doubt(one) if id(one) in climbing else one for one in assessed]
            judgement = conclude(series, assessed, phases, doubts, containers)
    if judgement.verdict is Verdict.LEAK and not (proved or out_of_room) and series.steps < QUICK_STEPS:
        caution = (
            f"A cache of more than {series.steps:,} entries would look the same. "
            f"A longer run would rule that out. {more_time}"
        ).rstrip()
        judgement = structs.replace(judgement, notes=(*judgement.notes, caution))
    return structs.replace(
        judgement,
        resident_growth=resident_rate(undisturbed if len(undisturbed) > 1 else seen),
        seconds_per_step=_step_time_s(series),
    )


def level_processes(series: Series) -> set[str]:
    """The processes in which no signal has risen since the first collection."""
    live = live_views(series)
    if len(live) < FEWEST_SAMPLES:
        return set()
    since = later_half(live)
    moving = {
        one.track.process
        for one in assess(live, _yardstick(series, since))
        for values in [[value for _, value in one.track.points]]
        if one.trend.shape is not Shape.LEVEL or max(values) - values[0] >= MATTERS_BYTES
    }
    return set(lasting_processes(live, since)) - moving


def _yardstick(series: Series, since: float, at_budget: bool = False) -> Yardstick:
    return Yardstick(
        since=since,
        end=series.steps,
        trend_of=lambda points, least, in_jumps: classify(points, since, least, in_jumps, at_budget),
    )


def _with_early_jumps(one: Assessed, undisturbed: Sequence[View], since: float) -> Assessed:
    """Judges a track that jumps again, with the samples from before the first collection added.

    A buffer that doubles jumps only twice after that collection, however long the run is.
    """
    track = one.track
    # A jump just before the window's first sample leaves the window level, though the next is not yet due.
    at_the_edge = any(
        x1 < since <= x2 and y2 - y1 > MATTERS_BYTES for (x1, y1), (x2, y2) in pairwise(track.points)
    )
    has_jumped = one.trend.shape is Shape.JUMPED or (one.trend.shape is Shape.LEVEL and at_the_edge)
    if not (has_jumped and track.signal.exact and track.signal.unit == "bytes"):
        return one
    early = points_of(track.signal, by_process(undisturbed).get(track.process, []))
    points = [*(point for point in early if point[0] < track.points[0][0]), *track.points]
    trend = classify(points, since, MATTERS_BYTES, MATTERS_BYTES)
    return structs.replace(one, trend=trend) if trend and trend.in_jumps else one


def _only_reserves(one: Assessed, live: Sequence[View]) -> bool:
    """Whether the track is address space that an allocator reserves in jumps and leaves unused."""
    if not (one.track.signal is MAPPED and one.trend.in_jumps):
        return False
    used = [
        r["mapped_resident"] for _, r in by_process(live).get(one.track.process, []) if "mapped_resident" in r
    ]
    return bool(used) and used[-1] - used[0] < LEAST_SHARE * (
        one.track.points[-1][1] - one.track.points[0][1]
    )


def _unproved(series: Series, assessed: Sequence[Assessed], containers: Sequence[Growth]) -> dict[int, str]:
    """For each rising track that cannot yet be called a leak, the reason. The keys are ids of `assessed`."""
    reasons, is_short = {}, series.ending is Ending.TIME_BUDGET and series.steps < QUICK_STEPS
    for one in (one for one in assessed if one.leaks):
        small = one.track.signal.unit == "bytes" and one.trend.rate.value * series.steps < MATTERS_BYTES
        held = any(growth.leaks and growth.container.process == one.track.process for growth in containers)
        if cache := may_hide_in_a_cache(one, containers):
            full_at = series.steps + ((cache.limit or 0) - cache.entries[-1][1]) / cache.entries_per_step
            reasons[id(one)] = (
                f"{cache.container.path} is still filling, and its entries may account for this growth. "
                f"It would be full near step {full_at:,.0f}. A run of twice that length would tell."
            )
        elif one.track.process in series.uncounted and any(growth.is_filling for growth in containers):
            reasons[id(one)] = _COUNT_FAILED
        elif small and not held and (is_short or one.trend.rate.low < one.trend.floor):
            reasons[id(one)] = _TOO_LITTLE
    return reasons


def _is_no_plateau(one: Assessed, judgement: Judgement, steps: int) -> bool:
    """Whether a supposed plateau is still rising at its earlier rate. Heavy noise can hide such a trend."""
    rate, signal = one.trend.rate, one.track.signal
    if judgement.verdict is not Verdict.BOUNDED or not signal.exact or rate.low <= 0:
        return False
    plateau = judgement.findings[0]
    return plateau.signal == signal.name and rate.value * steps >= STEADY_RATIO * (plateau.amount or inf)


def _in_doubt(one: Assessed) -> Assessed:
    return structs.replace(one, trend=structs.replace(one.trend, shape=Shape.SLOWING))


def _split_warm_up(series: Series) -> tuple[list[View], list[View], list[View]]:
    """The `warm_up`, `undisturbed` and `seen` parts of `Phases`. All have the last sample of the warm-up."""
    seen: list[View] = [(sample.step, sample.seen) for sample in series.samples]
    steps = min(WARM_UP_STEPS, max(2, series.steps * UNDISTURBED_SHARE // BLOCKS))
    border = max(0, sum(step <= steps for step, _ in seen) - 1)
    collected = next((index for index, sample in enumerate(series.samples) if sample.live), len(seen))
    return seen[: border + 1], seen[border : max(border, collected) + 1], seen[border:]


def _step_time_s(series: Series) -> float | None:
    """The median time of a step, without sampling. It is taken late, since a leak may slow steps down."""
    late = series.samples[len(series.samples) // 2 :]
    times = [(b.stepping_s - a.stepping_s) / (b.step - a.step) for a, b in pairwise(late)]
    return median(times) if times else None
