"""Growth that is given back: garbage, what allocators keep, and file pages."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

from leakbench.measure.series import Reading
from leakbench.terms import Cause
from leakbench.units import MIB
from leakbench.verdict.assessment import MATTERS_BYTES
from leakbench.verdict.lookalikes.evidence import (
    MATTERS_RESIDENT_BYTES,
    MATTERS_SHARE,
    Amount,
    Evidence,
    allocated_bytes,
    grew,
)
from leakbench.verdict.signals import Signal, touched
from leakbench.verdict.tracks import by_process, points_of

Readings = Sequence[tuple[float, Reading]]
# An allocator's own overhead grows with what is live, and is no retention.
OVERHEAD_SHARE = 0.5
# One temporary of up to this size stays in glibc's heap for the next step, and that is no retention either.
LARGEST_HEAP_BLOCK_BYTES = 32 * MIB


def garbage(evidence: Evidence) -> Iterator[Amount]:
    undisturbed = by_process(evidence.undisturbed)
    for name, readings in by_process(evidence.live).items():
        freed = [reading.garbage or 0 for _, reading in readings]
        size = max(freed)
        # Python's own collections make a sawtooth, and ours may never land on one of its peaks.
        if sum(freed[1:]) >= MATTERS_BYTES / 4 and name in undisturbed:
            peak = max(allocated_bytes(reading) for _, reading in undisturbed[name])
            size = max(size, peak - max(allocated_bytes(reading) for _, reading in readings))
        elif size < MATTERS_RESIDENT_BYTES or size - freed[0] < MATTERS_BYTES:
            continue  # what start-up left behind
        if size >= max(MATTERS_BYTES, MATTERS_SHARE * evidence.footprint_bytes):
            yield Amount(Cause.GARBAGE, "garbage", name, size)


def _less(held: int | None, live: int | None) -> int | None:
    return None if held is None or live is None else held - live


# What each allocator holds beyond what is live.
_SPARE: dict[str, Callable[[Reading], int | None]] = {
    "arenas_resident": lambda r: _less(r.arenas_resident, _less(r.heap, r.heap_mapped)),
    "arrow": lambda r: None if r.arrow is None or (size := touched(r)) is None else max(0, size),
    "python_arenas": lambda r: _less(r.python_arenas, r.python),
    "cuda_reserved": lambda r: _less(r.cuda_reserved, r.cuda_allocated),
    "pinned_reserved": lambda r: _less(r.pinned_reserved, r.pinned),
}
_TRIMMED = ("arenas_resident", "arrow")  # the others can be followed to the end of the run


def retention(evidence: Evidence) -> Iterator[Amount]:
    warm_up, undisturbed = by_process(evidence.warm_up), by_process(evidence.undisturbed)
    seen, live = by_process(evidence.seen), by_process(evidence.live)
    for name in (name for name in warm_up if name in undisturbed):
        start = [*warm_up[name], *undisturbed[name][1:]]
        swing = evidence.jitter([(step, allocated_bytes(reading)) for step, reading in start])
        sizes = {
            counter: _kept(
                evidence, counter, warm_up[name], (undisturbed if counter in _TRIMMED else seen)[name], swing
            )
            for counter in _SPARE
        }
        if not any(sizes.values()) and name in live:
            size = _trimmed(warm_up[name], seen[name], live[name], swing)
            # Both allocators are trimmed at once. Arrow's can keep that much only if it once held it.
            pool = max(reading.arrow or 0 for _, reading in seen[name])
            sizes["arrow" if pool >= size / 2 else "arenas_resident"] = size
        yield from (Amount(Cause.ALLOCATOR, counter, name, size) for counter, size in sizes.items() if size)


def _kept(evidence: Evidence, counter: str, warm_up: Readings, later: Readings, swing: float) -> float:
    signal = Signal(counter, Cause.ALLOCATOR, _SPARE[counter])
    early, points = points_of(signal, warm_up), points_of(signal, later)
    if not early or len(points) < 3:
        return 0
    start = max(size for _, size in early)
    live_growth = allocated_bytes(later[-1][1]) - allocated_bytes(later[0][1])
    noise = 2 * max(swing, evidence.jitter([*early, *points[1:]]))
    least = MATTERS_RESIDENT_BYTES + noise + OVERHEAD_SHARE * max(0, live_growth)
    level = median(size for _, size in points[len(points) * 2 // 3 :])
    if level - start >= least:
        return max(level, points[-1][1]) - start
    return points[-1][1] - start if grew([(points[0][0], start), *points[1:]], 4 * least, least) else 0


def _trimmed(warm_up: Readings, seen: Readings, live: Readings, swing: float) -> float:
    """What trimming gave back. It finds retention that came late or at once, or that no counter shows."""
    before = dict(seen)
    # Start-up can leave a process higher than its steps need. The least is then found after it.
    undisturbed = [warm_up[-1][1], *(reading for step, reading in seen if step <= live[0][0])]
    start = min(reading.rss_anonymous or 0 for reading in undisturbed)
    returned, over_start = [], [0.0]
    for step, after in live:
        held = before.get(step, Reading()).rss_anonymous
        if held is not None and after.rss_anonymous is not None:
            freed = max(0, allocated_bytes(before[step]) - allocated_bytes(after))
            returned.append(held - freed - after.rss_anonymous)
            over_start.append(held - freed - max(after.rss_anonymous, start))
    least = MATTERS_RESIDENT_BYTES if live[0][1].heap is None else LARGEST_HEAP_BLOCK_BYTES
    if max(over_start) >= least + 4 * swing:
        return max(over_start)
    # Taken back after every trim, and a large part of what `top` shows: the first step got there already.
    usual = median(returned[1:] or [0])
    return usual if usual >= max(1.5 * LARGEST_HEAP_BLOCK_BYTES + 4 * swing, start / 4) else 0


def file_pages(evidence: Evidence) -> Iterator[Amount]:
    signal = Signal("rss_file", Cause.FILE_PAGES, lambda reading: reading.rss_file)
    for name, readings in by_process(evidence.seen).items():
        points = points_of(signal, readings)
        # A worker that started later is still touching its libraries.
        if (
            name in evidence.seen[0][1]
            and len(points) > 2
            and grew(points, MATTERS_RESIDENT_BYTES, MATTERS_BYTES)
        ):
            yield Amount(Cause.FILE_PAGES, signal.name, name, points[-1][1] - points[0][1])
