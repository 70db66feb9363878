"""The rules for live memory that grew and has a limit: plateaus, filling caches and copy-on-write."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

from msgspec import structs

from leakbench.model.judgement import TRANSIENT
from leakbench.model.pools import POOLS
from leakbench.model.series import Reading
from leakbench.model.terms import Cause
from leakbench.verdict.books import Amount, Books, State
from leakbench.verdict.containers import fits_on_host
from leakbench.verdict.signals import (
    HEAP,
    MAPPED,
    REMAINDER,
    SHARED,
    SHARED_PAGES,
    SIGNALS,
    WRITTEN,
    Signal,
)
from leakbench.verdict.thresholds import MATTERS_HANDLES, PAGES_BYTES, START_UP_SHARE
from leakbench.verdict.timeline import Phases
from leakbench.verdict.trend import FEWEST_POINTS, Point, Shape, shift
from leakbench.verdict.views import Readings, by_process, growth_of_tree, points_of

# A block that is being filled, and that the memory will not be enough for.
_OVERSIZED = Signal(WRITTEN.name, Cause.HEAP, WRITTEN.read, exact=False)
# A plateau of objects, mappings or processes shows as one of their bytes.
_HANDLES = [signal for signal in SIGNALS if signal.unit not in ("bytes", "objects", "mappings", "processes")]
# Address space that is reserved and left alone costs nothing.
_BYTES = [signal for signal in SIGNALS if signal.unit == "bytes" and signal is not MAPPED]


def record_plateaus(books: Books) -> None:
    """Signals that stand above their level after start-up, and do not rise any more."""
    # A running job's bytes rise and fall with its work, so for it `came-to-rest` finds these.
    signals = [*_BYTES, WRITTEN, *_HANDLES] if books.timeline.stepped else [WRITTEN, *_HANDLES]
    for phases in books.timeline.phases:
        found = []
        for signal in signals:
            least = max(phases.least_bytes, signal.least) if signal.unit == "bytes" else MATTERS_HANDLES
            for name, size in _rises(phases, signal, least):
                if signal is REMAINDER and _has_unknown_reserve(phases, name):
                    continue
                if size and not _is_part_of_a_rise(books, signal, name):
                    found.append(Amount(Cause.CACHE, signal.name, name, size, signal.unit))
        books.record(found)
        # Shared pages that are touched for the first time, unless their segments are accounted for already.
        accounted = {track.signal.name for track in books.tracks if track.rises}
        accounted |= {amount.signal for amount in found}
        if not accounted & {SHARED.name, MAPPED.name}:
            rises = _rises(phases, SHARED_PAGES, max(phases.least_bytes, PAGES_BYTES))
            name, size = max(rises, key=lambda rise: rise[1], default=("", 0))
            if size:
                books.record([Amount(Cause.CACHE, SHARED_PAGES.name, name, size)])


def _has_unknown_reserve(phases: Phases, process: str) -> bool:
    """A pool that does not say what it holds keeps its freed memory in the remainder."""
    reading = phases.window[-1][1].get(process, {})
    return any(pool.held is None and pool.live in reading for pool in POOLS)


def _rises(phases: Phases, signal: Signal, least: float) -> Iterator[tuple[str, float]]:
    """How far each long-lived process has risen, and then how far all short-lived ones have together."""
    warm_up, window = by_process(phases.warm_up), by_process(phases.window)
    start = by_process([*phases.warm_up, *phases.undisturbed[1:]])
    lasting = [name for name in phases.window[-1][1] if name in warm_up]
    for name in lasting:
        early, late = _points_of_both(signal, warm_up[name], window[name])
        yield name, shift(early, late, least, phases.jitter(points_of(signal, start[name])))
    views = [*phases.undisturbed[:-1], *phases.live]
    others = [name for name in by_process(views) if name not in lasting]
    if not (others and phases.live) or signal is SHARED:
        return
    growth = growth_of_tree(signal, views, others)
    # Both halves are tried, because late in a long run samples are too far apart to see one worker twice.
    halves = growth[: len(growth) // 2], growth[len(growth) // 2 :]
    together = max(shift([(0, 0)], half, least) for half in halves)
    # In a run of many epochs, only the first workers are seen often enough to show their growth.
    first_workers = sum(
        _rise_in_life(phases, signal, least, warm_up[name], start[name]) for name in others if name in warm_up
    )
    yield others[0] if len(others) == 1 else TRANSIENT, max(together, first_workers)


def _points_of_both(signal: Signal, early: Readings, late: Readings) -> tuple[list[Point], list[Point]]:
    """They are read together, so that both are worked out from the same counters."""
    border = early[-1][0]
    points = points_of(signal, [*early, *((at, reading) for at, reading in late if at > border)])
    return [point for point in points if point[0] <= border], [point for point in points if point[0] > border]


def _rise_in_life(phases: Phases, signal: Signal, least: float, warm_up: Readings, life: Readings) -> float:
    """A worker's growth, if it rose at every sample. Otherwise it may only have had batches in flight."""
    early, points = points_of(signal, warm_up), points_of(signal, life)
    late = points[len(early) - 1 :]
    rises = len(late) >= FEWEST_POINTS and all(after > before for (_, before), (_, after) in pairwise(late))
    return shift(early, late[-1:], least, phases.jitter(early)) if rises else 0


def _is_part_of_a_rise(books: Books, signal: Signal, process: str) -> bool:
    for track in books.tracks:
        if not (track.rises or track.is_offset):
            continue
        if signal is SHARED and track.signal is SHARED:
            return True
        is_its_pages = signal is REMAINDER and track.signal is MAPPED
        if track.process == process and (track.signal.name == signal.name or is_its_pages):
            return True
    return False


