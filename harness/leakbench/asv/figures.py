"""The figures that one measurement gives to asv, and when two of them differ by more than noise."""

import math
from collections.abc import Callable

from msgspec import Struct

from leakbench.catalog import Step
from leakbench.results import Result
from leakbench.terms import Status, Verdict
from leakbench.verdict.model import Judgement, Rate

METHOD = 1  # raise it when a change to the harness makes old figures incomparable
# A leak's rate is known to within this share at best, so it must grow by half to be clearly worse.
_LEAST_MARGIN = 0.2
# And at worst, which keeps the slowest leak, at twice the floor, clear of the floor.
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
    floor: float  # what nothing reads as: asv compares by ratio, so it cannot be zero
    measured: Callable[[Judgement], float | None]
    # For a figure that can regress: the units of the findings that lift it off the floor.
    leak_units: Callable[[str], bool] | None = None

    @property
    def can_regress(self) -> bool:
        return self.leak_units is not None

    def level(self, result: Result) -> Level | None:
        """In asv's terms: None is failed, and NaN is skipped or unknown."""
        judgement = result.judgement
        if result.status is Status.SKIPPED:
            return Level(math.nan)
        if result.status is Status.ERROR or judgement is None:
            return None
        if self.can_regress and judgement.verdict is Verdict.INCONCLUSIVE:
            return None
        value = self.measured(judgement)
        own = [each for each in judgement.findings if self.leak_units and self.leak_units(each.unit)]
        if leak := next((each for each in own if each.verdict is Verdict.LEAK), None):
            return self._leak(value or 0.0, leak.rate)
        if value is None or any(each.verdict is Verdict.INCONCLUSIVE for each in own):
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
    "Leaked bytes a step, in the whole process tree.",
    "bytes",
    1.0,
    lambda judgement: judgement.bytes_per_step.value if judgement.bytes_per_step else None,
    lambda unit: unit not in ("threads", "descriptors"),
)
FIGURES = (
    LIVE_GROWTH,
    Figure(
        "thread_growth",
        "Leaked threads a step.",
        "threads",
        0.0001,
        lambda judgement: judgement.threads_per_step,
        lambda unit: unit == "threads",
    ),
    Figure(
        "descriptor_growth",
        "Leaked file descriptors a step.",
        "descriptors",
        0.0001,
        lambda judgement: judgement.descriptors_per_step,
        lambda unit: unit == "descriptors",
    ),
    Figure(
        "resident_growth",
        "Growth a step as top shows it, with nothing collected or trimmed.",
        "bytes",
        1.0,
        lambda judgement: judgement.resident_bytes_per_step,
    ),
    Figure("peak_memory", "Peak memory of the tree.", "bytes", 1.0, lambda judgement: judgement.peak_bytes),
    Figure("step_time", "Time a step.", "seconds", 1e-9, lambda judgement: judgement.seconds_per_step),
)


def benchmark_name(track_name: str, figure: Figure) -> str:
    return f"{track_name}.track_{figure.name}"


def figure_of(benchmark: str) -> Figure:
    return next(figure for figure in FIGURES if benchmark.endswith(f".track_{figure.name}"))


def benchmark_version(step: Step) -> str:
    """Figures are for one step, so they cannot be compared once a case changes what a step is."""
    return f"{METHOD}/{step.name}/{step.items}"


def clearly_above(result: Result, other: Result) -> bool:
    """Whether anything leaks faster in `result` than noise could explain."""
    pairs = [(figure.level(result), figure.level(other)) for figure in FIGURES if figure.can_regress]
    return any(new and old and new.above(old) for new, old in pairs)
