"""The rules that keep a verdict from saying more than the run has shown."""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt

from leakbench.model.judgement import Code, Note
from leakbench.model.series import Ending
from leakbench.model.terms import Cause
from leakbench.units import HOUR_S, KIB, MIB
from leakbench.verdict.books import Books, State
from leakbench.verdict.budgets import OUT_OF_ROOM
from leakbench.verdict.lives import in_turn_with
from leakbench.verdict.signals import IN_POOLS
from leakbench.verdict.thresholds import MATTERS_BYTES, PAGES_BYTES, QUICK_STEPS, START_UP_SHARE
from leakbench.verdict.trend import STEADY_RATIO, Point, Shape, interpolate

# Swings matter if the leak that they could hide would by now be this share of the process, and this large.
_HIDDEN_SHARE, _HIDDEN_BYTES = 0.25, 8 * MIB
# A process that has ended was only a helper if it lived for under this share of the longest life.
_HELPER_SHARE = 0.25
# Earlier growth is worth a remark if it had this many times the rate of the leak.
_FASTER = 3
# A container slows down if a quarter of the run adds under this share of the entries of the quarter before.
_SLOWER_SHARE = 0.75
# New entries come by chance, so two counts of them differ for certain only beyond this many deviations.
_CHANCE_DEVIATIONS = 2
# In an interrupted run, a container that has gained less is not yet worth naming.
_NAMED_GAIN_BYTES = 4 * KIB


def doubt_a_process_whose_count_failed(books: Books) -> None:
    """Its holder may have been missed. If a cache was filling when the count failed, it may be that cache."""
    if books.proof.lost:
        return
    for track in books.leaks:
        if track.process not in books.series.uncounted:
            continue
        filling = [counted for counted in books.containers_in(track.process) if counted.is_filling]
        if filling:
            books.leave_open(track, Note(Code.COUNT_FAILED, track.process, filling[0].container.path))
        else:
            books.doubt(Note(Code.COUNT_FAILED, track.process))


def doubt_small_growth_in_a_short_run(books: Books) -> None:
    """A slow machine takes few steps, and libraries are still warming up during their first ones."""
    if books.proof.lost or not books.timeline.stepped:
        return
    series = books.series
    is_short = series.ending is Ending.TIME_BUDGET and series.steps < QUICK_STEPS
    for track in books.leaks:
        trend = (track.total or track).trend
        is_small = track.in_bytes and trend.rate.value * series.steps < MATTERS_BYTES
        is_held = any(counted.leaks for counted in books.containers_in(track.process))
        if is_small and not is_held and (is_short or trend.rate.low < trend.floor):
            books.leave_open(track, Note(Code.WARMING_UP))


def doubt_a_container_that_keeps_slowing(books: Books) -> None:
    """A cache of keys that come at random fills ever more slowly. Its last few entries can look steady."""
    if books.proof.lost or not books.timeline.stepped:
        return
    for track in books.leaks:
        if track.signal not in IN_POOLS:
            continue
        since, (end, last_size) = track.subject.window.since, track.points[-1]
        held_bytes = sum(
            counted.entry_bytes * (counted.entries[-1][1] - interpolate(counted.entries, since))
            for counted in books.containers_in(track.process)
            if counted.limit is None and _keeps_slowing(counted.entries, end)
        )
        if held_bytes and held_bytes >= (last_size - interpolate(track.points, since)) / 2:
            books.leave_open(track)


def _keeps_slowing(entries: Sequence[Point], steps: float) -> bool:
    """Whether it slowed twice, and has too few new entries since to show that it has stopped slowing."""
    borders = [interpolate(entries, steps * quarter / 4) for quarter in range(5)]
    first, second, third, fourth = (after - before for before, after in pairwise(borders))
    if not 0 < third < _SLOWER_SHARE * second < _SLOWER_SHARE**2 * first:
        return False
    chance = _CHANCE_DEVIATIONS * sqrt(third + max(0, fourth))
    return fourth < _SLOWER_SHARE * third + chance


def doubt_a_process_that_has_only_started(books: Books) -> None:
    """A server that grew as it started and has been idle since has not yet shown what its work does."""
    for subject in books.timeline.subjects:
        life, clock = subject.life, subject.window.clock
        if life is None:
            continue
        tracks = [track for track in books.tracks if track.subject is subject]
        if not tracks and subject.is_single:  # it worked for too few samples
            books.doubt(Note(Code.ONLY_STARTED, life.name))
        seen_from_its_start = not (clock.rested_first or books.series.attached)
        if seen_from_its_start and clock.last_work - life.born_s < START_UP_SHARE * life.length_s:
            for track in tracks:
                if track.leaks:
                    books.leave_open(track, Note(Code.ONLY_STARTED, life.name))


def doubt_a_worker_that_was_replaced(books: Books) -> None:
    """If its successor is restarted in turn, the growth never adds up."""
    for track in books.leaks:
        life = track.subject.life
        if life and any(not other.ended for other in in_turn_with(life, books.timeline.lives)):
            books.leave_open(track, Note(Code.MAY_RESTART, life.name))


def doubt_a_plateau_that_keeps_its_pace(books: Books) -> None:
    """Heavy noise can hide a trend from the test for one, and leave it looking like a plateau."""
    if books.leaks or not books.timeline.stepped:
        return
    for track in books.tracks:
        if track.state is not State.LEVEL or not track.signal.exact or track.trend.rate.low <= 0:
            continue
        for amount in books.amounts:
            is_its_plateau = (amount.signal, amount.process) == (track.signal.name, track.process)
            if not (is_its_plateau and amount.cause is Cause.CACHE):
                continue
            if track.trend.rate.value * books.series.steps >= STEADY_RATIO * amount.size:
                books.leave_open(track)
                books.record([], instead_of=[amount])


