"""The rule that a clean verdict needs each process, and their total, to be level up to the last sample."""

from collections.abc import Callable, Sequence
from statistics import median

from leakbench.model.judgement import WHOLE_TREE, Code, Note
from leakbench.model.pools import Place, live_bytes
from leakbench.model.series import Reading
from leakbench.verdict import accounts
from leakbench.verdict.books import Books
from leakbench.verdict.lives import is_restarted
from leakbench.verdict.signals import SHARED, beside_pools
from leakbench.verdict.timeline import Subject
from leakbench.verdict.trend import Point, high, interpolate
from leakbench.verdict.views import Readings

# Growth that began within this many samples of the end is too new to have a shape.
_LAST_SAMPLES = 3
# A climb goes on if its last quarter gained this share of its height. A straight one gains a quarter.
_GOES_ON_SHARE = 0.1


def doubt_growth_in_the_last_samples(books: Books) -> None:
    """A trend can miss growth that began late, and leaves out a job's shutdown. A clean verdict must not."""
    if books.leaks:
        return
    subjects = books.timeline.subjects
    for subject in subjects:
        if subject.is_single and not any(track.rises for track in books.tracks_in(subject.name)):
            life = subject.life
            _doubt_late_growth(
                books, subject, [[*life.readings, *life.shutdown] if life else subject.readings]
            )
    if books.rising or books.doubts:
        return
    # A process that started late has no verdict of its own, and many can each grow by too little.
    lives = books.timeline.lives
    if lives:
        lasting = [[*life.readings, *life.shutdown] for life in lives if not is_restarted(life, lives)]
        processes: Sequence[Readings] = lasting
    else:
        processes = [subject.readings for subject in subjects if subject.is_single]
    for subject in subjects:
        if subject.name == WHOLE_TREE and len(processes) > 1:
            _doubt_late_growth(books, subject, processes)


def _doubt_late_growth(books: Books, subject: Subject, processes: Sequence[Readings]) -> None:
    processes = [_comparable(readings, subject) for readings in processes if readings]
    # A pool that does not say what it holds may keep as much again in the remainder as it has in use.
    unknown_reserve = sum(
        max(accounts.live_in_pools_of_unknown_size(reading) for _, reading in readings)
        for readings in processes
    )
    grown = 0.0
    for size_of, margin in ((live_bytes, 0), (_in_use, unknown_reserve)):
        points = _total(size_of, processes, subject.window.since)
        judged = [size for at, size in points if at <= subject.views[-1][0]]
        shutdown = [size for at, size in points if at > subject.views[-1][0]]
        least = subject.least_jump_bytes + margin
        grown = max(grown, _late_jump(judged, shutdown, least), _late_climb(judged, least))
    if grown:
        books.doubt(Note(Code.GREW_AT_THE_END, subject.name, amount=grown))


def _comparable(readings: Readings, subject: Subject) -> Readings:
    """The readings that have the usual counters. An agent stops answering as its process exits."""
    is_counted = accounts.counts_both_allocators(readings[len(readings) // 2][1])
    usual = [
        (at, reading) for at, reading in readings if accounts.counts_both_allocators(reading) == is_counted
    ]
    # Only some readings of a running job have walked its pages.
    return [(at, accounts.without_pages(reading)) for at, reading in usual] if subject.life else usual


def _in_use(reading: Reading) -> int:
    on_gpu = beside_pools("cuda_driver", reading, Place.GPU) or 0
    return live_bytes(reading) + accounts.remainder_bytes(reading) + reading.get(SHARED.name, 0) + on_gpu


def _total(size_of: Callable[[Reading], int], processes: Sequence[Readings], since: float) -> list[Point]:
    """Each process counts from its own first reading, and for as long as it runs."""
    tracks = [[(at, float(size_of(reading))) for at, reading in readings] for readings in processes]
    moments = sorted({at for points in tracks for at, _ in points if at >= since})
    return [
        (at, sum(interpolate(points, at) - points[0][1] for points in tracks if at <= points[-1][0]))
        for at in moments
    ]


def _late_jump(judged: Sequence[float], shutdown: Sequence[float], least: float) -> float:
    """How far the last sample, or the shutdown, stands above all that came before."""
    earlier, last = judged[:-_LAST_SAMPLES], [*judged[-1:], *shutdown]
    if len(earlier) < 2:
        return 0
    # Whatever moved it before may have moved it as far again.
    usual_top = max(earlier) + (max(earlier) - min(earlier)) + least
    raised = [size > usual_top for size in last]
    # The very last sample may have caught the interpreter while it was freeing everything.
    is_kept = any(raised[-2:]) or 2 * sum(raised) > len(raised)
    return max(last) - max(earlier) if is_kept else 0


def _late_climb(judged: Sequence[float], least: float) -> float:
    """The same for a climb that began somewhat earlier, and has not come to rest."""
    length = 2 * _LAST_SAMPLES
    while length <= len(judged) / 2:
        earlier, climb = judged[:-length], judged[-length:]
        height = min(climb[-2:]) - high(earlier)
        quarter = max(2, length // 4)
        last_gain = median(climb[-quarter:]) - median(climb[-2 * quarter : -quarter])
        if height > high(earlier) - min(earlier) + least and last_gain >= _GOES_ON_SHARE * height:
            return height
        length += length // 2
    return 0
