"""The rule that judges the total of the processes, so that growth cannot hide by being spread thin."""

from collections.abc import Sequence

from leakbench.verdict.books import Books, State, Track
from leakbench.verdict.signals import HEAP, IN_POOLS, REMAINDER
from leakbench.verdict.timeline import Subject
from leakbench.verdict.trend import Point, interpolate

# A track is named with the total if it gained at least this share of what the fastest one did.
_NAMED_SHARE = 0.1


def judge_the_total_of_the_processes(books: Books) -> None:
    """Forty workers that each stay under the floor can together be far above it."""
    for group in books.timeline.groups:
        level = [
            track for track in books.tracks if track.state is State.LEVEL and group.includes(track.subject)
        ]
        for signal, signals in ((HEAP, IN_POOLS), (REMAINDER, (REMAINDER,))):
            members = [track for track in level if track.signal in signals]
            if len(members) < 2:
                continue
            points = _sum_of(members, group)
            total = books.new_track(
                group,
                signal,
                points,
                margin=sum(_margin(track) for track in members),
                processes=len({track.process for track in members}),
            )
            if total is None:
                continue
            books.totals.append(total)
            if total.leaks or (total.rises and total.trend.height >= group.least_jump_bytes):
                _charge_the_members(books, total, members)


def _margin(track: Track) -> float:
    """A coarse track brings its coarseness into a total of exact ones."""
    return track.margin + (track.signal.least if track.signal in IN_POOLS else 0)


def _sum_of(members: Sequence[Track], group: Subject) -> list[Point]:
    sampled = {at for track in members for at, _ in track.points}
    return [
        (at, sum(interpolate(track.points, at) - track.points[0][1] for track in members))
        for at, _ in group.views
        if at in sampled
    ]


def _charge_the_members(books: Books, total: Track, members: Sequence[Track]) -> None:
    """Each gets the share of the total's rate that it has of the gain."""
    since, end = total.trend.since, total.points[-1][0]
    gains = {track: interpolate(track.points, end) - interpolate(track.points, since) for track in members}
    largest = max(gains.values())
    named = [track for track in members if largest > 0 and gains[track] >= _NAMED_SHARE * largest]
    for track in named:
        share = gains[track] / sum(gains[other] for other in named)
        books.accuse(track, total.trend.scaled(share), total)
        if not total.leaks:
            books.leave_open(track)
