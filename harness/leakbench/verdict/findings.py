"""Turns rising tracks and harmless amounts into findings, the likeliest root cause first."""

import mmap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

from leakbench.model.judgement import Finding, ProcessNames, Rate, Span
from leakbench.model.series import MAIN, Reading
from leakbench.model.terms import Cause, Unit, Verdict
from leakbench.verdict.books import Amount, Books, State, Track
from leakbench.verdict.signals import HEAP, LARGE_OBJECTS, PYTHON, REMAINDER, RESIDENT, SHARED, Signal
from leakbench.verdict.trend import Point, Shape, classify, rises_without
from leakbench.verdict.views import Readings, points_of

# Likely root causes come first: a leaked process holds threads, and a leaked thread holds memory. "pages" are
# shared memory or mappings that come with at least a page per descriptor, and so explain those descriptors.
_ORDER = ["processes", "threads", "pages", "descriptors", "mappings", "bytes", "objects"]
# The number of objects has risen if it has gained this many. Fewer come and go with any step.
_FEWEST_NEW_OBJECTS = 8


def _space_beside_malloc(reading: Reading) -> int:
    return reading.get("mapped", 0) - reading.get("heap_mapped", 0)


_SPACE_BESIDE_MALLOC = Signal("mapped", Cause.MAPPING, _space_beside_malloc)


def findings_of(books: Books, stage: Sequence[str]) -> list[Finding]:
    """One for each verdict, cause and unit, however many of these processes and counters show it."""
    tracks = [track for track in books.tracks if track.process in stage]
    leaks = _of_tracks(books, Verdict.LEAK, [track for track in tracks if track.leaks])
    undecided = _of_tracks(
        books, Verdict.INCONCLUSIVE, [track for track in tracks if track.state is State.OPEN]
    )
    # One leak shows in several counters, and not equally clearly in each.
    undecided = [finding for finding in undecided if finding.cause not in {leak.cause for leak in leaks}]
    harmless = _of_amounts(books, [amount for amount in books.amounts if amount.process in stage])
    return [*leaks, *undecided, *harmless]


def _of_tracks(books: Books, verdict: Verdict, tracks: Sequence[Track]) -> list[Finding]:
    groups: dict[tuple[Cause, Unit], list[Track]] = defaultdict(list)
    for track in tracks:
        groups[_cause(books, track), track.signal.unit].append(track)
    if (Cause.PYTHON_OBJECTS, "bytes") in groups:
        groups.pop((Cause.PYTHON_OBJECTS, "objects"), None)
    findings = []
    for (cause, unit), group in groups.items():
        fastest = max(group, key=lambda track: track.trend.rate.value)
        names = (
            [_busiest_parent(books, fastest)]
            if cause is Cause.PROCESSES
            else [track.process for track in group]
        )
        jumped = all(track.trend.shape is Shape.JUMPED for track in group)
        findings.append(
            Finding(
                verdict=verdict,
                cause=cause,
                signal=fastest.signal.name,
                processes=ProcessNames.among(names, books.series.processes),
                unit=unit,
                rate=Rate.total(track.trend.rate for track in group),
                amount=sum(track.trend.height for track in group) if jumped else None,
                span=_whole_span(track.span for track in group),
            )
        )
    return sorted(findings, key=lambda finding: _rank(finding, findings))


def _of_amounts(books: Books, amounts: Sequence[Amount]) -> list[Finding]:
    groups: dict[tuple[Cause, Unit], list[Amount]] = defaultdict(list)
    for amount in amounts:
        groups[amount.cause, amount.unit].append(amount)
    findings = []
    for (cause, unit), group in groups.items():
        largest = max(group, key=lambda amount: amount.size)
        findings.append(
            Finding(
                verdict=largest.verdict,
                cause=cause,
                signal=largest.signal,
                processes=ProcessNames.among([amount.process for amount in group], books.series.processes),
                unit=unit,
                # Processes map the same files, so their file pages cannot be added up.
                amount=largest.size if cause is Cause.FILE_PAGES else sum(amount.size for amount in group),
                foreseen=any(amount.foreseen for amount in group),
                span=_whole_span(amount.span for amount in group),
            )
        )
    return sorted(findings, key=lambda finding: (finding.unit != "bytes", -(finding.amount or 0)))


