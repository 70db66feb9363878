"""Growth that is not a leak: plateaus, copy-on-write, garbage, what allocators keep, and file pages."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from msgspec import Struct

from leakbench.measure.series import Process, Reading
from leakbench.terms import Cause, Verdict
from leakbench.units import MIB
from leakbench.verdict.assessment import MATTERS_BYTES, MATTERS_HANDLES
from leakbench.verdict.leaks import name_processes
from leakbench.verdict.model import Finding
from leakbench.verdict.remedies import remedy
from leakbench.verdict.signals import MAPPED, SHARED, SIGNALS, TOUCHED, Signal, touched
from leakbench.verdict.tracks import Point, View, by_process, points_of
from leakbench.verdict.trend import high

# Resident memory moves by a huge page or two for no reason that a user could act on.
MATTERS_RESIDENT_BYTES = 4 * MIB
# Nor does a plateau matter that is lost in the size of the job.
MATTERS_SHARE = 0.02


class Evidence(Struct, frozen=True, kw_only=True):
    warm_up: Sequence[View]  # start-up, whose growth does not count
    undisturbed: Sequence[View]  # from the end of start-up until the first collection
    seen: Sequence[View]  # from the end of start-up to the end
    live: Sequence[View]  # none where nothing was ever collected
    window: Sequence[View]  # the part in which trends were judged
    rising: frozenset[tuple[str, str]]  # signals and processes that have a finding of their own
    processes: Sequence[Process]


def find_lookalikes(evidence: Evidence) -> list[Finding]:
    amounts = [*_plateaus(evidence), *_copy_on_write(evidence)]
    amounts += [*_garbage(evidence), *_retention(evidence), *_file_pages(evidence)]
    findings = []
    for (cause, unit), group in groupby(
        sorted(amounts, key=lambda a: (a.cause, a.unit)), lambda a: (a.cause, a.unit)
    ):
        parts = sorted(group, key=lambda part: -part.size)
        verdict = Verdict.BOUNDED if cause in (Cause.CACHE, Cause.COPY_ON_WRITE) else Verdict.RECLAIMABLE
        findings.append(
            Finding(
                verdict=verdict,
                cause=cause,
                signal=parts[0].signal,
                process=name_processes([part.process for part in parts], evidence.processes),
                unit=unit,
                # Processes map the same files, so their file pages cannot be added up.
                amount=parts[0].size if cause is Cause.FILE_PAGES else sum(part.size for part in parts),
                remedy=remedy(verdict, cause, parts[0].signal),
            )
        )
    return sorted(findings, key=lambda finding: (finding.unit != "bytes", -(finding.amount or 0)))


class _Amount(Struct, frozen=True):
    cause: Cause
    signal: str
    process: str
    size: float
    unit: str = "bytes"


def _footprint(evidence: Evidence) -> float:
    return max(
        sum(r.pss_anonymous or r.rss_anonymous or 0 for r in view.values()) for _, view in evidence.seen
    )


def _jitter(points: Sequence[Point]) -> float:
    """The largest fall from one step to the next. Start-up and caches only rise; random sizes also fall."""
    return max([0, *(y1 - y2 for (x1, y1), (x2, y2) in pairwise(points) if x2 - x1 <= 1)])


def _rise(early: Sequence[Point], late: Sequence[Point], jitter: float, least: float) -> float:
    """How far the late points stand above the early ones, if that is more than chance."""
    if not early or not late:
        return 0
    values, start = [y for _, y in late], max(y for _, y in early)
    if 2 * jitter > least:
        return median(values) - start if median(values) - start > least + jitter else 0
    return max(values) - start if high(values) - start > least else 0


def _first_touched(reading: Reading) -> int | None:
    """Pages of a large block that was allocated once, such as a replay buffer, and is being filled."""
    return None if reading.arrow is not None or (size := touched(reading)) is None else min(0, size)


def _plateaus(evidence: Evidence) -> Iterator[_Amount]:
    least_bytes = max(MATTERS_BYTES, MATTERS_SHARE * _footprint(evidence))
    warm_up, window = by_process(evidence.warm_up), by_process(evidence.window)
    start = by_process([*evidence.warm_up, *evidence.undisturbed[1:]])
    filling = Signal(TOUCHED.name, Cause.CACHE, _first_touched, least=TOUCHED.least)
    for signal in (*SIGNALS, filling):
        # Address space that is reserved and left alone costs nothing.
        if signal is MAPPED or signal.unit not in ("bytes", "threads", "descriptors"):
            continue
        least = max(least_bytes, signal.least) if signal.unit == "bytes" else MATTERS_HANDLES
        for name in warm_up.keys() & window.keys():
            if _explained(signal, name, evidence):
                continue
            early = points_of(signal, warm_up[name])
            # A counter that appears with a library, as Arrow's does, stood at zero before.
            jitter = _jitter(points_of(signal, start[name]))
            size = _rise(
                early[-1:] if signal is filling else early, points_of(signal, window[name]), jitter, least
            )
            if size:
                yield _Amount(Cause.CACHE, signal.name, name, size, signal.unit)


def _explained(signal: Signal, process: str, evidence: Evidence) -> bool:
    """A leak's first stretch is not a plateau besides."""
    names = {signal.name, MAPPED.name} if signal.name == TOUCHED.name else {signal.name}
    if signal is SHARED:
        return any(name == SHARED.name for name, _ in evidence.rising)
    return any((name, process) in evidence.rising for name in names)


