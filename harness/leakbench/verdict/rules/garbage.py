"""The rules that read a watched process's own garbage collections."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from leakbench.model.judgement import Code, Note
from leakbench.model.pools import PYMALLOC, live_bytes
from leakbench.model.terms import Cause
from leakbench.verdict.books import Amount, Books, Track
from leakbench.verdict.signals import IN_POOLS
from leakbench.verdict.thresholds import MATTERS_BYTES
from leakbench.verdict.trend import FEWEST_POINTS, Point, theil_sen
from leakbench.verdict.views import Readings

# Growth is garbage if collections free this share of it, and may be garbage if they free that share.
_GARBAGE_SHARE, _DOUBTFUL_SHARE = 0.5, 0.3
# Collections say nothing about a track unless this share of its growth came before one of them.
_TESTED_SHARE = 0.25
# The fall at a collection is measured on this share of the points at either side of it.
_NEARBY_SHARE = 1 / 16
# A young collection is due after 700 or 2,000 new objects, unless the collector skips it or was told to wait.
_MOST_YOUNG_OBJECTS = 10_000
# The collector counts only the containers among the new objects, and not their strings, numbers or arrays.
_UNEXAMINED_SHARE = 0.1
# The lows of a sawtooth are the work of collections if this many of them made it fall.
_FEWEST_FALLS = 3
# Surviving objects are a real part of the growth if they make up this share of it.
_OBJECTS_SHARE = 0.02


def excuse_what_collections_free(books: Books) -> None:
    for subject in books.timeline.subjects:
        if not (subject.life and subject.is_single):
            continue
        collections = _full_collections(subject.life.readings)
        freed_bytes = 0.0
        for track in books.tracks_in(subject.name):
            if track.signal not in IN_POOLS:
                continue
            freed_bytes += max(_falls(track, collections), default=0)
            share = _share_of_garbage(track.points, collections)
            if share is None or _is_no_garbage(books, track, collections):
                continue
            if share >= _GARBAGE_SHARE:
                hidden = max(MATTERS_BYTES / subject.window.clock.length, (1 - share) * track.trend.rate.high)
                is_plain = track.leaks or not track.rises  # an open track's floor is only its sawtooth
                books.explain(track, hidden=max(hidden, track.trend.floor) if is_plain else hidden)
            elif share >= _DOUBTFUL_SHARE and track.leaks:
                books.leave_open(track)
        if freed_bytes >= books.timeline.phases_of(subject.name).least_bytes:
            books.record([Amount(Cause.GARBAGE, "garbage", subject.name, freed_bytes)])


def doubt_growth_that_no_collection_has_seen(books: Books) -> None:
    for track in books.tracks:
        life = track.subject.life
        if not (life and track.rises and track.signal in IN_POOLS):
            continue
        collections = _full_collections(life.readings)
        if _share_of_garbage(track.points, collections) is not None or _is_no_garbage(
            books, track, collections
        ):
            continue
        if _leaves_cycles_behind(life.readings) or _collector_is_behind(life.readings):
            books.leave_open(track, Note(Code.AWAITS_COLLECTION, life.name))


def _is_no_garbage(books: Books, track: Track, collections: Mapping[float, bool]) -> bool:
    """Whether containers hold most of its rise, or the lows that collections leave are what rises."""
    if not track.rises:
        return False
    held = sum(counted.bytes_per_step for counted in books.containers_in(track.process) if counted.leaks)
    if held >= track.trend.rate.value / 2:
        return True
    return track.trend.by_lows and sum(fall > 0 for fall in _falls(track, collections)) >= _FEWEST_FALLS


def _full_collections(readings: Readings) -> dict[float, bool]:
    """Whether each full collection freed any object, by the time of the first reading after it."""
    known = [(time_s, reading) for time_s, reading in readings if "full_collections" in reading]
    return {
        time_s: after.get("full_garbage", 1) > before.get("full_garbage", 0)
        for (_, before), (time_s, after) in pairwise(known)
        if after["full_collections"] > before["full_collections"]
    }


def _falls(track: Track, collections: Mapping[float, bool]) -> list[float]:
    return [_given_back(track.points, at) for at, found_garbage in collections.items() if found_garbage]


def _given_back(points: Sequence[Point], at: float) -> float:
    """How far the track fell at that time. It compares minima, since batches in flight only add memory."""
    nearby = max(FEWEST_POINTS, int(_NEARBY_SHARE * len(points)))
    before = [y for x, y in points if x < at][-nearby:]
    after = [y for x, y in points if x >= at][:nearby]
    return max(0, min(before) - min(after)) if before and after else 0


def _share_of_garbage(points: Sequence[Point], collections: Mapping[float, bool]) -> float | None:
    """The share of the growth that full collections freed. None if none came after enough growth."""
    gained = freed = 0.0
    for start, end in pairwise([points[0][0], *collections]):
        stretch = [point for point in points if start <= point[0] < end]
        if len(stretch) < FEWEST_POINTS:
            continue
        gained += max(0, theil_sen(stretch).value) * (end - start)
        if collections[end]:
            freed += _given_back(points, end)
    total = max(y for _, y in points[-FEWEST_POINTS:]) - points[0][1]
    return min(1, freed / gained) if gained > max(MATTERS_BYTES, _TESTED_SHARE * total) else None


def _collector_is_behind(readings: Readings) -> bool:
    """Whether much of the growth is objects that no collection has looked at, not even a young one."""
    known = [
        reading for _, reading in readings if "unexamined_objects" in reading and "python_blocks" in reading
    ]
    # With the collector switched off, garbage stays for good, and so is a leak like any other.
    if len(known) < 2 or known[-1].get("collector_off"):
        return False
    first, last = known[0], known[-1]
    unexamined = last["unexamined_objects"] - first["unexamined_objects"]
    new_objects = last["python_blocks"] - first["python_blocks"]
    return unexamined >= max(_MOST_YOUNG_OBJECTS, _UNEXAMINED_SHARE * new_objects)


def _leaves_cycles_behind(readings: Readings) -> bool:
    """Whether young collections keep freeing cycles, and surviving objects are a real part of the growth.

    Cycles that are in use when a young collection runs must wait for a full one, which can take hours.
    """
    known = [reading for _, reading in readings if "young_garbage" in reading and "python_blocks" in reading]
    if len(known) < 2 or known[-1]["young_collections"] == known[0]["young_collections"]:
        return False

    def pace(values: Sequence[int]) -> float:
        return theil_sen(list(enumerate(values))).value

    freed = (known[-1]["young_garbage"] - known[0]["young_garbage"]) / (len(known) - 1)
    surviving = pace([reading["python_blocks"] for reading in known])
    in_objects = pace([reading.get(PYMALLOC.live, 0) for reading in known])
    in_all = pace([live_bytes(reading) for reading in known])
    return surviving > 0 and freed >= surviving / 2 and in_objects >= _OBJECTS_SHARE * in_all
