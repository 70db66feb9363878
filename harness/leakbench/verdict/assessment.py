"""The trend of every live track of a run."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from leakbench.units import MIB
from leakbench.verdict.signals import MAPPED, THREADS, TOUCHED, Signal
from leakbench.verdict.tracks import Track, View, tracks_of
from leakbench.verdict.trend import Shape, Trend, classify

FEWEST_SAMPLES = 6
WINDOW_SAMPLES = 8
# A rise that stops is worth a word from here up.
MATTERS_BYTES = 1 * MIB
MATTERS_HANDLES = 8


class Assessed(Struct, frozen=True):
    track: Track
    trend: Trend

    @property
    def leaks(self) -> bool:
        return self.trend.shape >= Shape.STEADYING

    @property
    def matters(self) -> bool:
        unit = self.track.signal.unit
        if self.track.signal is MAPPED:
            return False  # address space: if it is touched, another signal has it
        return unit != "objects" and self.trend.height >= (
            MATTERS_BYTES if unit == "bytes" else MATTERS_HANDLES
        )

    @property
    def undecided(self) -> bool:
        """It is on its way up, and whether it will stop is not known."""
        return self.trend.shape is Shape.SLOWING or (self.trend.shape is Shape.JUMPED and self.matters)


def later_half(views: Sequence[View]) -> float:
    """The step at which the judged window starts. The first half of a run is left to warm up."""
    return min(views[-1][0] / 2, views[-min(WINDOW_SAMPLES, len(views))][0])


def assess(
    views: Sequence[View],
    since: float,
    lenient: bool = False,
    least_growth: Callable[[Signal, float], float] = Signal.least_growth,
) -> list[Assessed]:
    assessed = [
        Assessed(track, trend)
        for track in tracks_of(views, since)
        if (trend := classify(track.points, since, partial(least_growth, track.signal), lenient))
    ]
    leaking = {(one.track.signal, one.track.process) for one in assessed if one.leaks}
    # The same bytes twice: a leaked thread's stack is a mapping, and a leaked mapping has pages.
    repeats = {MAPPED: THREADS, TOUCHED: MAPPED}
    return [one for one in assessed if (repeats.get(one.track.signal), one.track.process) not in leaking]
