"""What a watched process's own garbage collections show about its growth."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from leakbench.pools import PYMALLOC, live_bytes
from leakbench.verdict.thresholds import BLOCKS, FEWEST_EVENTS, MATTERS_SHARE, MOST, SAMPLES
from leakbench.verdict.tracks import Readings
from leakbench.verdict.trend import Point, theil_sen


def full_collections(readings: Readings) -> dict[float, bool]:
    """Whether each full collection freed any object, by the time of the first reading after it."""
    known = [(time_s, one) for time_s, one in readings if "full_collections" in one]
    return {
        time_s: after.get("full_garbage", 1) > before.get("full_garbage", 0)
        for (_, before), (time_s, after) in pairwise(known)
        if after["full_collections"] > before["full_collections"]
    }


def given_back(points: Sequence[Point], at: float) -> float:
    """How far the track fell at that time. It compares minima, since batches in flight only add memory."""
    few = max(FEWEST_EVENTS, BLOCKS * len(points) // (2 * SAMPLES))
    before, after = [y for x, y in points if x < at][-few:], [y for x, y in points if x >= at][:few]
    return max(0, min(before) - min(after)) if before and after else 0


def share_of_garbage(
    points: Sequence[Point], collections: Mapping[float, bool], least: float
) -> float | None:
    """The share of the growth that full collections freed. None if none came after enough growth."""
    gained = freed = 0.0
    for start, end in pairwise([points[0][0], *collections]):
        if len(stretch := [point for point in points if start <= point[0] < end]) >= FEWEST_EVENTS:
            gained += max(0, theil_sen(stretch).value) * (end - start)
            freed += given_back(points, end) * collections[end]
    total = max(y for _, y in points[-FEWEST_EVENTS:]) - points[0][1]
    return min(1, freed / gained) if gained > max(least, MOST * MOST * total) else None


def leaves_cycles_behind(readings: Readings) -> bool:
    """Whether young collections keep freeing cycles, and surviving objects are a real part of the growth.

    Cycles that are in use when a young collection runs must wait for a full one, which can take hours.
    """
    known = [one for _, one in readings if "young_garbage" in one and "python_blocks" in one]
    if len(known) < 2 or known[-1]["young_collections"] == known[0]["young_collections"]:
        return False

    def pace(values: Sequence[int]) -> float:
        return theil_sen(list(enumerate(values))).value

    freed = (known[-1]["young_garbage"] - known[0]["young_garbage"]) / (len(known) - 1)
    in_objects = pace([one.get(PYMALLOC.live, 0) for one in known])
    stay = pace([one["python_blocks"] for one in known])
    return freed >= MOST * stay > 0 and in_objects >= MATTERS_SHARE * pace(list(map(live_bytes, known)))
