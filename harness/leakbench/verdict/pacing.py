"""Chooses how many steps to run before the next sample, and when a run ends."""

import random
from collections.abc import Callable
from math import ceil, inf

from msgspec import structs

from leakbench.model.judgement import Judgement
from leakbench.model.series import Budgets, Burst, Container, Ending, Series
from leakbench.model.terms import Verdict
from leakbench.verdict.books import Books
from leakbench.verdict.budgets import shares_used, steady_since
from leakbench.verdict.judge import NOT_TRACED, judge_steps
from leakbench.verdict.rules import totals
from leakbench.verdict.stepped import timeline_of_steps
from leakbench.verdict.thresholds import (
    BLOCKS,
    FEWEST_SAMPLES,
    MATTERS_BYTES,
    QUICK_SECONDS,
    QUICK_STEPS,
    SAMPLES,
    SMALLEST_LEAK_BYTES,
    UNDISTURBED_SHARE,
    WARM_UP_STEPS,
)
from leakbench.verdict.trend import Shape
from leakbench.verdict.views import live_views, own_bytes

# If nothing at all has grown, a quick run ends once it has taken both this many steps and this much time.
_GLANCE_STEPS, _GLANCE_SECONDS = 256, 0.5
# A timed run leaves the workload undisturbed for at most this long.
_UNDISTURBED_SECONDS = 10
# Budgets take at most this share of what a hard stop leaves, so that the run ends by itself.
_HARD_STOP_SHARE = 0.6
# Handles that come unsteadily end a run at this many times their budget, since the machine has few to spare.
_UNSTEADY_HANDLES = 3.3
# The steps between two samples vary by up to this share.
_UNEVEN_SHARE = 0.3
# Enough for a warm-up, an undisturbed part and a sample at each step of the rest.
FEWEST_STEPS = round(WARM_UP_STEPS / UNDISTURBED_SHARE)
Prover = Callable[[Series, Judgement], bool]  # whether the memory of that leak is provably lost
IsEndless = Callable[[Container], bool]  # whether the workload's source shows that it must go on growing
# Once such a container is known, the run is planned to end at this many times its steps so far, or more.
_PROOF_FACTOR = 1.5
# Before the first collection, a burst of a timed run takes this long, or this share of the time so far.
# There are then enough samples for a provisional answer within seconds.
_WATCHFUL_SECONDS, _WATCHFUL_SHARE = 0.25, 1 / 3
# A run ends by itself at this share of --timeout, which leaves time for its last sample and its clean-up.
_TIMEOUT_SHARE = 7 / 8
# A quick run that is in doubt doubles its length, up to this many times the first.
_MOST_PATIENCE = 4
# Until the first collection, a burst is at most this many times the steps so far, since their cost is new.
_BURST_FACTOR = 4
# One burst may use up one of this many parts of the budget for growth, even with garbage.
_BUDGET_PARTS = 4
# The recent pace of growth is measured over this many samples.
_RECENT_SAMPLES = 4


