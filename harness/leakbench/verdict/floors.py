"""The slowest leak that a run would have found, in the job as a whole."""

from collections.abc import Collection

from leakbench.units import MIB
from leakbench.verdict.books import Books, State
from leakbench.verdict.signals import HEAP, MAPPED, PYTHON, REMAINDER, RESIDENT, Signal
from leakbench.verdict.timeline import Subject

# An allocator of a library's own reserves more address space than this. Stray mappings take less.
_OTHER_ALLOCATOR_BYTES = 4 * MIB


def floors_of(books: Books) -> tuple[float | None, float | None]:
    """The floor anywhere, and the floor within the pools. For a leak, both are the lowest that showed it."""
    if shown := [track.trend.floor for track in books.leaks if track.in_bytes]:
        return min(shown), min(shown)
    if not any(track.signal in (HEAP, PYTHON, RESIDENT) for track in books.tracks):
        return None, None
    in_containers = max((counted.unseen for counted in books.containers), default=0)
    counted = max(in_containers, _of_the_job(books, (HEAP, PYTHON, RESIDENT)))
    elsewhere = _of_the_job(books, (REMAINDER,)) if _has_other_allocators(books) else 0
    return max(counted, elsewhere), counted


def _of_the_job(books: Books, signals: Collection[Signal]) -> float:
    """Processes that run side by side could each hide a leak, so their floors add up."""
    groups = books.timeline.groups
    floors = {group: _of_a_group(books, group, signals) for group in groups}
    return max(sum(floors[other] for other in groups if other.ran_beside(group)) for group in groups)


def _of_a_group(books: Books, group: Subject, signals: Collection[Signal]) -> float:
    tracks = [track for track in books.tracks if track.signal in signals and group.includes(track.subject)]
    level = sum(track.trend.floor for track in tracks if track.state is State.LEVEL)
    others = sum(track.trend.floor for track in tracks if track.state is not State.LEVEL)
    # The level tracks were also judged as a total, which is the finer test unless one of them is noisy.
    totals = [
        total.trend.floor for total in books.totals if total.subject is group and total.signal in signals
    ]
    return min([level, *totals]) + others


def _has_other_allocators(books: Books) -> bool:
    """Whether an allocator that has no counter has address space of its own, or seems to gain pages."""
    if any(track.signal is REMAINDER and track.trend.rate.low > 0 for track in books.tracks):
        return True
    readings = (reading for sample in books.series.samples for reading in sample.seen.values())
    return any((MAPPED.read(reading) or 0) > _OTHER_ALLOCATOR_BYTES for reading in readings)
