"""Puts the trends and the look-alikes of a run together into one judgement."""

from collections.abc import Sequence

from leakbench.measure.series import Reading, Series
from leakbench.pools import POOLS, Place
from leakbench.terms import Cause, Verdict
from leakbench.verdict.assessment import Assessed
from leakbench.verdict.leaks import add_rates, growth_findings
from leakbench.verdict.lookalikes import Phases, find_lookalikes
from leakbench.verdict.model import Finding, Judgement, Rate
from leakbench.verdict.signals import DESCRIPTORS, HEAP, PYTHON, RESIDENT, THREADS, Signal
from leakbench.verdict.tracks import View, resident_bytes
from leakbench.verdict.trend import theil_sen

# What each counter's absence means for the verdict.
_COUNTERS = {
    "heap": "The heap counter is unavailable (it needs Python on glibc 2.33's malloc): the floor is higher.",
    "python": "Python's allocator gives no sizes (as with mimalloc), so objects are weighed by their pages.",
    "pss_anonymous": "smaps_rollup is unavailable, so copy-on-write cannot be seen.",
    "rss_file": "The kernel does not split RSS, so file pages cannot be named.",
}


def conclude(
    series: Series, assessed: Sequence[Assessed], phases: Phases | None, doubts: Sequence[str]
) -> Judgement:
    """`doubts` are reasons why the run cannot be called clean. They do not weaken a leak."""
    findings = _findings(series, assessed, phases) if phases else []
    verdict = findings[0].verdict if findings else Verdict.FLAT
    readings = [reading for sample in series.samples for reading in sample.seen.values()]
    lost = [name for name in series.unreadable if any(r.get(name) for r in readings)]
    doubts = [*doubts, *(f"The counter {name} was in use when it stopped being readable." for name in lost)]
    doubts = [] if verdict is Verdict.LEAK else doubts
    missing = _unavailable(readings)
    notes = [*series.notes, *doubts, *(_COUNTERS[name] for name in missing if name in _COUNTERS)]
    notes += [
        f"leakbench could not read its counter {name} ({why})." for name, why in series.unreadable.items()
    ]
    if any(reading.get("python_arenas") == 0 for reading in readings):
        notes.append("With PYTHONMALLOC=malloc, Python's objects cannot be told from the native heap.")
    return Judgement(
        verdict=Verdict.INCONCLUSIVE if doubts else verdict,
        findings=tuple(findings),
        growth=_live_rate(findings, assessed, phases.window) if phases else None,
        floor=floor(assessed),
        resident_growth=None,
        thread_growth=_handle_rate(THREADS, assessed),
        descriptor_growth=_handle_rate(DESCRIPTORS, assessed),
        peak_bytes=series.peak_bytes,
        seconds_per_step=None,
        unavailable=tuple(dict.fromkeys([*missing, *series.unreadable])),
        notes=tuple(notes),
    )


def _findings(series: Series, assessed: Sequence[Assessed], phases: Phases) -> list[Finding]:
    leaking = [one for one in assessed if one.leaks]
    undecided = [one for one in assessed if one.undecided]
    leaks = growth_findings(Verdict.LEAK, leaking, phases.window, series.processes)
    doubts = growth_findings(Verdict.INCONCLUSIVE, undecided, phases.window, series.processes)
    # One leak shows in several counters, and not equally clearly in each.
    doubts = [doubt for doubt in doubts if doubt.cause not in {leak.cause for leak in leaks}]
    rising = {(one.track.signal.name, one.track.process) for one in leaking + undecided}
    findings = leaks + doubts + find_lookalikes(phases, rising, series.processes)
    return sorted(findings, key=lambda finding: list(Verdict).index(finding.verdict))


def resident_rate(views: Sequence[View]) -> float | None:
    """From end to end, as a user would work it out: growth that has stopped still counts."""
    if len(views) < 2:
        return None
    (start, first), (end, last) = views[0], views[-1]
    return (resident_bytes(last) - resident_bytes(first)) / (end - start)


def _live_rate(
    findings: Sequence[Finding], assessed: Sequence[Assessed], window: Sequence[View]
) -> Rate | None:
    if not assessed:
        return None
    if findings and findings[0].verdict is Verdict.LEAK and findings[0].cause is Cause.PROCESSES:
        return theil_sen([(step, sum(map(own_bytes, view.values()))) for step, view in window])
    in_bytes = [one for one in assessed if one.track.signal.unit == "bytes"]
    leaking = [one for one in in_bytes if one.leaks]
    # Beside a leak, another track counts only if it surely rises too: noise would blur the rate.
    rising = [one for one in in_bytes if one.leaks or (one.track.signal.exact and one.trend.rate.low > 0)]
    counted = [
        one for one in in_bytes if one.track.signal.exact or one.track.signal is RESIDENT or one.undecided
    ]
    return add_rates(one.trend.rate for one in (rising if leaking else counted))


def own_bytes(reading: Reading) -> int:
    return reading.get("pss_anonymous") or reading.get("rss_anonymous", 0)


def floor(assessed: Sequence[Assessed]) -> float | None:
    floors = [one.trend.floor for one in assessed if one.track.signal in (HEAP, PYTHON, RESIDENT)]
    return max(floors, default=None)


def _handle_rate(signal: Signal, assessed: Sequence[Assessed]) -> float | None:
    own = [one for one in assessed if one.track.signal is signal]
    return sum(one.trend.rate.value for one in own if one.leaks) if own else None


def _unavailable(readings: Sequence[Reading]) -> tuple[str, ...]:
    on_gpu = any(pool.live in reading for pool in POOLS if pool.place is Place.GPU for reading in readings)
    names = [*_COUNTERS, *(("pinned", "cuda_driver") if on_gpu else ())]
    return tuple(name for name in names if readings and not any(name in r for r in readings))
