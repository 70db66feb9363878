"""The search for a boundary, which `bisect` and `asv find` share. It knows releases only by name."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Generic, TypeVar

from msgspec import Struct

from leakbench.model.terms import Verdict
from leakbench.results import Boundary

# None for a release that cannot be judged. Each call is a new measurement.
Judge = Callable[[str], Verdict | None]

Name = TypeVar("Name")
Value = TypeVar("Value")
_WORST_FIRST = list(Verdict)


class Conclusion(Enum):
    FOUND = "found"
    ENDS_AGREE = "ends agree"
    UNCONFIRMED = "unconfirmed"  # a second run of one side gave another answer
    TOO_FEW = "too few"  # fewer than two releases could be judged


class Side(Struct, Generic[Name, Value], frozen=True):
    release: Name
    value: Value


class Answer(Struct, frozen=True):
    conclusion: Conclusion
    before: Side[str, Verdict] | None = None
    after: Side[str, Verdict] | None = None

    @property
    def boundary(self) -> Boundary | None:
        if self.conclusion is Conclusion.FOUND and self.before and self.after:
            return Boundary(self.before.release, self.after.release)
        return None


class Bracket(Generic[Name, Value]):
    """Two releases with a change between them. A release for which `measure` returns None is skipped.

    `sides` starts as the two ends of the range, and is shorter if fewer than two can be measured.
    """

    def __init__(self, releases: Sequence[Name], measure: Callable[[Name], Value | None]) -> None:
        self._untried = list(releases)
        self._measure = measure
        ends = self._take(lambda: 0), self._take(lambda: -1)
        self.sides = [end[1] for end in ends if end]

    def narrow(self, change_is_earlier: Callable[[Value, Value, Value], bool]) -> None:
        """Halves the range until the sides are neighbours.

        `change_is_earlier` gets the values at the start, middle and end, and picks the half to keep.
        """
        while taken := self._take(lambda: len(self._untried) // 2):
            place, middle = taken
            earlier = change_is_earlier(self.sides[0].value, middle.value, self.sides[1].value)
            self.sides[earlier] = middle
            self._untried = self._untried[:place] if earlier else self._untried[place:]

    def _take(self, place: Callable[[], int]) -> tuple[int, Side[Name, Value]] | None:
        while self._untried:
            index = place()
            release = self._untried.pop(index)
            if (value := self._measure(release)) is not None:
                return index, Side(release, value)
        return None


def search(releases: Sequence[str], judge: Judge) -> Answer:
    """Finds where the worse of the two ends' verdicts begins or ends. `releases` are oldest first."""
    bracket = Bracket(releases, judge)
    if len(sides := bracket.sides) < 2:
        return Answer(Conclusion.TOO_FEW)
    if sides[0].value is sides[1].value:
        return Answer(Conclusion.ENDS_AGREE, *sides)
    worse = min(_WORST_FIRST.index(side.value) for side in sides)

    def affected(verdict: Verdict) -> bool:
        return _WORST_FIRST.index(verdict) <= worse

    bracket.narrow(lambda start, middle, _: affected(start) != affected(middle))
    agree = ((again := judge(side.release)) and affected(again) == affected(side.value) for side in sides)
    return Answer(Conclusion.FOUND if all(agree) else Conclusion.UNCONFIRMED, *sides)