def doubt_a_floor_that_would_hide_any_leak(books: Books) -> None:
    """A running job's swings may hide a leak that doubles the process in an hour, and is large by now."""
    doubted = set()
    for track in books.tracks:
        window, trend = track.subject.window, track.trend
        if not (window.in_flight and track.signal in IN_POOLS and track.process not in doubted):
            continue
        if track.state is not State.LEVEL or trend.shape is not Shape.LEVEL:
            continue
        footprint = books.timeline.phases_of(track.process).footprint_bytes
        hidden_bytes = trend.floor * (window.clock.last_work - trend.since)
        if hidden_bytes > max(_HIDDEN_BYTES, _HIDDEN_SHARE * footprint) and trend.floor * HOUR_S > footprint:
            books.doubt(Note(Code.TOO_NOISY, track.process, amount=trend.floor))
            doubted.add(track.process)


def excuse_helpers_that_have_ended(books: Books) -> None:
    """A brief helper cannot be watched for longer, and has given everything back."""
    for subject in books.timeline.subjects:
        life = subject.life
        if not (life and life.ended and subject.is_single):
            continue
        if life.length_s >= _HELPER_SHARE * max(other.length_s for other in books.timeline.lives):
            continue
        tracks = [track for track in books.tracks if track.subject is subject]
        doubts = [note for note in books.doubts if note.process == life.name]
        if any(track.leaks for track in tracks) or not (doubts or any(track.rises for track in tracks)):
            continue
        books.exchange(tracks)
        books.record([], instead_of=[amount for amount in books.amounts if amount.process == life.name])
        for note in doubts:
            books.dismiss(note)


def doubt_what_still_rises(books: Books) -> None:
    """Gives the reason for a track that is open by its shape alone."""
    for track in books.tracks:
        if track.state is State.OPEN and not any(
            note.process in ("", track.process) for note in books.doubts
        ):
            books.doubt(Note(Code.STILL_RISING, track.process))


def doubt_a_run_that_hit_a_limit(books: Books) -> None:
    series = books.series
    if books.leaks or not (books.timeline.stepped and books.timeline.subjects):
        return
    harmless_bytes = sum(counted.gained_bytes for counted in books.containers if counted.harmless)
    foreseen_bytes = sum(amount.size for amount in books.amounts if amount.foreseen)
    is_explained = max(harmless_bytes, foreseen_bytes) >= series.budgets.bytes / 2
    if series.ending in (Ending.TIMEOUT, Ending.MAX_MEMORY) or (
        series.ending in OUT_OF_ROOM and not is_explained
    ):
        books.doubt(Note(Code.HIT_A_LIMIT))


def doubt_a_run_that_was_interrupted(books: Books) -> None:
    if not books.timeline.stepped or books.series.ending is not Ending.INTERRUPTED:
        return
    if books.leaks:
        books.remark(Note(Code.PROVISIONAL))
        return
    leader = max(books.series.containers, key=lambda container: container.gained_bytes, default=None)
    if leader and leader.gained_bytes >= _NAMED_GAIN_BYTES:
        books.doubt(Note(Code.INTERRUPTED, leader.process, leader.path, leader.gained_bytes))
    else:
        books.doubt(Note(Code.INTERRUPTED))


def doubt_counters_that_were_lost(books: Books) -> None:
    """A counter that was in use, and then became unreadable, could have missed a leak."""
    for name in books.series.unreadable:
        if any(reading.get(name) for sample in books.series.samples for reading in sample.seen.values()):
            books.doubt(Note(Code.COUNTER_LOST, name=name))


def doubt_a_job_outside_the_tree(books: Books) -> None:
    if books.series.launcher:
        books.doubt(Note(Code.OUTSIDE_THE_TREE, name=books.series.launcher))


def remark_on_faster_growth_before_a_leak(books: Books) -> None:
    """A rate is that of the last phase. What came before it is usually loading, but may be a second leak."""
    for track in books.leaks:
        trend, window = track.trend, track.subject.window
        if not (track.in_bytes and trend.since > window.since):
            continue
        at_the_bend = interpolate(track.points, trend.since)
        in_the_window = at_the_bend - interpolate(track.points, window.since)
        if in_the_window > max(PAGES_BYTES, _FASTER * trend.rate.value * (trend.since - window.since)):
            books.remark(Note(Code.FASTER_BEFORE, track.process, amount=at_the_bend - track.points[0][1]))


def remark_on_a_run_that_ended_on_proof(books: Books) -> None:
    for counted in books.containers:
        if books.leaks and counted.grows and counted.container.added_at:
            books.remark(Note(Code.ENDED_ON_PROOF, counted.process, counted.container.path))


def remark_on_a_leak_in_a_short_run(books: Books) -> None:
    """A container of a thousand entries could still be emptied, or have a limit that cannot be read."""
    series = books.series
    if not (books.leaks and books.timeline.stepped) or books.proof.lost or series.ending in OUT_OF_ROOM:
        return
    is_said_already = any(note.code in (Code.ENDED_ON_PROOF, Code.PROVISIONAL) for note in books.remarks)
    if series.steps < QUICK_STEPS and not is_said_already:
        books.remark(Note(Code.SHORT_RUN, amount=series.steps))
