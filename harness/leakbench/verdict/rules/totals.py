"""The rules that start from the total, so that growth cannot hide by being spread thin or by coming late."""

from collections.abc import Callable, Sequence

from msgspec import structs

from leakbench.measure.series import Reading
from leakbench.pools import Place, live_bytes
from leakbench.verdict import accounts
from leakbench.verdict.books import Books, State, Track
from leakbench.verdict.model import Code, Note, Rate
from leakbench.verdict.signals import HEAP, IN_POOLS, REMAINDER, SHARED, beside_pools
from leakbench.verdict.thresholds import MATTERS_SHARE, PAGES_BYTES
from leakbench.verdict.timeline import Subject
from leakbench.verdict.trend import Point, interpolate
from leakbench.verdict.views import Readings

# A track is named with the total if it gained at least this share of what the fastest one did.
_NAMED_SHARE = 0.1
# Growth that began within this many samples of the end is too new for a trend to show.
_LAST_SAMPLES = 3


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
            if total.leaks or (total.rises and total.trend.height >= _least_bytes(group)):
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


def _least_bytes(subject: Subject) -> float:
    footprint = max(
        sum(view[name].get("rss_anonymous", 0) for name in subject.processes if name in view)
        for _, view in subject.views
    )
    return max(PAGES_BYTES, MATTERS_SHARE * footprint)


def _charge_the_members(books: Books, total: Track, members: Sequence[Track]) -> None:
    """Each gets the share of the total's rate that it has of the gain."""
    since, end = total.trend.since, total.points[-1][0]
    gains = {track: interpolate(track.points, end) - interpolate(track.points, since) for track in members}
    largest = max(gains.values())
    named = [track for track in members if largest > 0 and gains[track] >= _NAMED_SHARE * largest]
    rate = total.trend.rate
    for track in named:
        share = gains[track] / sum(gains[other] for other in named)
        trend = structs.replace(
            total.trend,
            rate=Rate(share * rate.value, share * rate.low, share * rate.high),
            height=share * total.trend.height,
        )
        books.accuse(track, trend, total)
        if not total.leaks:
            books.leave_open(track)


def doubt_growth_in_the_last_samples(books: Books) -> None:
    """A trend leaves out the very last sample and a job's shutdown. A clean verdict must not."""
    for subject in books.timeline.subjects:
        if not subject.is_single or any(track.rises for track in books.tracks_in(subject.name)):
            continue
        readings = subject.life.readings if subject.life else subject.readings
        judged = [(at, reading) for at, reading in readings if at >= subject.window.since]
        if len(judged) <= _LAST_SAMPLES + 1:
            continue
        shutdown = subject.life.shutdown if subject.life else []
        is_counted = accounts.counts_both_allocators(judged[len(judged) // 2][1])
        earlier = _comparable(judged[:-_LAST_SAMPLES], is_counted, subject)
        last = _comparable([judged[-1], *shutdown], is_counted, subject)
        if not earlier or not last:
            continue
        least = _least_bytes(subject)
        # A pool that does not say what it holds may keep as much again in the remainder as it has in use.
        unknown_reserve = max(map(accounts.live_in_pools_of_unknown_size, earlier))
        grown = max(
            _late_growth(live_bytes, earlier, last, least),
            _late_growth(_in_use, earlier, last, least + unknown_reserve),
        )
        if grown:
            books.doubt(Note(Code.GREW_AT_THE_END, subject.name, amount=grown))


def _late_growth(
    size_of: Callable[[Reading], int], earlier: Sequence[Reading], last: Sequence[Reading], least: float
) -> float:
    lowest, highest = min(map(size_of, earlier)), max(map(size_of, earlier))
    # Whatever moved the process before may have moved it as far again.
    usual_top = highest + (highest - lowest) + least
    raised = [size_of(reading) > usual_top for reading in last]
    # The very last sample may have caught the interpreter while it was freeing everything.
    is_kept = any(raised[-2:]) or 2 * sum(raised) > len(raised)
    return max(map(size_of, last)) - highest if is_kept else 0


def _comparable(readings: Readings, is_counted: bool, subject: Subject) -> list[Reading]:
    """The readings that have the usual counters. An agent stops answering as its process exits."""
    usual = [reading for _, reading in readings if accounts.counts_both_allocators(reading) == is_counted]
    # Only some readings of a running job have walked its pages.
    return [accounts.without_pages(reading) for reading in usual] if subject.life else usual


def _in_use(reading: Reading) -> int:
    on_gpu = beside_pools("cuda_driver", reading, Place.GPU) or 0
    return live_bytes(reading) + accounts.remainder_bytes(reading) + reading.get(SHARED.name, 0) + on_gpu
