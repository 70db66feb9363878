"""Live memory that grew and has a limit: plateaus, and copy-on-write."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from statistics import median

from leakbench.measure.series import Reading
from leakbench.pools import Place
from leakbench.terms import Cause
from leakbench.verdict.assessment import MATTERS_BYTES, MATTERS_HANDLES
from leakbench.verdict.lookalikes.phases import (
    MATTERS_RESIDENT_BYTES,
    MATTERS_SHARE,
    Amount,
    Phases,
    grew,
)
from leakbench.verdict.signals import MAPPED, SHARED, SIGNALS, TOUCHED, Signal, beside_pools, touched
from leakbench.verdict.tracks import TRANSIENT, Point, by_process, growth_of_tree, points_of
from leakbench.verdict.trend import high

Rising = Collection[tuple[str, str]]  # signals and processes that have a finding of their own


def _first_touched(reading: Reading) -> int | None:
    """Pages of a large block that was allocated once, such as a replay buffer, and is being filled."""
    return None if (size := touched(reading)) is None else min(0, size)


_FILLING = Signal(TOUCHED.name, Cause.CACHE, _first_touched, least=TOUCHED.least)
_SHARED_PAGES = Signal(
    "rss_shared", Cause.CACHE, lambda r: beside_pools("rss_shared", r, Place.SHARED_MAPPINGS)
)
# Address space that is reserved and left alone costs nothing.
_LEVELS = [
    s for s in (*SIGNALS, _FILLING) if s is not MAPPED and s.unit in ("bytes", "threads", "descriptors")
]


def plateaus(phases: Phases, rising: Rising) -> Iterator[Amount]:
    least_bytes = max(MATTERS_BYTES, MATTERS_SHARE * phases.footprint_bytes)
    found = []
    for signal in _LEVELS:
        least = max(least_bytes, signal.least) if signal.unit == "bytes" else MATTERS_HANDLES
        for name, size in _levels(phases, signal, least):
            if size and not _is_part_of_a_leak(signal, name, rising):
                found.append(Amount(Cause.CACHE, signal.name, name, size, signal.unit))
    yield from found
    # Shared pages that are touched for the first time, unless their segments are accounted for already.
    if not {SHARED.name, MAPPED.name} & {*(name for name, _ in rising), *(one.signal for one in found)}:
        levels = _levels(phases, _SHARED_PAGES, max(least_bytes, MATTERS_RESIDENT_BYTES))
        name, size = max(levels, key=lambda level: level[1], default=("", 0))
        if size:
            yield Amount(Cause.CACHE, _SHARED_PAGES.name, name, size)


def _levels(phases: Phases, signal: Signal, least: float) -> Iterator[tuple[str, float]]:
    """How far each process that was there all along has risen, and the others together."""
    warm_up, window = by_process(phases.warm_up), by_process(phases.window)
    start = by_process([*phases.warm_up, *phases.undisturbed[1:]])
    lasting = [name for name in phases.window[-1][1] if name in warm_up]
    for name in lasting:
        early, late = points_of(signal, warm_up[name]), points_of(signal, window[name])
        yield name, _rise(early, late, phases.jitter(points_of(signal, start[name])), least)
    views = [*phases.undisturbed[:-1], *phases.live]
    others = [name for name in by_process(views) if name not in lasting]
    if others and phases.live and signal is not SHARED:
        growth = growth_of_tree(signal, views, others)
        # Both halves are tried, because late in a long run samples are too far apart to see one worker twice.
        halves = growth[: len(growth) // 2], growth[len(growth) // 2 :]
        size = max(_rise([(0, 0)], half, 0, least) for half in halves)
        yield others[0] if len(others) == 1 else TRANSIENT, size


def _rise(early: Sequence[Point], late: Sequence[Point], jitter: float, least: float) -> float:
    """How far the late points stand above the early ones, if that is more than chance."""
    if not early or not late:
        return 0
    values, start = [y for _, y in late], max(y for _, y in early)
    if 2 * jitter > least:
        return median(values) - start if median(values) - start > least + jitter else 0
    # It must usually be raised too: a buffer that is flushed is half full on average, but read-ahead is not.
    usual = max(median(values), min(values[-3:]))
    return max(values) - start if high(values) - start > least and usual - start > least / 2 else 0


def _is_part_of_a_leak(signal: Signal, process: str, rising: Rising) -> bool:
    if signal is SHARED:
        return any(name == SHARED.name for name, _ in rising)
    return (signal.name, process) in rising or (
        signal.name == TOUCHED.name and (MAPPED.name, process) in rising
    )


def copy_on_write(phases: Phases) -> Iterator[Amount]:
    """Pages that a fork shared and a write made private: no process's RSS moves, but the tree's total does.

    Only undisturbed samples count, because a collection writes to every object that it visits.
    """
    share = MATTERS_SHARE * phases.footprint_bytes
    least = max(MATTERS_RESIDENT_BYTES, 2.5 * share), max(MATTERS_BYTES, 1.5 * share)
    size, workers = 0.0, []
    for names, group in groupby(phases.undisturbed, lambda view: list(view[1])):
        views = [view for view in group if all("pss_anonymous" in r for r in view[1].values())]
        if len(views) < 3:
            continue
        copied = [
            (step, sum(_copied(views[0][1][name], view[name]) for name in names)) for step, view in views
        ]
        if grew(copied, *least) and copied[-1][1] > size:
            size, workers = copied[-1][1], names[1:]
    for name in workers:
        yield Amount(Cause.COPY_ON_WRITE, "pss_anonymous", name, size / len(workers))


def _copied(first: Reading, now: Reading) -> float:
    new_pages = max(0, now.get("rss_anonymous", 0) - first.get("rss_anonymous", 0))
    return now.get("pss_anonymous", 0) - first.get("pss_anonymous", 0) - new_pages
