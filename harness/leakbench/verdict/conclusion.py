"""Puts the trends and the look-alikes of a run together into one judgement."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf

from leakbench.measure.series import Reading, Series
from leakbench.pools import uses_gpu
from leakbench.terms import Cause, Verdict
from leakbench.verdict.assessment import Assessed
from leakbench.verdict.containers import Growth
from leakbench.verdict.holders import holders_of, with_ceilings
from leakbench.verdict.leaks import add_rates, growth_findings
from leakbench.verdict.lookalikes import Phases, find_lookalikes
from leakbench.verdict.model import Finding, Judgement, Rate
from leakbench.verdict.signals import DESCRIPTORS, HEAP, MAPPED, PYTHON, RESIDENT, THREADS, TOUCHED, Signal
from leakbench.verdict.thresholds import PAGES_BYTES
from leakbench.verdict.tracks import View, own_bytes, resident_bytes
from leakbench.verdict.trend import theil_sen

# What each counter's absence means for the verdict.
_IF_UNAVAILABLE = {
    "heap": (
        "The heap counter is unavailable, so the detection floor is higher. "
        "It needs a Python that uses the malloc of glibc 2.33 or later."
    ),
    "python": (
        "This Python's allocator reports no sizes (as with mimalloc), "
        "so the size of Python objects is estimated from resident memory."
    ),
    "pss_anonymous": "/proc/PID/smaps_rollup is unavailable, so pages copied after a fork cannot be seen.",
    "rss_file": "This kernel does not break RSS down, so pages of mapped files cannot be told from the rest.",
}
_NO_AGENT = (
    "leakbench could not look inside any Python process, so it measured only resident memory. "
    "The detection floor is higher."
)


def conclude(
    series: Series,
    assessed: Sequence[Assessed],
    phases: Phases | None,
    doubts: Sequence[str],
    containers: Sequence[Growth] = (),
) -> Judgement:
    """`doubts` are reasons why the run cannot be called clean. They do not weaken a leak."""
    findings = _findings(series, assessed, phases, containers) if phases else []
    verdict = findings[0].verdict if findings else Verdict.FLAT
    rising = [one for one in assessed if one.leaks] or [one for one in assessed if one.undecided]
    readings = [reading for sample in series.samples for reading in sample.seen.values()]
    lost = [name for name in series.unreadable if any(r.get(name) for r in readings)]
    doubts = [
        *doubts,
        *(f"The counter {name} became unreadable, so a leak could be missed." for name in lost),
    ]
    doubts = [] if verdict is Verdict.LEAK else doubts
    missing = _unavailable(readings)
    return Judgement(
        verdict=Verdict.INCONCLUSIVE if doubts else verdict,
        findings=tuple(findings),
        growth=_live_rate(findings, assessed, phases.window) if phases else None,
        floor=_floor(assessed, containers, _has_other_allocators(readings)),
        counted_floor=_floor(assessed, containers, False),
        holders=holders_of(containers, rising, series.processes),
        evidence=None
        if verdict is not Verdict.LEAK
        else "holder"
        if any(h.path and h.accused for h in holders_of(containers, rising, series.processes)[:1])
        else "trend",
        in_jumps=any(one.leaks and one.trend.in_jumps for one in assessed),
        resident_growth=None,
        thread_growth=_handle_rate(THREADS, assessed),
        descriptor_growth=_handle_rate(DESCRIPTORS, assessed),
        peak_bytes=series.peak_bytes,
        seconds_per_step=None,
        unavailable=tuple(dict.fromkeys([*missing, *series.unreadable])),
        notes=tuple(_notes(series, readings, doubts, missing)),
    )


def _notes(
    series: Series, readings: Sequence[Reading], doubts: Sequence[str], missing: Sequence[str]
) -> Iterator[str]:
    has_agents = any("python_blocks" in reading or HEAP.name in reading for reading in readings)
    yield from series.notes
    if readings and not has_agents and not series.attached:
        yield _NO_AGENT
    yield from doubts
    for name in missing:
        if name in _IF_UNAVAILABLE and (has_agents or name not in (HEAP.name, PYTHON.name)):
            yield _IF_UNAVAILABLE[name]
    for name, why in series.unreadable.items():
        yield f"leakbench could not read the memory counter {name} ({why})."
    for name, why in series.uncounted.items():
        if name in series.samples[-1].seen:
            yield f"The containers of {name} could not be counted ({why}), so only its trend was judged."
    if any(reading.get("python_arenas") == 0 for reading in readings):
        yield "With PYTHONMALLOC=malloc, Python's objects cannot be told from the native heap."


def _findings(
    series: Series, assessed: Sequence[Assessed], phases: Phases, containers: Sequence[Growth]
) -> list[Finding]:
    held: dict[str, float] = defaultdict(float)
    for one in containers:
        if one.harmless and one.rising:
            held[one.container.process] += 0  # the key tells `leaks._cause` to ignore the object count
        elif not one.harmless and one.entries_per_step:
            # All growth is put down to an autograd graph or a chain, even if little of it could be weighed.
            whole = one.is_opaque and {*one.container.traits} != {"native"}
            held[one.container.process] += inf if whole else one.bytes_per_step * (1 - one.gpu_share)
    leaking = [one for one in assessed if one.leaks]
    undecided = [one for one in assessed if one.undecided]
    leaks = growth_findings(Verdict.LEAK, leaking, phases.window, series.processes, held)
    doubts = growth_findings(Verdict.INCONCLUSIVE, undecided, phases.window, series.processes, held)
    # One leak shows in several counters, and not equally clearly in each.
    doubts = [doubt for doubt in doubts if doubt.cause not in {leak.cause for leak in leaks}]
    rising = {(one.track.signal.name, one.track.process) for one in leaking + undecided}
    findings = (
        leaks
        + doubts
        + with_ceilings(find_lookalikes(phases, rising, series.processes), containers, series.processes)
    )
    return sorted(findings, key=lambda finding: finding.verdict.rank)


def resident_rate(views: Sequence[View]) -> float | None:
    """The growth of RSS from the first view to the last. Growth that has since stopped still counts."""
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
    shown = {(one.track.signal, one.track.process) for one in leaking}
    others = [one for one in in_bytes if (one.track.signal, one.track.process) not in shown]
    rising = leaking + [one for one in others if one.track.signal.exact and one.trend.rate.low > 0]
    counted = [
        one for one in in_bytes if one.track.signal.exact or one.track.signal is RESIDENT or one.undecided
    ]
    return add_rates(one.trend.rate for one in (rising if leaking else counted))


def _floor(assessed: Sequence[Assessed], containers: Sequence[Growth], with_uncounted: bool) -> float | None:
    """The highest floor of the signals that could hide a leak. For a leak, the lowest that showed it."""
    if floors := [one.trend.floor for one in assessed if one.leaks and one.track.signal.unit == "bytes"]:
        return min(floors)
    signals = [HEAP, PYTHON, RESIDENT, *[TOUCHED] * with_uncounted]
    floors = [one.trend.floor for one in assessed if one.track.signal in signals]
    return max([*floors, *(one.unseen for one in containers)]) if floors else None


def _has_other_allocators(readings: Sequence[Reading]) -> bool:
    """Whether an allocator that has no counter has mapped address space of its own."""
    return any((MAPPED.read(reading) or 0) > PAGES_BYTES for reading in readings)


def _handle_rate(signal: Signal, assessed: Sequence[Assessed]) -> float | None:
    own = [one for one in assessed if one.track.signal is signal]
    return sum(one.trend.rate.value for one in own if one.leaks) if own else None


def _unavailable(readings: Sequence[Reading]) -> tuple[str, ...]:
    on_gpu = any(map(uses_gpu, readings))
    in_torch = any("cuda_allocated" in reading for reading in readings)
    names = [*_IF_UNAVAILABLE, *["pinned"] * in_torch, *["cuda_driver"] * on_gpu]
    return tuple(name for name in names if readings and not any(name in r for r in readings))
