"""The rule that a job whose peaks climb is not clean, even if it keeps falling back to the same level."""

from collections.abc import Sequence
from itertools import pairwise

from leakbench.model.judgement import Code, Note
from leakbench.model.sizes import size_of
from leakbench.units import MIB
from leakbench.verdict.books import Books
from leakbench.verdict.growth import highs_of
from leakbench.verdict.thresholds import START_UP_SHARE
from leakbench.verdict.trend import Point, theil_sen

# The highs are cut into this many parts of the run, and the highest of each must pass that of the one before.
# Peaks of random height do so by the margin below in fewer than one run of a thousand.
_PARTS = 6
_FEWEST_PARTS = 4  # a job with long epochs has fewer highs than that
_LEAST_STEP_SHARE = 0.3  # of an even step
# The climb matters if it is this large, and this share of the highest peak.
_LEAST_BYTES, _LEAST_SHARE = 16 * MIB, 0.1


def doubt_peaks_that_climb(books: Books) -> None:
    for subject in books.timeline.subjects:
        if not (subject.life and subject.is_single) or any(
            track.leaks for track in books.tracks_in(subject.name)
        ):
            continue
        points = []
        for at, reading in subject.life.readings:
            size = size_of(reading)
            if "spike" in reading:  # it rose and fell between two samples
                points.append((at - 0.001, size + reading["spike"]))
            points.append((at, size))
        start, end = points[0][0], points[-1][0]
        judged = [point for point in points if point[0] >= start + START_UP_SHARE * (end - start)]
        highs = _highest_of_each_part(highs_of(judged, _LEAST_BYTES))
        if _climbs(highs, end):
            books.doubt(Note(Code.PEAKS_CLIMB, subject.name, amount=theil_sen(highs).value))


def _highest_of_each_part(highs: Sequence[Point]) -> list[Point]:
    if len(highs) <= _PARTS:
        return list(highs)
    borders = [len(highs) * part // _PARTS for part in range(_PARTS + 1)]
    return [max(highs[first:last], key=lambda point: point[1]) for first, last in pairwise(borders)]


def _climbs(highs: Sequence[Point], end: float) -> bool:
    """Whether they rise from each to the next, and the next one is not overdue."""
    if len(highs) < _FEWEST_PARTS:
        return False
    rise = highs[-1][1] - highs[0][1]
    least_step = _LEAST_STEP_SHARE * rise / (len(highs) - 1)
    is_steady = all(after - before >= least_step for (_, before), (_, after) in pairwise(highs))
    goes_on = end - highs[-1][0] <= 2 * max(after - before for (before, _), (after, _) in pairwise(highs))
    return is_steady and goes_on and rise >= max(_LEAST_BYTES, _LEAST_SHARE * highs[-1][1])
