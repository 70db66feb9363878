"""The rules that read a track with what is known about its kind of memory."""

from itertools import pairwise

from leakbench.model.pools import PYMALLOC
from leakbench.units import KIB, MIB
from leakbench.verdict import accounts
from leakbench.verdict.books import Books, Track
from leakbench.verdict.growth import trend_of
from leakbench.verdict.signals import HEAP, MAPPED, REMAINDER, THREADS
from leakbench.verdict.thresholds import MATTERS_BYTES, MATTERS_SHARE, PAGES_BYTES
from leakbench.verdict.trend import Shape, rises_without
from leakbench.verdict.views import Readings, by_process, comparable, points_of

# Pages settle later than blocks do, since an allocator touches new ones as its free blocks scatter. So a
# remainder must grow by this much, and in a short run by that much divided by the steps.
_FEWEST_PAGES_BYTES, _SETTLING_BYTE_STEPS = 96 * KIB, 96 * MIB
# It rises page by page if it gains at this share of its samples. A huge page or a new pool comes at once.
_RISING_SHARE = 0.75
_PYTHON_ARENA_BYTES = MIB
# Address space is unused if under this share of it has been touched.
_USED_SHARE = 0.3


def add_the_jumps_before_the_first_collection(books: Books) -> None:
    """A buffer that doubles jumps only twice after that collection, however long the run is."""
    for track in books.tracks:
        window = track.subject.window
        if not (books.timeline.stepped and track.subject.is_single and track.signal.exact and track.in_bytes):
            continue
        if track.leaks or track.unreduced or not _has_jumped(track):
            continue
        undisturbed = by_process(books.timeline.phases_of(track.process).undisturbed).get(track.process, [])
        early = [point for point in points_of(track.signal, undisturbed) if point[0] < track.points[0][0]]
        trend = trend_of([*early, *track.points], window, MATTERS_BYTES, MATTERS_BYTES)
        if trend and trend.shape is Shape.RISING and trend.in_jumps:
            books.accuse(track, trend)


def _has_jumped(track: Track) -> bool:
    """A jump just before the window leaves the window level, though the next is not yet due."""
    since = track.subject.window.since
    return track.trend.shape is Shape.JUMPED or any(
        x2 >= since and y2 - y1 > MATTERS_BYTES for (_, y1), (x2, y2) in pairwise(track.points)
    )


def accuse_a_remainder_that_rises_page_by_page(books: Books) -> None:
    """Resident memory must grow by a few huge pages to count, unless it plainly grows by small ones."""
    for track in books.tracks:
        if track.signal is not REMAINDER or track.leaks or not track.subject.is_single:
            continue
        window = track.subject.window
        readings = [(at, reading) for at, reading in comparable(track.subject.readings) if at >= window.since]
        if not readings or not accounts.has_pages(readings[-1][1]):
            continue
        sizes = [size for at, size in track.points if at >= window.since]
        if sum(after > before for before, after in pairwise(sizes)) < _RISING_SHARE * (len(sizes) - 1):
            continue
        least = books.timeline.least_growth(HEAP, window.span)
        if books.timeline.stepped:
            least = max(least, _FEWEST_PAGES_BYTES, _SETTLING_BYTE_STEPS / window.span)
        trend = trend_of(track.points, window, least + _first_touches_bytes(readings), PAGES_BYTES)
        if trend and trend.shape is Shape.RISING and not trend.in_jumps:
            books.accuse(track, trend)


def _first_touches_bytes(readings: Readings) -> float:
    """How much of the remainder's growth may be the first use of pages that a pool already had."""
    first, last = readings[0][1], readings[-1][1]
    in_python = min(_PYTHON_ARENA_BYTES, 2 * abs(last.get(PYMALLOC.live, 0) - first.get(PYMALLOC.live, 0)))
    if "heap_unwritten" in last:
        return in_python
    touched = last.get("mapped_resident", 0) - first.get("mapped_resident", 0)
    return in_python + max(0, min(last.get("heap_mapped", 0), touched))


def excuse_unused_address_space(books: Books) -> None:
    """Allocators reserve address space in jumps, and leave most of it unused."""
    for track in books.leaks:
        if track.signal is not MAPPED or not track.trend.in_jumps:
            continue
        reserved = track.points[-1][1] - track.points[0][1]
        used = [
            reading["mapped_resident"]
            for _, reading in track.subject.readings
            if "mapped_resident" in reading
        ]
        if used and used[-1] - used[0] < _USED_SHARE * reserved:
            books.exchange([track])


def count_mapped_bytes_once(books: Books) -> None:
    """The same bytes can show twice: a thread's stack is a mapping, and a mapping has pages."""
    for subject in books.timeline.subjects:
        leaking = {track.signal: track for track in books.leaks if track.subject is subject}
        mapped, remainder = leaking.get(MAPPED), leaking.get(REMAINDER)
        if mapped and THREADS in leaking:
            books.exchange([mapped])
        elif mapped and remainder:
            # An allocator takes address space now and then, and fills it steadily.
            by_allocator = rises_without(remainder.points, remainder.trend.rate.value, mapped.points)
            books.exchange([mapped if by_allocator else remainder])


def ignore_small_unsteady_growth(books: Books) -> None:
    """Work in flight moves a running job by a little, and libraries reserve a little more now and then."""
    for track in books.tracks:
        if not (track.rises and track.in_bytes and track.subject.life):
            continue
        footprint = max(reading.get("rss_anonymous", 0) for _, reading in track.subject.life.readings)
        is_unsteady = not track.leaks or (track.signal is MAPPED and track.trend.in_jumps)
        if is_unsteady and track.trend.height < MATTERS_SHARE * footprint:
            books.call_level(track)
