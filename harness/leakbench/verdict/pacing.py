"""Chooses a run's length: how many steps before the next sample, and when the series has said enough."""

import random
from math import ceil, inf

from msgspec import structs

from leakbench.measure.series import Budgets, Burst, Ending, Series
from leakbench.verdict.assessment import FEWEST_SAMPLES, Assessed, assess, later_half
from leakbench.verdict.budgets import shares_used, steady_since
from leakbench.verdict.conclusion import floor, own_bytes
from leakbench.verdict.judge import STEPS_TO_ACCUSE, WARM_UP_STEPS
from leakbench.verdict.signals import SLOWEST_LEAK_BYTES_PER_STEP
from leakbench.verdict.tracks import live_views
from leakbench.verdict.trend import Shape

# A clean run must outlast a leak that starts after a few hundred steps.
STEPS_TO_CLEAR = 800
# Steps too slow to get half-way there in half the time budget get this much, unless they show something.
SLOW_STEPS = 24
SLOW_SECONDS = 8
# Steps that cost next to nothing are taken anyway: (steps, if they fit in this many seconds).
SPARE = ((STEPS_TO_ACCUSE, 3), (16_384, 0.1))
# Noise and hints of a rise earn a run more steps, up to these limits.
NOISE_PATIENCE = (32_768, 8)
HINT_PATIENCE = (131_072, 20)
NOISY_FLOOR_BYTES_PER_STEP = 100
# Of the steps and of each budget, this much passes before anything is collected or trimmed.
UNDISTURBED_SHARE = 1 / 3
SAMPLES_A_RUN = 32


