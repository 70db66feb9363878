"""The rules for growth that is given back: garbage, what allocators keep, and file pages."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from leakbench.model.pools import BY_COUNTER, MALLOC, Place, Pool, live_bytes
from leakbench.model.series import Reading
from leakbench.model.terms import Cause
from leakbench.units import KIB, MIB
from leakbench.verdict import accounts
from leakbench.verdict.books import Amount, Books
from leakbench.verdict.signals import REMAINDER, Signal, counter
from leakbench.verdict.thresholds import BLOCKS, MATTERS_BYTES, NOISE_MARGIN, PAGES_BYTES
from leakbench.verdict.timeline import Phases, Subject
from leakbench.verdict.trend import FEWEST_POINTS, shift
from leakbench.verdict.views import Readings, by_process, points_of

# A workload keeps making garbage if the collections after the first one free this much together.
_RECURRING_GARBAGE_BYTES = 300 * KIB
# glibc keeps one freed block of up to this size for reuse in the next step, which is not worth reporting.
_LARGEST_HEAP_BLOCK_BYTES = 32 * MIB
# Freed memory that is kept from the first step on is reported if it is this much, and this share of the job.
_KEPT_FROM_THE_START_BYTES, _KEPT_FROM_THE_START_SHARE = 48 * MIB, 0.3
# In a running job, freed memory is reported if it has grown by this much, and by this share of the process.
_KEPT_IN_A_JOB_BYTES, _KEPT_IN_A_JOB_SHARE = 8 * MIB, 0.25
# Garbage that only one collection finds is reported from this size. Start-up often leaves less.
_SINGLE_GARBAGE_BYTES = 4 * MIB


def record_garbage(books: Books) -> None:
    """What leakbench's own collections freed."""
    for phases in books.timeline.phases:
        undisturbed = by_process(phases.undisturbed)
        for name, readings in by_process(phases.live).items():
            freed = [reading.get("garbage", 0) for _, reading in readings]
            size = max(freed)
            # Python's own collections make a sawtooth, and ours may never land on one of its peaks.
            if sum(freed[1:]) >= _RECURRING_GARBAGE_BYTES and name in undisturbed:
                peak = max(live_bytes(reading) for _, reading in undisturbed[name])
                size = max(size, peak - max(live_bytes(reading) for _, reading in readings))
            elif size < _SINGLE_GARBAGE_BYTES or size - freed[0] < MATTERS_BYTES:
                continue  # what start-up left behind
            if size >= phases.least_bytes:
                books.record([Amount(Cause.GARBAGE, "garbage", name, size)])


def record_what_allocators_keep(books: Books) -> None:
    """Freed memory is reported only if garbage does not already explain it."""
    found = [amount for phases in books.timeline.phases for amount in _kept_by_pools(books, phases)]
    for subject in books.timeline.subjects:
        if subject.life and subject.is_single:
            found += _kept_by_a_running_heap(books, subject)
    garbage = {amount.process: amount.size for amount in books.amounts if amount.cause is Cause.GARBAGE}
    books.record(amount for amount in found if amount.size > 2 * garbage.get(amount.process, 0))


def _kept_by_a_running_heap(books: Books, subject: Subject) -> list[Amount]:
    """Nothing is trimmed in a watched job, so what counts is the reserve that was never given back."""
    footprint = books.timeline.phases_of(subject.name).footprint_bytes
    points = [
        (at, float(accounts.heap_reserve_bytes(accounts.without_pages(reading))))
        for at, reading in subject.readings
        if "heap_free" in reading and accounts.counts_both_allocators(reading)
    ]
    track = books.new_track(subject, REMAINDER, points)
    if track is None or track.trend.gained <= max(_KEPT_IN_A_JOB_BYTES, _KEPT_IN_A_JOB_SHARE * footprint):
        return []
    return [Amount(Cause.ALLOCATOR, str(MALLOC.held), subject.name, track.trend.gained, span=track.span)]


