"""Turns tracks that are still rising into findings, the likeliest root cause first."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from leakbench.measure.series import MAIN, Process, Reading
from leakbench.terms import Cause, Unit, Verdict
from leakbench.verdict.assessment import Assessed
from leakbench.verdict.model import Finding, ProcessNames, Rate
from leakbench.verdict.remedies import remedy
from leakbench.verdict.signals import HEAP, LARGE_OBJECTS, OBJECTS, PYTHON, RESIDENT, SHARED, Signal
from leakbench.verdict.tracks import Point, View, by_process, points_of
from leakbench.verdict.trend import Shape, classify

# Code that leaks a malloc block may keep its address in an int of 32 B. That does not make it a Python leak.
_INT_BYTES = 32
# A worker's queues and dicts gain a handful of blocks as it warms up.
_FEWEST_OBJECTS = 10
_BUFFER_RATIO = 10
_FEWEST_PAUSES = 4
# Leaked segments smaller than this matter less than the descriptors that keep them open.
_SEGMENT_BYTES = 1024
_UNCOUNTED_SPACE = Signal("mapped", Cause.MAPPING, lambda r: r.get("mapped", 0) - r.get("heap_mapped", 0))


def add_rates(rates: Iterable[Rate]) -> Rate:
    total = Rate(0, 0, 0)
    for rate in rates:
        total = Rate(total.value + rate.value, total.low + rate.low, total.high + rate.high)
    return total


def name_processes(names: Iterable[str], processes: Sequence[Process]) -> ProcessNames:
    parents = {process.name: process.parent for process in processes if process.parent != MAIN}
    return ProcessNames({name: parents.get(name) for name in names})


def growth_findings(
    verdict: Verdict, rising: Sequence[Assessed], window: Sequence[View], processes: Sequence[Process]
) -> list[Finding]:
    """One finding for each cause and unit, however many processes and counters show it."""
    groups: dict[tuple[Cause, Unit], list[Assessed]] = defaultdict(list)
    for one in rising:
        groups[_cause(one, rising, window), one.track.signal.unit].append(one)
    if (Cause.PYTHON_OBJECTS, "bytes") in groups or any(one.track.signal is PYTHON for one in rising):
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
                remedy=remedy(verdict, cause, signal),
            )
        )
    return sorted(findings, key=lambda finding: _rank(finding, findings))


def _cause(one: Assessed, rising: Sequence[Assessed], window: Sequence[View]) -> Cause:
    """Python's large objects and their buffers live in malloc's heap, so the two are weighed together."""
    if one.track.signal not in (HEAP, RESIDENT):
        return one.track.signal.cause
    readings = by_process(window).get(one.track.process, [])

    def steady_rate(signal: Signal) -> float:
        """Zero for the objects of batches in flight, which come and go."""
        trend = classify(
            points_of(signal, readings), window[0][0], lambda steps: min(_FEWEST_OBJECTS, steps / 2)
        )
        return trend.rate.value if trend and trend.shape >= Shape.SLOWING else 0

    if one.track.signal is RESIDENT and any("heap" in reading for _, reading in readings):
        # malloc is counted and Python's allocator is not. mimalloc, the one in question, reserves its
        # address space a GiB at a time, so growth that takes new address space as it goes is someone else's.
        return (
            Cause.MAPPING
            if steady_rate(_UNCOUNTED_SPACE) > one.trend.rate.value / 2 > 0
            else Cause.PYTHON_OBJECTS
        )
    if one.trend.shape is Shape.JUMPED:  # it has no rate to compare
        small, large = (_change(signal, readings) for signal in (PYTHON, LARGE_OBJECTS))
        return Cause.PYTHON_OBJECTS if small >= one.trend.height or large >= _FEWEST_OBJECTS else Cause.HEAP
    own = [other for other in rising if other.track.process == one.track.process]
    native = sum(other.trend.rate.value for other in own if other.track.signal in (HEAP, RESIDENT))
    small, objects = steady_rate(PYTHON), steady_rate(OBJECTS)
    # Arrays that are kept look the same as a native leak beside a log of losses. Then both are named.
    own_it = small > 1.25 * _INT_BYTES * objects > 0 and native <= _BUFFER_RATIO * small
    large = steady_rate(LARGE_OBJECTS) and not _rises_without(points_of(LARGE_OBJECTS, readings), one)
    return Cause.PYTHON_OBJECTS if small >= native or own_it or large else Cause.HEAP


def _change(signal: Signal, readings: Sequence[tuple[float, Reading]]) -> float:
    points = points_of(signal, readings)
    return points[-1][1] - points[0][1] if points else 0


def _rises_without(objects: Sequence[Point], heap: Assessed) -> bool:
    """A heap that keeps its pace between samples with no new object is not made of those objects."""
    sizes = dict(heap.track.points)
    slopes = sorted(
        (sizes[end] - sizes[start]) / (end - start)
        for (start, before), (end, after) in pairwise(objects)
        if after == before and start in sizes and end in sizes
    )
    # The lower quartile, which batches in flight cannot lift.
    return len(slopes) >= _FEWEST_PAUSES and slopes[len(slopes) // 4] >= heap.trend.rate.value / 2


def _busiest_parent(window: Sequence[View], processes: Sequence[Process]) -> str:
    parents = [p.parent or MAIN for p in processes if p.name in window[-1][1] and p.name not in window[0][1]]
    return max(parents, key=parents.count, default=MAIN)


def _rank(finding: Finding, findings: Sequence[Finding]) -> tuple[int, float]:
    """What holds the others comes first: processes, threads, descriptors, then bytes.

    Large segments or mappings come before the descriptors that keep them open.
    """
    rate = finding.rate.value if finding.rate else 0
    held = sum(
        other.rate.value for other in findings if other.rate and other.unit in ("descriptors", "mappings")
    )
    if finding.unit == "bytes" and finding.cause in (Cause.SHARED_MEMORY, Cause.MAPPING):
        least = _SEGMENT_BYTES * held
        if held and rate >= least and finding.signal in (SHARED.name, "mapped"):
            return 2, -rate
    return {"processes": 0, "threads": 1, "descriptors": 3, "mappings": 4, "bytes": 5}.get(
        finding.unit, 6
    ), -rate