def _whole_span(spans: Iterable[Span | None]) -> Span | None:
    known = [span for span in spans if span]
    if not known:
        return None
    latest = max(known, key=lambda span: span.stopped_s)
    return Span(min(span.began_s for span in known), latest.stopped_s, latest.until)


def _cause(books: Books, track: Track) -> Cause:
    """Python's large objects and their buffers are in malloc's heap too, so that counter is not enough."""
    signal, rate = track.signal, track.trend.rate.value
    if signal not in (HEAP, RESIDENT, REMAINDER):
        return signal.cause
    if rate > 0 and _held_rate(books, track.process) >= rate / 2:
        return Cause.PYTHON_OBJECTS
    readings = [(at, reading) for at, reading in track.subject.readings if at >= track.subject.window.since]
    last = readings[-1][1] if readings else None
    if signal is REMAINDER or (last and "python_blocks" not in last and HEAP.name not in last):
        return Cause.UNCOUNTED
    if signal is RESIDENT and last and HEAP.name in last:
        # malloc is counted and Python's allocator is not. mimalloc, the one in question, reserves its
        # address space a GiB at a time, so growth that takes new address space as it goes is someone else's.
        takes_space = rate > 0 and _rate(points_of(_SPACE_BESIDE_MALLOC, readings)) >= rate / 2
        return Cause.MAPPING if takes_space else Cause.PYTHON_OBJECTS
    return Cause.PYTHON_OBJECTS if _rises_with_objects(books, track, readings) else Cause.HEAP


def _held_rate(books: Books, process: str) -> float:
    """The bytes per step on the host that are known to be in the Python objects of growing containers."""
    rate = 0.0
    for counted in books.containers_in(process):
        if not counted.grows:
            continue
        # All growth is put down to an autograd graph or a chain, even if little of it could be weighed.
        if counted.is_opaque and set(counted.container.traits) != {"native"}:
            return inf
        rate += counted.entries_per_step * counted.weighed_bytes * (1 - counted.gpu_share)
    return rate


def _rises_with_objects(books: Books, track: Track, readings: Readings) -> bool:
    """No container explains the growth, but C code can lose objects, and a census can miss a container."""
    large, rate = points_of(LARGE_OBJECTS, readings), track.trend.rate.value
    if track.trend.shape is Shape.JUMPED:
        return bool(large) and large[-1][1] - large[0][1] >= _FEWEST_NEW_OBJECTS
    if _rate(points_of(PYTHON, readings)) >= rate:
        return True
    # The objects of a container that is known to grow say nothing about the rest.
    if any(counted.rising or counted.grows for counted in books.containers_in(track.process)):
        return False
    return _rate(large) > 0 and not rises_without(track.points, rate, large)


def _rate(points: Sequence[Point]) -> float:
    """The rate of a lasting rise. It is zero for objects that come and go, as batches in flight do."""
    trend = classify(points, points[0][0], _FEWEST_NEW_OBJECTS, _FEWEST_NEW_OBJECTS) if points else None
    return trend.rate.value if trend and trend.shape in (Shape.SLOWING, Shape.RISING) else 0


def _busiest_parent(books: Books, track: Track) -> str:
    window = [view for at, view in track.subject.views if at >= track.subject.window.since]
    new = [
        process for process in books.series.processes if process.name in window[-1].keys() - window[0].keys()
    ]
    parents = [process.parent or MAIN for process in new]
    return max(parents, key=parents.count, default=MAIN)


def _rank(finding: Finding, findings: Sequence[Finding]) -> tuple[int, float]:
    rate = finding.rate.value if finding.rate else 0
    handles = sum(
        other.rate.value for other in findings if other.rate and other.unit in ("descriptors", "mappings")
    )
    in_pages = finding.signal in (SHARED.name, "mapped") and handles > 0 and rate >= mmap.PAGESIZE * handles
    kind = "pages" if in_pages else finding.unit
    if kind not in _ORDER:  # any other handle
        kind = "descriptors"
    return _ORDER.index(kind), -rate
