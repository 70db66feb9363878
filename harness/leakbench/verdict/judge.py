"""Maps a series to a verdict. It does no I/O, so a stored result can be judged again."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from leakbench.measure.series import MAIN, Ending, Reading, Series
from leakbench.terms import Cause, Verdict
from leakbench.verdict.assessment import FEWEST_SAMPLES, Assessed, assess, later_half
from leakbench.verdict.budgets import FEWEST_SAMPLES_AT_BUDGET, steady_since
from leakbench.verdict.curves import resident_bytes
from leakbench.verdict.leaks import add_rates, growth_findings
from leakbench.verdict.lookalikes import Evidence, find_lookalikes
from leakbench.verdict.model import Finding, Judgement, Rate
from leakbench.verdict.signals import DESCRIPTORS, HEAP, PYTHON, RESIDENT, THREADS, Signal
from leakbench.verdict.tracks import View, live_views, undisturbed_views
from leakbench.verdict.trend import theil_sen

WARM_UP_STEPS = 8
_OUT_OF_ROOM = (Ending.GROWTH_BUDGET, Ending.HANDLE_BUDGET, Ending.MAX_MEMORY)
# What each counter's absence means for the verdict.
_COUNTERS = {
    "heap": "The heap counter is unavailable (glibc before 2.33, or another malloc), so the floor is higher.",
    "python": "Python's allocator could not be read, so small objects count as resident memory.",
    "pss_anonymous": "smaps_rollup is unavailable, so copy-on-write cannot be seen.",
    "rss_file": "The kernel does not split RSS, so file pages cannot be named.",
}


def judge(series: Series) -> Judgement:
    live = live_views(series)
    out_of_room = series.ending in _OUT_OF_ROOM
    # A run that hit the hard stop has no way to get a fourth sample.
    fewest = FEWEST_SAMPLES_AT_BUDGET - (series.ending is Ending.MAX_MEMORY)
    steady = steady_since(live, fewest) if out_of_room else None
    if steady is None and len(live) < FEWEST_SAMPLES:
        return _summarise(series, [], [], [], [f"{series.steps:,} steps are too few for a verdict."])
    since = later_half(live) if steady is None else steady
    assessed = assess(live, since, lenient=steady is not None)
    window = [view for view in live if view[0] >= since]
    findings = find_all(series, assessed, window)
    cut_short = out_of_room or series.ending is Ending.TIMEOUT
    doubts = ["It was stopped before a trend was clear."] if cut_short else []
    return _summarise(series, findings, assessed, window, doubts)


def split_warm_up(undisturbed: Sequence[View]) -> tuple[Sequence[View], Sequence[View]]:
    """Start-up and what follows it. They share the sample at the border."""
    steps = min(WARM_UP_STEPS, max(2, undisturbed[-1][0] // 4))
    count = max(1, sum(step <= steps for step, _ in undisturbed))
    return undisturbed[:count], undisturbed[count - 1 :]


def find_all(series: Series, assessed: Sequence[Assessed], window: Sequence[View]) -> list[Finding]:
    leaking = [one for one in assessed if one.leaks]
    undecided = [one for one in assessed if one.undecided]
    warm_up, undisturbed = split_warm_up(undisturbed_views(series))
    evidence = Evidence(
        warm_up=warm_up,
        undisturbed=undisturbed,
        seen=[(sample.step, sample.seen) for sample in series.samples[len(warm_up) - 1 :]],
        live=live_views(series),
        window=window,
        rising=frozenset((one.track.signal.name, one.track.process) for one in leaking + undecided),
        processes=series.processes,
    )
    leaks = growth_findings(Verdict.LEAK, leaking, window, series.processes)
    doubts = growth_findings(Verdict.INCONCLUSIVE, undecided, window, series.processes)
    # One leak shows in several counters, and not equally clearly in each.
    doubts = [doubt for doubt in doubts if doubt.cause not in {leak.cause for leak in leaks}]
    findings = leaks + doubts + find_lookalikes(evidence)
    return sorted(findings, key=lambda finding: list(Verdict).index(finding.verdict))


def _summarise(
    series: Series,
    findings: Sequence[Finding],
    assessed: Sequence[Assessed],
    window: Sequence[View],
    doubts: Sequence[str],
) -> Judgement:
    verdict = findings[0].verdict if findings else Verdict.FLAT
    if verdict is Verdict.LEAK:
        doubts = []
    missing = unavailable(series)
    seen = split_warm_up(undisturbed_views(series))[1]
    resident = [(step, resident_bytes(view)) for step, view in seen]
    step_times = [
        (b.stepping_s - a.stepping_s) / (b.step - a.step)
        for a, b in pairwise(series.samples[len(series.samples) // 2 :])
    ]
    return Judgement(
        verdict=Verdict.INCONCLUSIVE if doubts else verdict,
        findings=tuple(findings),
        bytes_per_step=live_rate(findings, assessed, window),
        floor_bytes_per_step=floor(assessed),
        resident_bytes_per_step=_slope(resident),
        threads_per_step=handle_rate(THREADS, assessed),
        descriptors_per_step=handle_rate(DESCRIPTORS, assessed),
        peak_bytes=series.peak_bytes,
        seconds_per_step=median(step_times) if step_times else None,
        unavailable=missing,
        notes=(*series.notes, *doubts, *(_COUNTERS[name] for name in missing if name in _COUNTERS)),
    )


def _slope(points: Sequence[tuple[float, float]]) -> float | None:
    """From end to end, as a user would work it out: growth that has stopped still counts."""
    return (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0]) if len(points) > 1 else None


def live_rate(
    findings: Sequence[Finding], assessed: Sequence[Assessed], window: Sequence[View]
) -> Rate | None:
    if not assessed:
        return None
    if findings and findings[0].verdict is Verdict.LEAK and findings[0].cause is Cause.PROCESSES:
        return theil_sen([(step, sum(map(_own_bytes, view.values()))) for step, view in window])
    in_bytes = [one for one in assessed if one.track.signal.unit == "bytes"]
    leaking = [one for one in in_bytes if one.leaks]
    # Beside a leak, another track counts only if it surely rises too: noise would blur the rate.
    rising = [one for one in in_bytes if one.leaks or (one.track.signal.exact and one.trend.rate.low > 0)]
    counted = [
        one for one in in_bytes if one.track.signal.exact or one.track.signal is RESIDENT or one.undecided
    ]
    return add_rates(one.trend.rate for one in (rising if leaking else counted))


def _own_bytes(reading: Reading) -> int:
    return reading.pss_anonymous or reading.rss_anonymous or 0


def floor(assessed: Sequence[Assessed]) -> float | None:
    floors = [one.trend.floor for one in assessed if one.track.signal in (HEAP, PYTHON, RESIDENT)]
    return max(floors, default=None)


def handle_rate(signal: Signal, assessed: Sequence[Assessed]) -> float | None:
    own = [one for one in assessed if one.track.signal is signal]
    return sum(one.trend.rate.value for one in own if one.leaks) if own else None


def unavailable(series: Series) -> tuple[str, ...]:
    readings = [sample.seen[MAIN] for sample in series.samples if MAIN in sample.seen]
    on_gpu = any(reading.cuda_reserved is not None for reading in readings)
    names = [*_COUNTERS, *(("pinned", "cuda_driver") if on_gpu else ())]
    return tuple(name for name in names if all(getattr(reading, name) is None for reading in readings))
