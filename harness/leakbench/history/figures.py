"""The values that one measurement gives, each an asv benchmark, and when two differ by more than noise."""

import math
from collections.abc import Callable

from msgspec import Struct

from leakbench.model.judgement import Judgement, Rate
from leakbench.model.terms import Verdict
from leakbench.results import Result

# Bounds on a leak's margin of error, as a share of its rate.
# With the lower bound, a rate must grow by at least half to count as worse.
_LEAST_MARGIN = 0.2
# With the upper bound, even the slowest leak, which is stored as twice the floor, is clearly above the floor.
_MOST_MARGIN = 0.45


class Level(Struct, frozen=True):
    value: float
    margin: float = 0.0

    def above(self, other: "Level") -> bool:
        return self.value - self.margin > other.value + other.margin


class Figure(Struct, frozen=True):
    name: str  # part of the benchmark's name, so it never changes
    about: str
    unit: str
    floor: float  # the value recorded for no growth. asv compares ratios, so it cannot be zero
    measured: Callable[[Judgement], float | None]
    # For a figure that can regress: whether a finding in this unit counts towards it.
    leak_units: Callable[[str], bool] | None = None

    @property
    def can_regress(self) -> bool:
        return self.leak_units is not None

    def level(self, result: Result) -> Level | None:
        """None if the measurement failed. The value is NaN if it was skipped, or the figure is unknown."""
        judgement = result.judgement
        if result.skipped:
            return Level(math.nan)
        if judgement is None:
            return None
        if self.can_regress and judgement.verdict is Verdict.INCONCLUSIVE:
            return None
        value = self.measured(judgement)
        own = [finding for finding in judgement.findings if self.leak_units and self.leak_units(finding.unit)]
        if leak := next((finding for finding in own if finding.verdict is Verdict.LEAK), None):
            return self._leak(value or 0.0, leak.rate)
        if value is None or any(finding.verdict is Verdict.INCONCLUSIVE for finding in own):
            return Level(math.nan)
        return Level(self.floor if self.can_regress else _rounded(max(value, self.floor)))

    def _leak(self, value: float, rate: Rate | None) -> Level:
        value = _rounded(max(value, 2 * self.floor))
        spread = (rate.high - rate.low) / 2 / rate.value if rate and rate.value > 0 else 0.0
        return Level(value, value * min(max(spread, _LEAST_MARGIN), _MOST_MARGIN))


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


LIVE_GROWTH = Figure(
    "live_growth",
    "Leaked bytes per step, in the whole process tree.",
    "bytes",
    1.0,
    lambda judgement: judgement.growth.value if judgement.growth else None,
    lambda unit: unit not in ("threads", "descriptors"),
)
FIGURES = (
    LIVE_GROWTH,
    Figure(
        "thread_growth",
        "Leaked threads per step.",
        "threads",
        0.0001,
        lambda judgement: judgement.thread_growth,
        lambda unit: unit == "threads",
    ),
    Figure(
        "descriptor_growth",
        "Leaked file descriptors per step.",
        "descriptors",
        0.0001,
        lambda judgement: judgement.descriptor_growth,
        lambda unit: unit == "descriptors",
    ),
    Figure(
        "resident_growth",
        "Growth per step as top shows it, without collecting garbage or trimming the heap.",
        "bytes",
        1.0,
        lambda judgement: judgement.resident_growth,
    ),
    Figure(
        "peak_memory",
        "Peak memory of the process tree.",
        "bytes",
        1.0,
        lambda judgement: judgement.peak_bytes,
    ),
    Figure("step_time", "Time per step.", "seconds", 1e-9, lambda judgement: judgement.seconds_per_step),
)


def clearly_above(result: Result, other: Result) -> bool:
    """Whether anything leaks faster in `result` than noise could explain."""
    pairs = [(figure.level(result), figure.level(other)) for figure in FIGURES if figure.can_regress]
    return any(new and old and new.above(old) for new, old in pairs)