class Pacer:
    """A run takes exactly `steps` steps, or ends early if it is `quick`, or else runs until a budget ends."""

    def __init__(
        self,
        budgets: Budgets,
        max_memory_bytes: int,
        timeout_s: float,
        steps: int | None = None,
        quick: bool = False,
        prove: Prover | None = None,
        is_endless: IsEndless | None = None,
    ) -> None:
        self.ended_on_proof = False  # that its holders must go on growing
        self._budgets = budgets
        self._max_memory_bytes = max_memory_bytes
        self._timeout_s = timeout_s
        self._steps = steps
        self._quick = quick and not steps
        self._prove = None if steps or quick else prove
        self._is_endless = None if steps or quick else is_endless
        self._proof_steps: float | None = None  # at which an endless container may end the run
        self._glancing = self._quick  # nothing has grown so far, so it may end after a glance
        self._patience = 1  # a quick run that is in doubt doubles its length
        self._rest_of_burst: Burst | None = None
        self._ending: Ending | None = None
        self._rested = self._quick or bool(steps)
        self._uneven = random.Random(0)  # even gaps could coincide with a workload's own period

    def __call__(self, series: Series) -> Burst | Ending:
        if self._ending:
            return self._ending
        if len(series.samples) == 1:
            self._fit_budgets_under_hard_stops(series)
        self._glancing = self._glancing and not _has_swollen(series)
        self._plan_for_a_proof(series)
        ending = self._reason_to_end(series)
        if ending is None:
            return self._next_burst(series)
        if ending is Ending.GROWTH_BUDGET and not self._rested and self._accuses_what_may_expire(series):
            # There is no room for more steps, but there is time for entries to expire by the clock.
            self._rested, self._ending = True, ending
            rest_s = min(self._budgets.seconds / 2, self._budgets.seconds - series.stepping_s)
            return structs.replace(self._burst(series), rest_s=rest_s, live=True, thorough=True)
        self._ending = ending
        return Burst(steps=0, live=True, thorough=True)

    def _fit_budgets_under_hard_stops(self, series: Series) -> None:
        room = self._max_memory_bytes - sum(map(own_bytes, series.samples[0].seen.values()))
        self._budgets = series.budgets = structs.replace(
            self._budgets,
            bytes=min(self._budgets.bytes, max(1, _HARD_STOP_SHARE * room)),
            seconds=min(
                self._budgets.seconds, _HARD_STOP_SHARE * (self._timeout_s - series.samples[0].time_s)
            ),
        )

    def _plan_for_a_proof(self, series: Series) -> None:
        if self._proof_steps is None and self._is_endless:
            growing = [container for container in series.containers if _grows(container)]
            if any(map(self._is_endless, growing)):
                self._proof_steps = max(_quick_steps(series), _PROOF_FACTOR * series.steps)
                self._rest_of_burst = None

    def _is_proved(self, series: Series, judgement: Judgement) -> bool:
        """Whether all that it accuses is containers that must go on growing."""
        if self._is_endless is None or judgement.evidence != "holder":
            return False
        endless = {container.path for container in series.containers if self._is_endless(container)}
        return all(holder.path in endless for holder in judgement.holders if holder.accused)

    def _accuses_what_may_expire(self, series: Series) -> bool:
        judgement = judge_steps(structs.replace(series, ending=Ending.GROWTH_BUDGET))
        accuses = any(holder.kind == "container" and holder.accused for holder in judgement.holders[:1])
        return accuses and not self._is_proved(series, judgement)

    def _reason_to_end(self, series: Series) -> Ending | None:
        if self._steps is not None and series.steps >= self._steps:
            return Ending.STEPS
        # It ends between steps if it can: a step that is still running at the timeout counts as hung.
        if series.samples[-1].time_s + 2 * _step_s(series) > self._timeout_s * _TIMEOUT_SHARE:
            return Ending.TIMEOUT
        live, used = live_views(series), self._shares_used(series)
        if self._steps is not None or not live:
            return None
        unit = max(used, key=used.__getitem__)
        if used[unit] >= 1 and steady_since(live, self._budgets) is not None:
            return Ending.GROWTH_BUDGET if unit == "bytes" else Ending.HANDLE_BUDGET
        if max(share for name, share in used.items() if name != "bytes") >= _UNSTEADY_HANDLES:
            return Ending.HANDLE_BUDGET
        if len(live) < FEWEST_SAMPLES:
            return None
        if series.stepping_s >= self._budgets.seconds:
            return Ending.TIME_BUDGET
        return Ending.DECIDED if self._can_end_early(series) else None

    def _can_end_early(self, series: Series) -> bool:
        if self._glancing and series.steps >= self._length(series):
            self._glancing = False
            judgement = judge_steps(series)
            rate = judgement.growth.high if judgement.growth else inf
            if judgement.verdict is Verdict.FLAT and rate < SMALLEST_LEAK_BYTES:
                return True
        if self._quick and series.steps >= self._length(series):
            self._patience *= 2
            return judge_steps(series).verdict is not Verdict.INCONCLUSIVE or self._patience > _MOST_PATIENCE
        is_proof_due = series.steps >= (self._proof_steps or inf) and len(live_views(series)) >= 2 * BLOCKS
        if is_proof_due and self._is_proved(series, judge_steps(series)):
            self.ended_on_proof = True
            return True
        if self._prove and len(live_views(series)) >= 2 * BLOCKS:
            judgement = judge_steps(series)
            if judgement.verdict is Verdict.LEAK and _has_unweighed_growth(judgement):
                prove, self._prove = self._prove, None
                return prove(series, judgement)
        return False

    def _shares_used(self, series: Series) -> dict[str, float]:
        """Live growth since the end of the first step."""
        first, last = series.samples[0], series.samples[-1]
        views = [(first.step, first.seen), (last.step + 1, last.live or last.seen)]
        return {unit: points[-1][1] for unit, points in shares_used(views, self._budgets).items()}

    def _length(self, series: Series) -> float:
        """The steps that the run is expected to take."""
        if self._steps is not None:
            return self._steps
        whole = series.steps + max(0, self._budgets.seconds - series.stepping_s) / _step_s(series)
        if self._proof_steps and series.steps < self._proof_steps:
            return min(whole, self._proof_steps)
        quick = _quick_steps(series)
        if self._glancing:
            quick = min(quick, max(_GLANCE_STEPS, _GLANCE_SECONDS / _step_s(series)))
        # If lost memory could end the run early, sample densely at first, and only later over the budget.
        return min(whole, quick * self._patience) if self._quick or self._is_early(series, quick) else whole

    def _is_early(self, series: Series, quick_steps: float) -> bool:
        return self._prove is not None and series.steps < quick_steps

    def _next_burst(self, series: Series) -> Burst:
        """Early bursts of a timed run are taken in parts, which leaves all later samples where they were."""
        burst, self._rest_of_burst = self._rest_of_burst or self._burst(series), None
        if self._steps or self._quick or series.samples[-1].live is not None:
            return burst
        watchful_s = max(_WATCHFUL_SECONDS, _WATCHFUL_SHARE * series.stepping_s)
        part = ceil(watchful_s / _step_s(series))
        if burst.steps < 2 * part:
            return burst
        self._rest_of_burst = structs.replace(burst, steps=burst.steps - part)
        return structs.replace(burst, steps=part, live=False)

    def _burst(self, series: Series) -> Burst:
        length, done = self._length(series), series.steps
        quiet_steps = max(
            2, min(length * UNDISTURBED_SHARE, inf if self._steps else _UNDISTURBED_SECONDS / _step_s(series))
        )
        live = series.samples[-1].live is not None
        steps = max(length, done) / SAMPLES * self._uneven.uniform(1 - _UNEVEN_SHARE, 1 + _UNEVEN_SHARE)
        if done < WARM_UP_STEPS:
            steps = 1
        elif not live:
            steps = min(steps, _BURST_FACTOR * done, ceil(quiet_steps - done))
        steps = max(1, round(min(steps, self._affordable_steps(series), (self._steps or inf) - done)))
        spent = max(*self._shares_used(series).values(), series.samples[-1].time_s / self._timeout_s)
        return Burst(
            steps=steps,
            seconds=2 * (self._timeout_s if self._steps else self._budgets.seconds) / SAMPLES,
            growth_bytes=self._budgets.bytes / _BUDGET_PARTS,
            live=live or spent >= UNDISTURBED_SHARE or done + steps >= quiet_steps,
            census=done + steps >= min(WARM_UP_STEPS, quiet_steps),
        )

    def _affordable_steps(self, series: Series) -> float:
        """The longest burst that leaves room for enough samples before growth or garbage uses up a budget."""
        if len(series.samples) < 2:
            return 1
        *_, previous, last = series.samples
        before = series.samples[max(0, len(series.samples) - _RECENT_SAMPLES)]
        # A run with a fixed length can pass its budget many times over.
        scale, limits = max(1, *self._shares_used(series).values()), [inf]
        for start, end, parts in (
            (before, last.live or last.seen, SAMPLES),
            (previous, last.seen, _BUDGET_PARTS),
        ):
            views = [(start.step, start.live or start.seen), (last.step, end)]
            used = max(points[-1][1] for points in shares_used(views, self._budgets).values())
            limits.append(scale / parts * (last.step - start.step) / used if used > 0 else inf)
        return min(limits)