class Pacer:
    def __init__(
        self, budgets: Budgets, max_memory_bytes: int, timeout_s: float, steps: int | None = None
    ) -> None:
        self._budgets = budgets
        self._max_memory_bytes = max_memory_bytes
        self._timeout_s = timeout_s
        self._steps = steps
        self._next_look = 0.0
        self._thorough_at = -1
        self._noisy = False
        self._uneven = random.Random(0)  # even gaps could keep time with a workload's own period

    def __call__(self, series: Series) -> Burst | Ending:
        if len(series.samples) == 1:
            self._fit_budgets_under_hard_stops(series)
        ending = self._ending(series)
        if ending is None:
            return self._burst(series)
        if self._thorough_at != series.steps:
            self._thorough_at = series.steps
            return Burst(steps=0, live=True, thorough=True)
        return ending

    def _fit_budgets_under_hard_stops(self, series: Series) -> None:
        start = sum(map(own_bytes, series.samples[0].seen.values()))
        room = max(1, 0.6 * (self._max_memory_bytes - start))
        time_s = max(1e-3, 0.7 * (self._timeout_s - series.samples[0].time_s))
        self._budgets = series.budgets = structs.replace(
            self._budgets, bytes=min(self._budgets.bytes, room), seconds=min(self._budgets.seconds, time_s)
        )

    def _ending(self, series: Series) -> Ending | None:
        if self._steps is not None:
            if series.steps >= self._steps:
                return Ending.STEPS
            return Ending.TIMEOUT if self._out_of_time(series) else None
        live = live_views(series)
        if not live:
            return Ending.TIMEOUT if self._out_of_time(series) else None
        used = self._shares_used(series)
        unit = max(used, key=used.__getitem__)
        if used[unit] >= 1 and steady_since(live, self._budgets) is not None:
            return Ending.GROWTH_BUDGET if unit == "bytes" else Ending.HANDLE_BUDGET
        if max(share for name, share in used.items() if name != "bytes") >= 2.5:
            return Ending.HANDLE_BUDGET
        if len(live) < FEWEST_SAMPLES:
            return Ending.TIMEOUT if self._out_of_time(series) else None
        if _elapsed_s(series) >= self._budgets.seconds:
            return Ending.TIME_BUDGET
        if series.steps < max(self._next_look, self._horizon(series)):
            return None
        if self._is_decided(series, assess(live, later_half(live))):
            return Ending.DECIDED
        # Looking after every sample would give chance too many tries.
        self._next_look = 1.4 * series.steps
        return None

    def _out_of_time(self, series: Series) -> bool:
        """It ends between steps if it can: a step that is still running at the timeout counts as hung."""
        return series.samples[-1].time_s + 2 * _recent_step_s(series) > 0.9 * self._timeout_s

    def _shares_used(self, series: Series) -> dict[str, float]:
        """Live growth since the end of the first step."""
        first, last = series.samples[0], series.samples[-1]
        views = [(first.step, first.seen), (last.step + 1, last.live or last.seen)]
        return {unit: points[-1][1] for unit, points in shares_used(views, self._budgets).items()}

    def _is_decided(self, series: Series, assessed: list[Assessed]) -> bool:
        if leaking := [one for one in assessed if one.trend.shape is Shape.RISING]:
            rates = [one.trend.rate for one in leaking if one.track.signal.unit != "objects"]
            vague = not rates or any(rate.high - rate.low > 0.1 * rate.value for rate in rates)
            # A cache may still be filling in one counter while another leaks.
            mixed = any(one.undecided or one.trend.shape is Shape.STEADYING for one in assessed)
            curious = (vague or mixed) and _within(HINT_PATIENCE, series)
            return series.steps >= STEPS_TO_ACCUSE and not curious
        if any(one.leaks or one.undecided or self._may_grow_into_a_leak(one, series) for one in assessed):
            return False
        if hints := [one for one in assessed if one.trend.shape in (Shape.RESTLESS, Shape.JUMPED)]:
            # One large jump may be the first of one an epoch.
            return not any(one.matters for one in hints) and not _within(HINT_PATIENCE, series)
        self._noisy = (floor(assessed) or 0) > NOISY_FLOOR_BYTES_PER_STEP
        return not (self._noisy and _within(NOISE_PATIENCE, series))

    def _may_grow_into_a_leak(self, one: Assessed, series: Series) -> bool:
        if one.trend.shape is not Shape.CREEPING:
            return False
        signal, rate = one.track.signal, one.trend.rate.value
        if signal.unit == "objects" or (signal.unit == "bytes" and rate < SLOWEST_LEAK_BYTES_PER_STEP):
            return False
        span = min(NOISE_PATIENCE[0], series.steps * self._budgets.seconds / _elapsed_s(series)) / 2
        return rate * span >= signal.least_growth(span)

    def _horizon(self, series: Series) -> float:
        """The steps after which a run that shows nothing may end."""
        if self._steps is not None:
            return self._steps
        step_s = _recent_step_s(series)
        affordable = min(STEPS_TO_CLEAR, self._budgets.seconds / 2 / step_s)
        if affordable >= STEPS_TO_CLEAR / 2:
            return max(affordable, *(min(steps, seconds / step_s) for steps, seconds in SPARE))
        return min(max(SLOW_STEPS, SLOW_SECONDS / step_s), self._budgets.seconds / step_s)

    def _burst(self, series: Series) -> Burst:
        horizon, done = self._horizon(series), series.steps
        live = series.samples[-1].live is not None
        quiet_steps = max(2, horizon * UNDISTURBED_SHARE)
        samples = SAMPLES_A_RUN * (2 if self._noisy else 1)
        steps = max(horizon, done) / samples * self._uneven.uniform(0.7, 1.3)
        if done < WARM_UP_STEPS:
            steps = 1
        elif not live:
            steps = min(steps, 2 * done, ceil(quiet_steps - done))
        steps = max(1, round(min(steps, self._affordable_steps(series), (self._steps or inf) - done)))
        spent = max(self._shares_used(series).values()) >= UNDISTURBED_SHARE
        late = _elapsed_s(series) >= UNDISTURBED_SHARE * (
            self._timeout_s if self._steps else self._budgets.seconds
        )
        return Burst(
            steps=steps,
            seconds=min(self._timeout_s / 20, inf if self._steps else self._budgets.seconds / 16),
            growth_bytes=self._budgets.bytes / 4,
            live=live or spent or late or done + steps >= quiet_steps,
        )

    def _affordable_steps(self, series: Series) -> float:
        """Few enough to leave samples for a verdict before a budget is gone, garbage included."""
        if len(series.samples) < 2:
            return 1
        before, last = series.samples[max(0, len(series.samples) - 4)], series.samples[-1]
        previous = series.samples[-2]
        limits = [inf]
        for start, end, share in ((before, last.live or last.seen, 1 / 24), (previous, last.seen, 1 / 4)):
            views = [(start.step, start.live or start.seen), (last.step, end)]
            used = max(points[-1][1] for points in shares_used(views, self._budgets).values())
            # A run with a fixed length can pass its budget many times over.
            scale = max(1, *self._shares_used(series).values())
            limits.append(share * scale * (last.step - start.step) / used if used > 0 else inf)
        return min(limits)


def _within(patience: tuple[int, int], series: Series) -> bool:
    steps, seconds = patience
    return series.steps < steps and _elapsed_s(series) < seconds


def _elapsed_s(series: Series) -> float:
    """Without the first step, which holds the imports and the set-up."""
    return max(1e-6, series.samples[-1].time_s - series.samples[0].time_s)


def _recent_step_s(series: Series) -> float:
    middle, last = series.samples[(len(series.samples) - 1) // 2], series.samples[-1]
    return max(1e-9, (last.stepping_s - middle.stepping_s) / max(1, last.step - middle.step))