def record_growth_that_came_to_rest(books: Books) -> None:
    """In a watched job: memory that was gained after start-up and kept, while the work went on."""
    for subject in books.timeline.subjects:
        if subject.life is None:
            continue
        clock = subject.window.clock
        least_bytes = books.timeline.phases_of(subject.life.name).least_bytes
        for track in books.tracks:
            if track.subject is not subject or track.signal not in _BYTES or track.state is not State.LEVEL:
                continue
            trend = track.trend
            after_start_up = clock.done_by(trend.stopped) > START_UP_SHARE * clock.length
            is_large = trend.gained >= max(least_bytes, track.signal.least)
            if trend.shape is Shape.LEVEL and after_start_up and is_large:
                books.record(
                    [Amount(Cause.CACHE, track.signal.name, track.process, trend.gained, span=track.span)]
                )


def foresee_blocks_that_are_being_filled(books: Books) -> None:
    """A block that was allocated once, such as an array of zeros, takes memory as it is written to."""
    for subject in books.timeline.subjects:
        if not subject.is_single:
            continue
        track = books.new_track(subject, WRITTEN, subject.points(WRITTEN))
        if track is None or track.trend.shape not in (Shape.RISING, Shape.SLOWING):
            continue
        seen = by_process(books.timeline.phases_of(subject.name).seen)[subject.name]
        unwritten_bytes = -min(size for _, size in [*points_of(WRITTEN, seen[:1]), *track.points[:1]])
        if not fits_on_host(unwritten_bytes, 1, books.series) and track.leaks:
            books.exchange([], [replace(track, signal=_OVERSIZED)])
            continue
        so_far = [
            amount
            for amount in books.amounts
            if (amount.cause, amount.signal, amount.process) == (Cause.CACHE, WRITTEN.name, subject.name)
        ]
        when_full = Amount(Cause.CACHE, WRITTEN.name, subject.name, unwritten_bytes, foreseen=True)
        books.record([when_full], instead_of=so_far)


def foresee_shared_blocks_that_are_being_filled(books: Books) -> None:
    """The same for a shared mapping, whose pages have a counter of their own."""
    if any(track.rises and track.signal in (SHARED, MAPPED) for track in books.tracks):
        return  # it is the mappings that pile up
    filling = []
    for subject in books.timeline.subjects:
        if not subject.is_single:
            continue
        track = books.new_track(subject, SHARED_PAGES, subject.points(SHARED_PAGES))
        size = max((reading.get("mapped_shared", 0) for _, reading in subject.readings), default=0)
        if track and track.trend.shape in (Shape.RISING, Shape.SLOWING) and size >= track.trend.gained:
            filling.append((size, track))
    if not filling:
        return
    # Processes share the block, so its size counts once.
    size, track = max(filling, key=lambda pair: pair[0])
    so_far = [amount for amount in books.amounts if amount.signal == SHARED_PAGES.name]
    if track.leaks and not fits_on_host(size, 1, books.series):
        books.exchange([], [replace(track, signal=structs.replace(SHARED_PAGES, cause=Cause.MAPPING))])
        books.record([], instead_of=so_far)
    else:
        when_full = Amount(Cause.CACHE, SHARED_PAGES.name, track.process, size, foreseen=True)
        books.record([when_full], instead_of=so_far)


def foresee_the_size_of_full_containers(books: Books) -> None:
    """A container with a limit is reported at the size that it will have when full."""
    for process in dict.fromkeys(counted.process for counted in books.containers):
        named = [
            counted for counted in books.containers_in(process) if counted.is_worth_naming and counted.limit
        ]
        so_far = [
            amount
            for amount in books.amounts
            if (amount.cause, amount.unit, amount.process) == (Cause.CACHE, "bytes", process)
        ]
        is_filling = any(counted.is_filling for counted in named)
        if not named or (so_far and not is_filling):
            continue
        size = max(
            sum(counted.ceiling_bytes or 0 for counted in named), sum(amount.size for amount in so_far)
        )
        books.record([Amount(Cause.CACHE, HEAP.name, process, size, foreseen=is_filling)], instead_of=so_far)


def record_copy_on_write(books: Books) -> None:
    """Pages that a fork shared and a write made private: no process's RSS moves, but the tree's total does.

    Only undisturbed samples count, because a collection writes to every object that it visits.
    """
    for phases in books.timeline.tree_phases:
        least = max(PAGES_BYTES, 2 * phases.least_bytes)  # sharing is a noisier measure than size
        size, workers = 0.0, []
        for names, group in groupby(phases.undisturbed, lambda view: list(view[1])):
            views = [
                view for view in group if all("pss_anonymous" in reading for reading in view[1].values())
            ]
            if len(views) < FEWEST_POINTS:
                continue
            first = views[0][1]
            copied = [(at, sum(_copied(first[name], view[name]) for name in names)) for at, view in views]
            if shift(copied[:1], copied[-1:], least) > size:
                size, workers = copied[-1][1], names[1:]
        books.record(
            Amount(Cause.COPY_ON_WRITE, "pss_anonymous", name, size / len(workers)) for name in workers
        )


def _copied(first: Reading, now: Reading) -> float:
    new_pages = max(0, now.get("rss_anonymous", 0) - first.get("rss_anonymous", 0))
    return now.get("pss_anonymous", 0) - first.get("pss_anonymous", 0) - new_pages