def level_processes(series: Series) -> set[str]:
    """The processes in which no signal has risen since the first collection. They need no further census."""
    books = Books(timeline_of_steps(series), NOT_TRACED)
    level = {subject.name for subject in books.timeline.subjects if subject.is_single}
    for track in books.tracks:
        rise = max(size for _, size in track.points) - track.points[0][1]
        if track.trend.shape is not Shape.LEVEL or rise >= MATTERS_BYTES:
            level.discard(track.process)
    # Workers that each stay under the floor can be a leak together.
    totals.judge_the_total_of_the_processes(books)
    return level - {track.process for track in books.tracks if track.rises}


def _has_unweighed_growth(judgement: Judgement) -> bool:
    return any(holder.kind == "unknown" or holder.inferred for holder in judgement.holders)


def _grows(container: Container) -> bool:
    """Whether it has no limit, and has so far gained more than twice the smallest leak."""
    if container.limit or not container.has_changed:
        return False
    steps = container.counts[-1].step - container.counts[0].step
    return container.gained_bytes >= 2 * SMALLEST_LEAK_BYTES * steps


def _quick_steps(series: Series) -> float:
    return max(FEWEST_STEPS, min(QUICK_STEPS, QUICK_SECONDS / _step_s(series)))


def _has_swollen(series: Series) -> bool:
    """Whether resident memory has grown noticeably since the warm-up, with garbage included."""
    sizes = [sum(map(own_bytes, sample.seen.values())) for sample in series.samples[WARM_UP_STEPS - 1 :]]
    return bool(sizes) and sizes[-1] - sizes[0] >= MATTERS_BYTES


def _step_s(series: Series) -> float:
    middle, last = series.samples[(len(series.samples) - 1) // 2], series.samples[-1]
    return max(1e-9, (last.stepping_s - middle.stepping_s) / max(1, last.step - middle.step))
