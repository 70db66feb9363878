"""The phases of a run that look-alikes are judged on, and the arithmetic that they share."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from leakbench.terms import Cause, Unit
from leakbench.verdict.thresholds import MATTERS_BYTES, MATTERS_SHARE
from leakbench.verdict.tracks import Point, View


class Phases(Struct, frozen=True, kw_only=True):
    warm_up: Sequence[View]  # start-up, whose growth does not count
    undisturbed: Sequence[View]  # from the end of start-up until the first collection
    seen: Sequence[View]  # from the end of start-up to the end
    live: Sequence[View]  # none where nothing was ever collected
    window: Sequence[View]  # the part in which trends were judged
    neighbours: float = 1  # how far apart two samples can be for a fall between them to be noise

    @property
    def footprint_bytes(self) -> float:
        views = [view.values() for _, view in self.seen]
        exact = max(sum(r.get("pss_anonymous", 0) for r in view) for view in views)
        return exact or max(sum(r.get("rss_anonymous", 0) for r in view) for view in views)

    @property
    def least_bytes(self) -> float:
        return max(MATTERS_BYTES, MATTERS_SHARE * self.footprint_bytes)

    def jitter(self, points: Sequence[Point]) -> float:
        """The largest fall between steps. Start-up and caches only rise; random sizes also fall."""
        return max([0, *(y1 - y2 for (x1, y1), (x2, y2) in pairwise(points) if x2 - x1 <= self.neighbours)])


class Amount(Struct, frozen=True):
    cause: Cause
    signal: str
    process: str
    size: float
    unit: Unit = "bytes"
