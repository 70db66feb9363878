"""The search itself. It knows releases only by name, and asks a function for their verdicts."""

from collections.abc import Callable, Sequence
from enum import Enum

from msgspec import Struct

from leakbench.terms import Verdict

# None for a release that cannot be judged. Each call is a new measurement.
Judge = Callable[[str], Verdict | None]

_WORST_FIRST = list(Verdict)


class Outcome(Enum):
    FOUND = "found"
    ENDS_AGREE = "ends agree"
    UNCONFIRMED = "unconfirmed"  # a second run of one side gave another answer
    TOO_FEW = "too few"  # fewer than two releases could be judged


class Side(Struct, frozen=True):
    release: str
    verdict: Verdict


class Answer(Struct, frozen=True):
    outcome: Outcome
    before: Side | None = None
    after: Side | None = None


def search(releases: Sequence[str], judge: Judge) -> Answer:
    """`releases` go oldest first. What is looked for is the worse of the two ends' verdicts."""
    untried = list(releases)
    before = _take(untried, judge, lambda: 0)
    after = _take(untried, judge, lambda: -1)
    if before is None or after is None:
        return Answer(Outcome.TOO_FEW)
    if before.verdict is after.verdict:
        return Answer(Outcome.ENDS_AGREE, before, after)
    worse = min(before.verdict, after.verdict, key=_WORST_FIRST.index)

    def affected(verdict: Verdict) -> bool:
        return _WORST_FIRST.index(verdict) <= _WORST_FIRST.index(worse)

    while middle := _take(untried, judge, lambda: len(untried) // 2):
        position = releases.index(middle.release)
        if affected(middle.verdict) == affected(before.verdict):
            before = middle
            untried[:] = [release for release in untried if releases.index(release) > position]
        else:
            after = middle
            untried[:] = [release for release in untried if releases.index(release) < position]
    for side in (before, after):
        again = judge(side.release)
        if again is None or affected(again) != affected(side.verdict):
            return Answer(Outcome.UNCONFIRMED, before, after)
    return Answer(Outcome.FOUND, before, after)


def _take(untried: list[str], judge: Judge, place: Callable[[], int]) -> Side | None:
    """Takes releases from that place in the list, until one can be judged."""
    while untried:
        release = untried.pop(place())
        if (verdict := judge(release)) is not None:
            return Side(release, verdict)
    return None
