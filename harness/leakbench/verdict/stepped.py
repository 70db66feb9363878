"""Prepares the timeline of a workload that leakbench ran step by step."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from msgspec import structs

from leakbench.model.judgement import TRANSIENT, WHOLE_TREE, Code, Note
from leakbench.model.series import MAIN, Ending, Series
from leakbench.verdict.budgets import OUT_OF_ROOM, steady_since
from leakbench.verdict.clock import Clock
from leakbench.verdict.growth import Window
from leakbench.verdict.signals import OF_A_PROCESS, OF_THE_TREE
from leakbench.verdict.thresholds import (
    BLOCKS,
    FEWEST_SAMPLES,
    UNDISTURBED_SHARE,
    WARM_UP_STEPS,
)
from leakbench.verdict.timeline import Phases, Subject, Timeline
from leakbench.verdict.trend import FEWEST_POINTS
from leakbench.verdict.views import View, by_process, live_views, resident_bytes

# A worker lasts if it has outlived those that ended before it by this factor. Otherwise it is due to restart.
_OUTLIVED = 1.25
# In a short run, the warm-up takes no more than one of this many parts of the undisturbed steps.
_UNDISTURBED_PARTS = 4


def timeline_of_steps(series: Series) -> Timeline:
    live = live_views(series)
    warm_up, undisturbed, seen = _split_warm_up(series)
    resident_growth = _resident_growth(undisturbed if len(undisturbed) > 1 else seen)
    steady = _steady_at_budget_since(series, live)
    if steady is None and len(live) < FEWEST_SAMPLES:
        return Timeline(
            series=series,
            stepped=True,
            doubts=[Note(Code.TOO_FEW_STEPS, amount=series.steps)],
            resident_growth=resident_growth,
            seconds_per_step=_seconds_per_step(series),
        )

    since = _later_half(live) if steady is None else steady
    window = Window(
        clock=Clock.of_steps(series.steps),
        since=since,
        span=live[-1][0] - min(step for step, _ in live if step >= since),
        lenient=steady is not None,
    )
    everyone = list(by_process(live))
    lasting = _lasting_processes(live, since)
    subjects = [
        Subject(name=name, processes=[name], views=live, window=window, signals=OF_A_PROCESS, is_single=True)
        for name in lasting
    ]
    if transient := [name for name in everyone if name not in lasting]:
        subjects.append(
            Subject(name=TRANSIENT, processes=transient, views=live, window=window, signals=OF_A_PROCESS)
        )
    tree = Subject(name=WHOLE_TREE, processes=everyone, views=live, window=window, signals=OF_THE_TREE)
    judged = [view for view in live if view[0] >= since]
    phases = Phases(warm_up=warm_up, undisturbed=undisturbed, seen=seen, live=live, window=judged)
    return Timeline(
        series=series,
        stepped=True,
        subjects=[*subjects, tree],
        groups=[tree],
        phases=[phases],
        tree_phases=[phases],
        resident_growth=resident_growth,
        seconds_per_step=_seconds_per_step(series),
    )


def as_if_collected(series: Series) -> Series:
    """The samples up to the first collection, with each after the warm-up standing for a live one."""
    samples = []
    for sample in series.samples:
        samples.append(structs.replace(sample, live=sample.seen if sample.step > WARM_UP_STEPS else None))
        if sample.live:
            break
    return structs.replace(series, samples=samples)


def _steady_at_budget_since(series: Series, live: Sequence[View]) -> float | None:
    """A run that grew until a budget ended it is judged on the second half of that growth."""
    if series.ending not in OUT_OF_ROOM:
        return None
    # A run that hit the hard stop has no way to get a further sample.
    return steady_since(live, series.budgets, FEWEST_POINTS if series.ending is Ending.MAX_MEMORY else BLOCKS)


def _later_half(views: Sequence[View]) -> float:
    """The step at which the window starts: half way, or earlier if that gives each block two samples."""
    return min(views[-1][0] / 2, views[-min(2 * BLOCKS, len(views))][0])


def _lasting_processes(views: Sequence[View], since: float) -> list[str]:
    """The processes that run from `since` to the end, and are not about to be restarted."""
    readings = by_process(views)
    start = min(step for step, _ in views if step >= since)
    lifetimes = {name: own[-1][0] - own[0][0] for name, own in readings.items()}
    longest_ended = max((lifetimes[name] for name in readings if name not in views[-1][1]), default=0)
    lasting = []
    for name, own in readings.items():
        first_step = own[0][0]
        if first_step > start or name not in views[-1][1]:
            continue
        if name == MAIN or first_step == views[0][0] or lifetimes[name] > _OUTLIVED * longest_ended:
            lasting.append(name)
    return lasting


def _split_warm_up(series: Series) -> tuple[list[View], list[View], list[View]]:
    """The `warm_up`, `undisturbed` and `seen` parts of `Phases`. All have the last sample of the warm-up."""
    seen: list[View] = [(sample.step, sample.seen) for sample in series.samples]
    steps = min(WARM_UP_STEPS, max(2, series.steps * UNDISTURBED_SHARE // _UNDISTURBED_PARTS))
    border = max(0, sum(step <= steps for step, _ in seen) - 1)
    collected = next((index for index, sample in enumerate(series.samples) if sample.live), len(seen))
    return seen[: border + 1], seen[border : max(border, collected) + 1], seen[border:]


def _resident_growth(views: Sequence[View]) -> float | None:
    """The growth of RSS from the first view to the last. Growth that has since stopped still counts."""
    if len(views) < 2:
        return None
    (start, first), (end, last) = views[0], views[-1]
    return (resident_bytes(last) - resident_bytes(first)) / (end - start)


def _seconds_per_step(series: Series) -> float | None:
    """The median time of a step, without sampling. It is taken late, since a leak may slow steps down."""
    late = series.samples[len(series.samples) // 2 :]
    times = [
        (after.stepping_s - before.stepping_s) / (after.step - before.step)
        for before, after in pairwise(late)
    ]
    return median(times) if times else None
