"""Maps a series to a verdict. It does no I/O, so a stored result can be judged again."""

from itertools import pairwise
from statistics import median

from msgspec import structs

from leakbench.measure.series import Ending, Series
from leakbench.terms import Verdict
from leakbench.verdict.assessment import FEWEST_SAMPLES, assess, later_half
from leakbench.verdict.budgets import FEWEST_SAMPLES_AT_BUDGET, steady_since
from leakbench.verdict.conclusion import conclude, resident_rate
from leakbench.verdict.lookalikes import Phases
from leakbench.verdict.model import Judgement
from leakbench.verdict.tracks import View, live_views

WARM_UP_STEPS = 8
# Growth must outlast a cache that takes a thousand steps to fill.
STEPS_TO_ACCUSE = 2048
_CUT_OFF = (Ending.TIME_BUDGET, Ending.STEPS, Ending.TIMEOUT, None)  # None if the workload failed
_OUT_OF_ROOM = (Ending.GROWTH_BUDGET, Ending.HANDLE_BUDGET, Ending.MAX_MEMORY)


def judge(series: Series) -> Judgement:
    live = live_views(series)
    warm_up, undisturbed, seen = _split_warm_up(series)
    out_of_room = series.ending in _OUT_OF_ROOM
    # A run that hit the hard stop has no way to get a fourth sample.
    fewest = FEWEST_SAMPLES_AT_BUDGET - (series.ending is Ending.MAX_MEMORY)
    steady = steady_since(live, series.budgets, fewest) if out_of_room else None
    if steady is None and len(live) < FEWEST_SAMPLES:
        judgement = conclude(series, [], None, [f"{series.steps:,} steps are too few for a verdict."])
    else:
        since = later_half(live) if steady is None else steady
        phases = Phases(
            warm_up=warm_up,
            undisturbed=undisturbed,
            seen=seen,
            live=live,
            window=[view for view in live if view[0] >= since],
        )
        cut_short = out_of_room or series.ending is Ending.TIMEOUT
        doubts = ["It was stopped before a trend was clear."] if cut_short else []
        judgement = conclude(series, assess(live, since, lenient=steady is not None), phases, doubts)
    if judgement.verdict is Verdict.LEAK and series.ending in _CUT_OFF and series.steps < STEPS_TO_ACCUSE:
        caution = f"A cache of more than {series.steps:,} entries would look the same. More --steps can tell."
        judgement = structs.replace(judgement, notes=(*judgement.notes, caution))
    return structs.replace(
        judgement,
        resident_growth=resident_rate(undisturbed if len(undisturbed) > 1 else seen),
        seconds_per_step=_step_time_s(series),
    )


def _split_warm_up(series: Series) -> tuple[list[View], list[View], list[View]]:
    """Start-up, what follows it undisturbed, and all that follows it. They share the sample at the border."""
    seen: list[View] = [(sample.step, sample.seen) for sample in series.samples]
    steps = min(WARM_UP_STEPS, max(2, series.steps // 12))
    border = max(0, sum(step <= steps for step, _ in seen) - 1)
    collected = next((index for index, sample in enumerate(series.samples) if sample.live), len(seen))
    return seen[: border + 1], seen[border : max(border, collected) + 1], seen[border:]


def _step_time_s(series: Series) -> float | None:
    """Late in the run, where a leak would have slowed it down. Sampling is left out."""
    late = series.samples[len(series.samples) // 2 :]
    times = [(b.stepping_s - a.stepping_s) / (b.step - a.step) for a, b in pairwise(late)]
    return median(times) if times else None
