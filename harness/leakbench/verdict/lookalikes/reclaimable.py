"""Growth that is given back: garbage, what allocators keep, and file pages."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from leakbench.measure.series import Reading
from leakbench.pools import BY_COUNTER, MALLOC, Place, Pool, live_bytes
from leakbench.terms import Cause
from leakbench.verdict.lookalikes.phases import Amount, Phases
from leakbench.verdict.signals import Signal, counter, touched
from leakbench.verdict.thresholds import (
    BLOCKS,
    FEWEST_EVENTS,
    LARGEST_HEAP_BLOCK_BYTES,
    LEAST_SHARE,
    MATTERS_BYTES,
    MOST,
    NOISE_MARGIN,
    PAGES_BYTES,
)
from leakbench.verdict.tracks import Readings, by_process, points_of
from leakbench.verdict.trend import shift


def garbage_and_retention(phases: Phases) -> list[Amount]:
    """Freed memory that an allocator keeps is reported only if garbage does not already explain it."""
    found = list(_garbage(phases))
    sizes = {one.process: one.size for one in found}
    return [*found, *(one for one in _retention(phases) if MOST * one.size > sizes.get(one.process, 0))]


def _garbage(phases: Phases) -> Iterator[Amount]:
    undisturbed = by_process(phases.undisturbed)
    for name, readings in by_process(phases.live).items():
        freed = [reading.get("garbage", 0) for _, reading in readings]
        size = max(freed)
        # Python's own collections make a sawtooth, and ours may never land on one of its peaks.
        if sum(freed[1:]) >= LEAST_SHARE * MATTERS_BYTES and name in undisturbed:
            peak = max(live_bytes(reading) for _, reading in undisturbed[name])
            size = max(size, peak - max(live_bytes(reading) for _, reading in readings))
        elif size < PAGES_BYTES or size - freed[0] < MATTERS_BYTES:
            continue  # what start-up left behind
        if size >= phases.least_bytes:
            yield Amount(Cause.GARBAGE, "garbage", name, size)


def _spare_bytes(pool: Pool, reading: Reading) -> int | None:
    """What a pool holds beyond what is live."""
    if pool.live not in reading:
        return None
    if pool.held is None:  # then it is credited with the private pages that nobody else accounts for
        size = touched(reading) if pool.place is Place.PRIVATE_MAPPINGS else None
        return None if size is None else max(0, size)
    if pool.held not in reading:
        return None
    in_mappings = reading.get("heap_mapped", 0) if pool is MALLOC else 0  # and so not in the arenas
    return reading[pool.held] - reading[pool.live] + in_mappings


def _retention(phases: Phases) -> Iterator[Amount]:
    warm_up, undisturbed = by_process(phases.warm_up), by_process(phases.undisturbed)
    seen, live = by_process(phases.seen), by_process(phases.live)
    for name in (name for name in warm_up if name in undisturbed):
        start = [*warm_up[name], *undisturbed[name][1:]]
        swing = phases.jitter([(step, live_bytes(reading)) for step, reading in start])
        # A pool that we trim shows what it keeps only until the first trim.
        sizes = {
            held: _kept(phases, pool, warm_up[name], (undisturbed if pool.trim else seen)[name], swing)
            for held, pool in BY_COUNTER.items()
        }
        if not any(sizes.values()) and name in live:
            size = _trimmed(warm_up[name], seen[name], live[name], swing)
            # All pools are trimmed at once. Blame malloc, unless another pool once used about that much.
            large_enough = (
                held
                for held, pool in BY_COUNTER.items()
                if pool.trim
                and pool is not MALLOC
                and any(r.get(pool.live, 0) >= MOST * size for _, r in seen[name])
            )
            sizes[next(large_enough, "arenas_resident")] = size
        yield from (Amount(Cause.ALLOCATOR, held, name, size) for held, size in sizes.items() if size)


def _kept(phases: Phases, pool: Pool, warm_up: Readings, later: Readings, swing: float) -> float:
    signal = Signal(pool.live, Cause.ALLOCATOR, partial(_spare_bytes, pool))
    early, points = points_of(signal, warm_up), points_of(signal, later)
    if not early or len(points) < FEWEST_EVENTS:
        return 0
    # An allocator's own overhead grows with the memory in use, and does not count as kept.
    overhead = MOST * max(0, live_bytes(later[-1][1]) - live_bytes(later[0][1]))
    noise = NOISE_MARGIN * max(swing, phases.jitter([*early, *points[1:]]))
    return shift(early, points[-max(1, len(points) // BLOCKS) :], PAGES_BYTES + overhead, noise)


def _trimmed(warm_up: Readings, seen: Readings, live: Readings, swing: float) -> float:
    """What trimming gave back. It finds retention that came late or at once, or that no counter shows."""
    before = dict(seen)
    # Start-up can leave a process higher than its steps need. So take the lowest reading after it.
    undisturbed = [warm_up[-1][1], *(reading for step, reading in seen if step <= live[0][0])]
    start = min(reading.get("rss_anonymous", 0) for reading in undisturbed)
    returned, over_start = [], [0.0]
    for step, after in live:
        held = before.get(step, {}).get("rss_anonymous")
        if held is not None and "rss_anonymous" in after:
            freed = max(0, live_bytes(before[step]) - live_bytes(after))
            returned.append(held - freed - after["rss_anonymous"])
            over_start.append(held - freed - max(after["rss_anonymous"], start))
    least = LARGEST_HEAP_BLOCK_BYTES if MALLOC.live in live[0][1] else PAGES_BYTES
    if max(over_start) >= least + 2 * NOISE_MARGIN * swing:
        return max(over_start)
    # Retention that is there from the first step shows no growth, but every trim returns a large part of RSS.
    usual = median(returned[1:] or [0])
    return (
        usual
        if usual >= max((1 + MOST) * LARGEST_HEAP_BLOCK_BYTES + 2 * NOISE_MARGIN * swing, LEAST_SHARE * start)
        else 0
    )


def file_pages(phases: Phases) -> Iterator[Amount]:
    signal = counter("rss_file", Cause.FILE_PAGES)
    for name, readings in by_process(phases.seen).items():
        points = points_of(signal, readings)
        # A worker that started later is still touching its libraries.
        if name in phases.seen[0][1] and (size := shift(points[:1], points[-1:], PAGES_BYTES)):
            yield Amount(Cause.FILE_PAGES, signal.name, name, size)
