"""The rules for memory that only moves: what one pool or process gains, another loses."""

from collections.abc import Sequence

from leakbench.model.judgement import Code, Note
from leakbench.model.terms import Cause
from leakbench.verdict.books import Books, Track
from leakbench.verdict.signals import IN_POOLS, REMAINDER

# A smaller fall than this share of a rise is something else that is being freed, and is left out.
_MOVED_SHARE = 0.2
# What is left of a rise is only the error in the two rates if it is under this share of it.
_ERROR_SHARE = 0.05


def offset_what_moves_between_pools(books: Books) -> None:
    """Rows that are packed into blocks leave Python's allocator and enter malloc's."""
    for subject in books.timeline.subjects:
        if subject.is_single:
            _offset(books, [track for track in books.tracks if track.subject is subject])


def offset_what_moves_between_processes(books: Books) -> None:
    """A worker keeps what the main process hands over and lets go of."""
    for group in books.timeline.groups:
        tracks = [
            track for track in books.tracks if track.subject.is_single and group.includes(track.subject)
        ]
        # A fall in a process that has a rising track was set against that track already.
        settled = {track.process for track in tracks if track.rises or track.is_offset}
        _offset(books, [track for track in tracks if track.rises or track.process not in settled])


def _offset(books: Books, tracks: Sequence[Track]) -> None:
    """The host's memory and the GPU's have limits of their own, so neither makes up for the other."""
    on_host = [track for track in tracks if track.signal.cause is not Cause.CUDA]
    rising = [track for track in on_host if track.leaks and track.signal in (*IN_POOLS, REMAINDER)]
    gain = sum(track.trend.rate.value for track in rising)
    if gain <= 0:
        return
    loss = sum(
        _steady_fall(books, track) for track in on_host if not track.rises and track.signal in IN_POOLS
    )
    if loss < _MOVED_SHARE * gain:
        return
    is_level = gain - loss <= max(_ERROR_SHARE * gain, *(track.trend.floor for track in rising))
    for track in rising:
        books.remark(Note(Code.MEMORY_MOVED, track.process))
        if is_level:
            books.offset(track)
        else:
            books.accuse(track, track.trend.scaled(1 - loss / gain), track.total)


def _steady_fall(books: Books, track: Track) -> float:
    """The rate of a fall that goes on to the end. Something that was freed once makes up for no leak."""
    whole = track.unreduced or track
    if whole.trend.rate.high >= 0:
        return 0
    mirrored = books.new_track(whole.subject, whole.signal, [(at, -size) for at, size in whole.points])
    return mirrored.trend.rate.value if mirrored and mirrored.leaks else 0