def _copy_on_write(evidence: Evidence) -> Iterator[_Amount]:
    """Pages that a fork shared and a write made private: no process's RSS moves, but the tree's total does.

    Only undisturbed samples count, because a collection writes to every object that it visits.
    """
    best: list[_Amount] = []
    for _, same_processes in groupby(evidence.undisturbed, lambda view: view[1].keys()):
        views = [view for _, view in same_processes]
        if len(views) < 3 or any(r.pss_anonymous is None for view in views for r in view.values()):
            continue

        def copied(view: dict[str, Reading], name: str, first: dict[str, Reading] = views[0]) -> float:
            own = (view[name].pss_anonymous or 0) - (first[name].pss_anonymous or 0)
            return own - max(0, (view[name].rss_anonymous or 0) - (first[name].rss_anonymous or 0))

        totals: list[Point] = [(i, sum(copied(view, name) for name in view)) for i, view in enumerate(views)]
        least = max(MATTERS_RESIDENT_BYTES, 2 * MATTERS_SHARE * _footprint(evidence))
        if _grew(totals, least) and totals[-1][1] > sum(amount.size for amount in best):
            workers = list(views[0])[1:] or list(views[0])
            best = [
                _Amount(Cause.COPY_ON_WRITE, "pss_anonymous", w, totals[-1][1] / len(workers))
                for w in workers
            ]
    yield from best


