"""Turns tracks that are still rising into findings, the likeliest root cause first."""

import mmap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from leakbench.measure.series import MAIN, Process
from leakbench.terms import Cause, Unit, Verdict
from leakbench.verdict.assessment import Assessed
from leakbench.verdict.model import Finding, ProcessNames, Rate
from leakbench.verdict.signals import HEAP, LARGE_OBJECTS, PYTHON, RESIDENT, SHARED, TOUCHED, Signal
from leakbench.verdict.thresholds import MATTERS_HANDLES, MOST
from leakbench.verdict.tracks import Point, View, by_process, points_of
from leakbench.verdict.trend import Shape, classify, rises_without

_UNCOUNTED_SPACE = Signal("mapped", Cause.MAPPING, lambda r: r.get("mapped", 0) - r.get("heap_mapped", 0))
# Likely root causes come first: a leaked process holds threads, and a leaked thread holds memory. "pages" are
# shared memory or mappings that come with at least a page per descriptor, and so explain those descriptors.
_ORDER = ["processes", "threads", "pages", "descriptors", "mappings", "bytes", "objects"]


def add_rates(rates: Iterable[Rate]) -> Rate:
    total = Rate(0, 0, 0)
    for rate in rates:
        total = Rate(total.value + rate.value, total.low + rate.low, total.high + rate.high)
    return total


def name_processes(names: Iterable[str], processes: Sequence[Process]) -> ProcessNames:
    parents = {process.name: process.parent for process in processes if process.parent != MAIN}
    return ProcessNames({name: parents.get(name) for name in names})


def growth_findings(
    verdict: Verdict,
    rising: Sequence[Assessed],
    window: Sequence[View],
    processes: Sequence[Process],
    held: Mapping[str, float],
) -> list[Finding]:
    """One finding for each cause and unit, however many processes and counters show it.

    `held` are the bytes per step that growing containers keep in each process.
    """
    groups: dict[tuple[Cause, Unit], list[Assessed]] = defaultdict(list)
    for one in rising:
        groups[_cause(one, window, held), one.track.signal.unit].append(one)
    if (Cause.PYTHON_OBJECTS, "bytes") in groups:
        groups.pop((Cause.PYTHON_OBJECTS, "objects"), None)
    findings = []
    for (cause, unit), group in groups.items():
        group.sort(key=lambda one: -one.trend.rate.value)
        signal = group[0].track.signal.name
        names = [one.track.process for one in group]
        jumped = all(one.trend.shape is Shape.JUMPED for one in group)
        if cause is Cause.PROCESSES:
            names = [_busiest_parent(window, processes)]
        findings.append(
            Finding(
                verdict=verdict,
                cause=cause,
                signal=signal,
                processes=name_processes(sorted(names, key=lambda name: (len(name), name)), processes),
                unit=unit,
                rate=add_rates(one.trend.rate for one in group),
                amount=sum(one.trend.height for one in group) if jumped else None,
            )
        )
    return sorted(findings, key=lambda finding: _rank(finding, findings))


def _cause(one: Assessed, window: Sequence[View], held: Mapping[str, float]) -> Cause:
    """Python's large objects and their buffers are in malloc's heap too, so that counter is not enough."""
    signal, process = one.track.signal, one.track.process
    if signal not in (HEAP, RESIDENT, TOUCHED):
        return signal.cause
    if held.get(process, 0) >= MOST * one.trend.rate.value > 0:
        return Cause.PYTHON_OBJECTS
    readings = by_process(window).get(process, [])
    if signal is TOUCHED or (
        readings and "python_blocks" not in readings[-1][1] and HEAP.name not in readings[-1][1]
    ):
        return Cause.UNCOUNTED
    if signal is RESIDENT and readings and HEAP.name in readings[-1][1]:
        # malloc is counted and Python's allocator is not. mimalloc, the one in question, reserves its
        # address space a GiB at a time, so growth that takes new address space as it goes is someone else's.
        space = _rate(points_of(_UNCOUNTED_SPACE, readings))
        return Cause.MAPPING if space >= MOST * one.trend.rate.value > 0 else Cause.PYTHON_OBJECTS
    # No container explains the growth, but C code can lose objects, and a census can miss a container.
    large = points_of(LARGE_OBJECTS, readings)
    if one.trend.shape is Shape.JUMPED:
        return Cause.PYTHON_OBJECTS if large and large[-1][1] - large[0][1] >= MATTERS_HANDLES else Cause.HEAP
    by_objects = (
        process not in held
        and _rate(large)
        and not rises_without(one.track.points, one.trend.rate.value, large)
    )
    in_small = _rate(points_of(PYTHON, readings)) >= one.trend.rate.value
    return Cause.PYTHON_OBJECTS if by_objects or in_small else Cause.HEAP


def _rate(points: Sequence[Point]) -> float:
    """The rate of a lasting rise. It is zero for objects that come and go, as batches in flight do."""
    trend = points and classify(points, points[0][0], MATTERS_HANDLES, MATTERS_HANDLES)
    return trend.rate.value if trend and trend.shape in (Shape.SLOWING, Shape.RISING) else 0


def _busiest_parent(window: Sequence[View], processes: Sequence[Process]) -> str:
    parents = [p.parent or MAIN for p in processes if p.name in window[-1][1] and p.name not in window[0][1]]
    return max(parents, key=parents.count, default=MAIN)


def _rank(finding: Finding, findings: Sequence[Finding]) -> tuple[int, float]:
    rate = finding.rate.value if finding.rate else 0
    handles = sum(one.rate.value for one in findings if one.rate and one.unit in ("descriptors", "mappings"))
    in_pages = finding.signal in (SHARED.name, "mapped") and rate >= mmap.PAGESIZE * handles > 0
    return _ORDER.index("pages" if in_pages else finding.unit), -rate