def _kept_by_pools(books: Books, phases: Phases) -> Iterator[Amount]:
    warm_up, undisturbed = by_process(phases.warm_up), by_process(phases.undisturbed)
    seen, live = by_process(phases.seen), by_process(phases.live)
    for name in warm_up:
        if name not in undisturbed:
            continue
        start = [*warm_up[name], *undisturbed[name][1:]]
        swing = phases.jitter([(at, live_bytes(reading)) for at, reading in start])
        remainder_rises = any(track.rises and track.signal is REMAINDER for track in books.tracks_in(name))
        sizes = {}
        for held, pool in BY_COUNTER.items():
            # A pool that does not say what it holds cannot be credited with a remainder that keeps rising.
            if (pool.held is None and remainder_rises) or (pool is MALLOC and not books.timeline.stepped):
                continue
            # A pool that we trim shows what it keeps only until the first trim.
            later = undisturbed[name] if pool.trim else seen[name]
            sizes[held] = _kept(phases, pool, warm_up[name], later, swing)
        if not any(sizes.values()) and name in live:
            size = _trimmed(warm_up[name], seen[name], live[name], swing)
            sizes[_counter_of_the_trimmed_pool(size, seen[name])] = size
        yield from (Amount(Cause.ALLOCATOR, held, name, size) for held, size in sizes.items() if size)


def _counter_of_the_trimmed_pool(size: float, seen: Readings) -> str:
    """All pools are trimmed at once. It was malloc, unless another pool once used about that much."""
    for held, pool in BY_COUNTER.items():
        if (
            pool.trim
            and pool is not MALLOC
            and any(reading.get(pool.live, 0) >= size / 2 for _, reading in seen)
        ):
            return held
    return str(MALLOC.held)


def _spare_bytes(pool: Pool, reading: Reading) -> int | None:
    """What a pool holds beyond what is live."""
    if pool.live not in reading:
        return None
    if pool is MALLOC:
        return accounts.heap_reserve_bytes(reading) if accounts.has_pages(reading) else None
    if pool.held is None:  # then the remainder may be its reserve
        is_known = pool.place is Place.PRIVATE_MAPPINGS and accounts.has_pages(reading)
        return accounts.remainder_bytes(reading) if is_known else None
    return reading[pool.held] - reading[pool.live] if pool.held in reading else None


def _kept(phases: Phases, pool: Pool, warm_up: Readings, later: Readings, swing: float) -> float:
    signal = Signal(pool.live, Cause.ALLOCATOR, partial(_spare_bytes, pool))
    early, points = points_of(signal, warm_up), points_of(signal, later)
    if not early or len(points) < FEWEST_POINTS:
        return 0
    # An allocator's own overhead grows with the memory in use, and does not count as kept.
    overhead = max(0, live_bytes(later[-1][1]) - live_bytes(later[0][1])) / 2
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
    least = _LARGEST_HEAP_BLOCK_BYTES if MALLOC.live in live[0][1] else PAGES_BYTES
    noise = 2 * NOISE_MARGIN * swing  # a step's memory may be in the heap at one reading and gone at the next
    if max(over_start) >= least + noise:
        return max(over_start)
    # Retention that is there from the first step shows no growth, but every trim returns a large part of RSS.
    usual = median(returned[1:] or [0])
    return (
        usual if usual >= max(_KEPT_FROM_THE_START_BYTES + noise, _KEPT_FROM_THE_START_SHARE * start) else 0
    )


def record_file_pages(books: Books) -> None:
    signal = counter("rss_file", Cause.FILE_PAGES)
    for phases in books.timeline.phases:
        for name, readings in by_process(phases.seen).items():
            points = points_of(signal, readings)
            # A worker that started later is still touching its libraries.
            if name in phases.seen[0][1] and (size := shift(points[:1], points[-1:], PAGES_BYTES)):
                books.record([Amount(Cause.FILE_PAGES, signal.name, name, size)])