def _grew(points: Sequence[Point], least: float) -> bool:
    """By that much, or by a quarter of it if it is still going."""
    growth, recent = (points[-1][1] - points[index][1] for index in (0, len(points) * 2 // 3))
    return growth >= least or (growth >= least / 4 and recent >= growth / 5)


def _garbage(evidence: Evidence) -> Iterator[_Amount]:
    live, undisturbed = by_process(evidence.live), by_process(evidence.undisturbed)
    for name, readings in live.items():
        freed = [reading.garbage or 0 for _, reading in readings]
        size = max(freed)
        # Python's own collections make a sawtooth, and ours may never land on one of its peaks.
        if sum(freed[1:]) >= MATTERS_BYTES / 4 and name in undisturbed:
            peak = max(_allocated(reading) for _, reading in undisturbed[name])
            size = max(size, peak - max(_allocated(reading) for _, reading in readings))
        elif size < MATTERS_RESIDENT_BYTES:
            continue  # what start-up left behind
        if size >= MATTERS_BYTES:
            yield _Amount(Cause.GARBAGE, "garbage", name, size)


def _allocated(reading: Reading) -> int:
    return sum(size or 0 for size in (reading.heap, reading.python, reading.arrow, reading.cuda_allocated))


def _spare(held: int | None, *live: int | None) -> int | None:
    return None if held is None or None in live else held - sum(size or 0 for size in live)


def _spare_in_malloc(reading: Reading) -> int | None:
    if reading.heap is None or reading.heap_mapped is None:
        return None
    return _spare(reading.arenas_resident, reading.heap - reading.heap_mapped)


# What each allocator holds beyond what is live.
_SPARE: dict[str, Callable[[Reading], int | None]] = {
    "arenas_resident": _spare_in_malloc,
    "python_arenas": lambda r: _spare(r.python_arenas, r.python),
    "arrow": lambda r: None if r.arrow is None else touched(r),
    "cuda_reserved": lambda r: _spare(r.cuda_reserved, r.cuda_allocated),
    "pinned_reserved": lambda r: _spare(r.pinned_reserved, r.pinned),
}


def _retention(evidence: Evidence) -> Iterator[_Amount]:
    warm_up, undisturbed = by_process(evidence.warm_up), by_process(evidence.undisturbed)
    seen, live = by_process(evidence.seen), by_process(evidence.live)
    for name in warm_up.keys() & undisturbed.keys():
        swing = _jitter([(step, _allocated(r)) for step, r in (*warm_up[name], *undisturbed[name][1:])])
        sizes = {}
        for counter, read in _SPARE.items():
            signal = Signal(counter, Cause.ALLOCATOR, read)
            # Only malloc and Arrow are trimmed, so the other allocators can be followed to the end.
            later = points_of(
                signal, (undisturbed if counter in ("arenas_resident", "arrow") else seen)[name]
            )
            early = points_of(signal, warm_up[name])
            if early and len(later) > 2:
                start = max(y for _, y in early)
                level = median(y for _, y in later[len(later) * 2 // 3 :])
                least = MATTERS_RESIDENT_BYTES + 2 * max(swing, _jitter([*early, *later[1:]]))
                if level - start >= least or _grew([(0, start), *later[1:]], 4 * least):
                    sizes[counter] = later[-1][1] - start if level - start < least else level - start
        if not sizes and name in live:
            sizes["arenas_resident"] = _trimmed(warm_up[name], seen[name], live[name], swing)
        yield from (_Amount(Cause.ALLOCATOR, counter, name, size) for counter, size in sizes.items() if size)


def _trimmed(
    warm_up: Sequence[tuple[float, Reading]],
    seen: Sequence[tuple[float, Reading]],
    live: Sequence[tuple[float, Reading]],
    swing: float,
) -> float:
    """What one trim gave back of the growth since start-up: retention that came late, or with no heap counter."""
    start = max(_spare(reading.rss_anonymous, 0) or 0 for _, reading in warm_up)
    before = dict(seen)
    sizes = [0.0]
    for step, after in live:
        if (
            held := before.get(step, Reading()).rss_anonymous
        ) is not None and after.rss_anonymous is not None:
            returned = held - after.rss_anonymous - (after.garbage or 0)
            sizes.append(
                min(returned, held - start)
                - max(0, _allocated(before[step]) - _allocated(after) - (after.garbage or 0))
            )
    least = (1 if live[0][1].heap is None else 8) * MATTERS_RESIDENT_BYTES + 4 * swing
    return max(sizes) if max(sizes) >= least else 0


def _file_pages(evidence: Evidence) -> Iterator[_Amount]:
    signal = Signal("rss_file", Cause.FILE_PAGES, lambda reading: reading.rss_file)
    for name, readings in by_process(evidence.seen).items():
        points = points_of(signal, readings)
        if len(points) > 2 and _grew(points, MATTERS_RESIDENT_BYTES):
            yield _Amount(Cause.FILE_PAGES, signal.name, name, points[-1][1] - points[0][1])
