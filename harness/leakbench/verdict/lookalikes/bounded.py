"""Live memory that grew and has a limit: plateaus, and copy-on-write."""

from collections.abc import Collection, Iterator
from itertools import groupby, pairwise

from leakbench.measure.series import Reading
from leakbench.pools import Place
from leakbench.terms import Cause
from leakbench.verdict.lookalikes.phases import Amount, Phases
from leakbench.verdict.signals import MAPPED, SHARED, SIGNALS, TOUCHED, Signal, beside_pools, touched
from leakbench.verdict.thresholds import FEWEST_EVENTS, MATTERS_HANDLES, NOISE_MARGIN, PAGES_BYTES
from leakbench.verdict.tracks import TRANSIENT, Readings, by_process, growth_of_tree, points_of
from leakbench.verdict.trend import shift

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
    least_bytes = phases.least_bytes
    found = []
    for signal in _LEVELS:
        least = max(least_bytes, signal.least) if signal.unit == "bytes" else MATTERS_HANDLES
        for name, size in _levels(phases, signal, least):
            if size and not _is_part_of_a_leak(signal, name, rising):
                found.append(Amount(Cause.CACHE, signal.name, name, size, signal.unit))
    yield from found
    # Shared pages that are touched for the first time, unless their segments are accounted for already.
    if not {SHARED.name, MAPPED.name} & {*(name for name, _ in rising), *(one.signal for one in found)}:
        levels = _levels(phases, _SHARED_PAGES, max(least_bytes, PAGES_BYTES))
        name, size = max(levels, key=lambda level: level[1], default=("", 0))
        if size:
            yield Amount(Cause.CACHE, _SHARED_PAGES.name, name, size)


def _levels(phases: Phases, signal: Signal, least: float) -> Iterator[tuple[str, float]]:
    """How far each long-lived process has risen, and then how far all short-lived ones have together."""
    warm_up, window = by_process(phases.warm_up), by_process(phases.window)
    start = by_process([*phases.warm_up, *phases.undisturbed[1:]])
    lasting = [name for name in phases.window[-1][1] if name in warm_up]
    for name in lasting:
        early, late = points_of(signal, warm_up[name]), points_of(signal, window[name])
        yield name, shift(early, late, least, phases.jitter(points_of(signal, start[name])))
    views = [*phases.undisturbed[:-1], *phases.live]
    others = [name for name in by_process(views) if name not in lasting]
    if others and phases.live and signal is not SHARED:
        growth = growth_of_tree(signal, views, others)
        # Both halves are tried, because late in a long run samples are too far apart to see one worker twice.
        halves = growth[: len(growth) // 2], growth[len(growth) // 2 :]
        size = max(shift([(0, 0)], half, least) for half in halves)
        # In a run of many epochs, only the first workers are seen often enough to show their growth.
        size = max(
            size,
            sum(
                _rise_in_life(phases, signal, least, warm_up[name], start[name])
                for name in others
                if name in warm_up
            ),
        )
        yield others[0] if len(others) == 1 else TRANSIENT, size


def _rise_in_life(phases: Phases, signal: Signal, least: float, warm_up: Readings, life: Readings) -> float:
    """A worker's growth, if it rose at every sample. Otherwise it may only have had batches in flight."""
    early, points = points_of(signal, warm_up), points_of(signal, life)
    late = points[len(early) - 1 :]
    rises = len(late) >= FEWEST_EVENTS and all(after > before for (_, before), (_, after) in pairwise(late))
    return shift(early, late[-1:], least, phases.jitter(early)) if rises else 0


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
    least = max(PAGES_BYTES, NOISE_MARGIN * phases.least_bytes)
    size, workers = 0.0, []
    for names, group in groupby(phases.undisturbed, lambda view: list(view[1])):
        views = [view for view in group if all("pss_anonymous" in r for r in view[1].values())]
        if len(views) < FEWEST_EVENTS:
            continue
        copied = [
            (step, sum(_copied(views[0][1][name], view[name]) for name in names)) for step, view in views
        ]
        if shift(copied[:1], copied[-1:], least) > size:
            size, workers = copied[-1][1], names[1:]
    for name in workers:
        yield Amount(Cause.COPY_ON_WRITE, "pss_anonymous", name, size / len(workers))


def _copied(first: Reading, now: Reading) -> float:
    new_pages = max(0, now.get("rss_anonymous", 0) - first.get("rss_anonymous", 0))
    return now.get("pss_anonymous", 0) - first.get("pss_anonymous", 0) - new_pages
