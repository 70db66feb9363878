"""The rules that set containers against the counters of their process."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from leakbench.model.judgement import Code, Note, Rate
from leakbench.model.terms import Cause
from leakbench.verdict.books import Books, State, Track, growing_bytes
from leakbench.verdict.containers import Counted, fits_when_full
from leakbench.verdict.holders import UNKNOWN_SHARE, unheld_rate
from leakbench.verdict.signals import GPU_DRIVER, HEAP, IN_POOLS, PYTHON, Signal
from leakbench.verdict.timeline import Subject
from leakbench.verdict.trend import Point, Shape, Trend, rises_without

_LARGEST_SMALL_OBJECT_BYTES = 512  # Python takes larger ones from malloc
_OWNED_SHARE = 0.3  # the search for an entry's native memory can miss much of it


def accept_limits_that_fit(books: Books) -> None:
    """A container with a limit is harmless, unless it would not fit in memory when full."""
    for counted in list(books.containers):
        is_at_rest = counted.level and not counted.is_filling  # it is harmless anyway
        if not is_at_rest and fits_when_full(counted, books.series):
            books.revise(counted, fits=True)


def subtract_harmless_containers(books: Books) -> None:
    """Takes them off the counters, so that they neither pass for a leak nor hide one.

    It is not known which pool holds a container's entries. So in a process with such a container, the host's
    pools are merged into one track, and the GPU's pools into another.
    """
    for subject in books.timeline.subjects:
        for on_gpu in (False, True):
            own = [track for track in books.tracks if track.subject is subject]
            own = [track for track in own if (track.signal.cause is Cause.CUDA) == on_gpu]
            pools = [track for track in own if track.signal in IN_POOLS]
            if on_gpu and not pools:
                pools = own
            if pools and (reduced := _reduced(books, subject, pools, on_gpu)):
                books.exchange(pools, [reduced])


def _reduced(books: Books, subject: Subject, pools: Sequence[Track], on_gpu: bool) -> Track | None:
    merged = _merged(pools)
    window = [at for at, _ in merged if at >= subject.window.since]
    if not window:
        return None
    harmless = []
    for counted in books.containers_in(subject.name):
        # In a running job, one that fills and is emptied is counted too rarely to be subtracted. Judging
        # the track by its lows has the same effect.
        if not counted.harmless or (subject.window.in_flight and not counted.limit):
            continue
        sizes = [counted.bytes_at(at, on_gpu) for at in window]
        if max(sizes) - min(sizes) > counted.floor * (window[-1] - subject.window.since):
            harmless.append(counted)
    if not harmless:
        return None

    signal = max(
        pools, key=lambda track: track.points[-1][1] - track.points[len(track.points) // 2][1]
    ).signal
    margin = 0.0
    for counted in harmless:
        # With no pool, the driver rounds each block up, to as much as twice its size.
        error_bytes = (
            counted.container.entry_gpu_bytes if signal is GPU_DRIVER else counted.error_bytes(on_gpu)
        )
        if not counted.was_emptied:  # the error of an emptied container is only noise
            margin += error_bytes * abs(counted.entries_at(window[-1]) - counted.entries_at(window[0]))
    points = [(at, size - sum(counted.bytes_at(at, on_gpu) for counted in harmless)) for at, size in merged]
    reduced = books.new_track(subject, signal, points, margin)
    return reduced and replace(reduced, unreduced=books.new_track(subject, signal, merged))


def _merged(tracks: Sequence[Track]) -> list[Point]:
    """Their sum, at the moments that all of them have."""
    known = [dict(track.points) for track in tracks]
    return [
        (at, sum(sizes[at] for sizes in known))
        for at in max(known, key=len)
        if all(at in sizes for sizes in known)
    ]


def charge_no_more_than_the_process_grew(books: Books) -> None:
    """Subtracting a container that drains leaves a rise, though its entries may only have moved."""
    for track in list(books.tracks):
        whole = track.unreduced
        if not (whole and track.rises and track.trend.rate.value > _most_growth(whole)):
            continue
        if whole.rises:
            books.exchange([track], [whole])
            continue
        books.offset(track)
        for counted in books.containers_in(track.process):
            if counted.leaks:
                note = Note(Code.ENTRIES_MOVED, track.process, counted.container.path, counted.bytes_per_step)
                books.remark(note)


def _most_growth(track: Track) -> float:
    """The highest rate that its readings allow."""
    return track.trend.rate.value + track.trend.blur


def accuse_containers_that_noise_hides(books: Books) -> None:
    """A container that keeps growing is a leak, if the counters of its process leave room for that much."""
    for subject in books.timeline.subjects:
        leaking = [counted for counted in books.containers_in(subject.name) if counted.leaks]
        if not leaking:
            continue
        pools = [track for track in books.tracks_in(subject.name) if track.signal in IN_POOLS]
        shown = growing_bytes(pools, books.leaks) if any(track.leaks for track in pools) else []
        claimed = sum(counted.bytes_per_step for counted in leaking)
        missing = claimed - sum(track.trend.rate.value for track in shown)
        others = [track for track in pools if track not in shown]
        room = sum(_most_growth(track.unreduced or track) for track in others) if pools else inf
        # If the counters rule most of it out, they win: the entries may be shared with other objects.
        if min(missing, room) < claimed / 2:
            continue
        largest = max(leaking, key=lambda counted: counted.bytes_per_step)
        rate = min(missing, room)
        error = largest.entries_per_step * (
            largest.error_bytes(on_gpu=False) + largest.error_bytes(on_gpu=True)
        )
        trend = Trend(
            Shape.RISING,
            Rate(rate, max(0, rate - error), rate + error),
            largest.floor,
            in_jumps=largest.in_jumps,
            since=subject.window.since,
            began=largest.entries[0][0],
        )
        points = [(at, count * largest.entry_bytes) for at, count in largest.entries]
        track = Track(
            subject=subject,
            signal=_signal_of(largest),
            process=subject.name,
            points=points,
            trend=trend,
            state=State.LEAK,
        )
        books.exchange(others, [track])


def _signal_of(counted: Counted) -> Signal:
    if counted.gpu_share >= 0.5:
        return GPU_DRIVER
    if counted.entry_bytes > _LARGEST_SMALL_OBJECT_BYTES or counted.container.in_bytes:
        return HEAP
    return PYTHON


def infer_the_holder_of_unweighed_bytes(books: Books) -> None:
    """Entries that own native memory cannot be weighed. If they grow in step with it, they hold it."""
    if books.proof.lost:
        return
    for subject in books.timeline.subjects:
        tracks = [
            track for track in books.tracks_in(subject.name) if track in books.rising and track.in_bytes
        ]
        if not tracks:
            continue
        unheld = unheld_rate(books, subject.name)
        fastest = max(tracks, key=lambda track: track.trend.rate.value)
        if unheld <= 0 or unheld < UNKNOWN_SHARE * sum(track.trend.rate.value for track in tracks):
            continue
        own = books.containers_in(subject.name)
        in_step = [
            counted
            for counted in own
            if (counted.is_opaque or _owns_about(counted, unheld))
            and not rises_without(fastest.points, fastest.trend.rate.value, _counted_so_far(counted))
        ]
        caches = [counted for counted in in_step if counted.fits and counted.is_filling]
        unlimited = [counted for counted in in_step if counted.grows]
        if unlimited and not caches:
            weight = sum(counted.bytes_per_step for counted in unlimited)
            for counted in unlimited:
                share = counted.bytes_per_step / weight if weight else 1 / len(unlimited)
                books.revise(counted, fits=False, inferred_bytes=share * unheld / counted.entries_per_step)
        elif caches and fastest.leaks and not any(counted.leaks for counted in own):
            _charge_a_cache(books, caches, tracks, unheld, is_ambiguous=bool(unlimited))


def _owns_about(counted: Counted, unheld: float) -> bool:
    """A few counts cannot show a steady pace. They are enough if the entries were seen to own the memory."""
    return counted.entries_per_step * counted.container.entry_native_bytes >= _OWNED_SHARE * unheld


def _counted_so_far(counted: Counted) -> Sequence[Point]:
    """A chain that has become too long to count has not stood still since."""
    return counted.entries if counted.steady else []


def _charge_a_cache(
    books: Books, caches: Sequence[Counted], tracks: Sequence[Track], unheld: float, is_ambiguous: bool
) -> None:
    """Any of the caches could own the bytes. The verdict is given only if it is the same whichever does."""
    charged = {
        counted: replace(counted, inferred_bytes=unheld / counted.entries_per_step) for counted in caches
    }
    by_final_size = sorted(caches, key=lambda counted: charged[counted].ceiling_bytes or 0)
    smallest, largest = by_final_size[0], by_final_size[-1]
    if not fits_when_full(charged[smallest], books.series):
        books.revise(smallest, fits=False, inferred_bytes=charged[smallest].inferred_bytes)
        # It was subtracted while it passed for harmless.
        reduced = [track for track in tracks if track.unreduced and track.unreduced.leaks]
        books.exchange(reduced, [track.unreduced for track in reduced if track.unreduced])
    elif fits_when_full(charged[largest], books.series) and not is_ambiguous:
        books.revise(largest, fits=True, inferred_bytes=charged[largest].inferred_bytes)
        for track in tracks:
            books.explain(track, hidden=track.trend.rate.high)
    else:
        last_step, entries = smallest.entries[-1]
        full_at = last_step + ((smallest.limit or 0) - entries) / smallest.entries_per_step
        doubt = Note(Code.CACHE_STILL_FILLING, smallest.process, smallest.container.path, round(full_at))
        for track in tracks:
            books.leave_open(track, doubt)
