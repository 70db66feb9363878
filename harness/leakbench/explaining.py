"""A verdict with what tracing adds: the lines that allocate, and whether the memory is lost."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import structs

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.attribution import Plan, attribute, plan_for
from leakbench.attribution.in_place import can_trace_in_place, trace_in_place
from leakbench.attribution.observing import FAILURES
from leakbench.attribution.plan import exceeds_measurement
from leakbench.catalog import Evidence, Target
from leakbench.errors import LeakbenchError
from leakbench.measure.session import Session
from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Judgement, Traced
from leakbench.model.series import Series
from leakbench.model.terms import Cause, Settings
from leakbench.results import Judged, Result
from leakbench.results.environment import describe_environment
from leakbench.results.evidence import needs_tracing
from leakbench.runner import DEFAULTS, Hooks, launch_of, run_target, stack_for, unmeasured
from leakbench.stacks import with_tools
from leakbench.text import trace_notes
from leakbench.text.sentences import with_sentences
from leakbench.verdict.judge import NOT_TRACED, judge_steps
from leakbench.verdict.thresholds import QUICK_SECONDS
from leakbench.wording import Progress, silent

_CONFIRMING_S = 3
_STEADY_TEST_S = 1.5  # a test that leaks in every run shows its lines in a few hundred
# Had a cache filled after the early trace, or a second leak begun, the pace would have changed by more.
_SAME_PACE_SHARE = 0.1
_EXPLAINED_SHARE = 0.6  # traced sizes lack the allocator's overhead
_NEARLY_ALL_SHARE = 0.9


def run_explained(
    target: Target,
    settings: Settings = DEFAULTS,
    progress: Progress = silent,
    before_tracing: Callable[[Result], None] = lambda result: None,
) -> Result:
    """Traces if the settings ask for it, or to check a case's evidence.

    A proof that the memory is lost ends the measurement early. Tracing can take minutes, so `before_tracing`
    gets the verdict first, to store it.
    """
    return _Explanation(target, settings, progress, before_tracing).run()


class _Explanation:
    """One measurement, and the traces that are taken during it or after it."""

    def __init__(
        self, target: Target, settings: Settings, progress: Progress, before_tracing: Callable[[Result], None]
    ) -> None:
        self._target = target
        self._settings = settings
        self._progress = progress
        self._before_tracing = before_tracing
        self._early: tuple[Judgement, Attribution] | None = None  # a trace while the measurement waited
        self._was_traced_in_place = False
        self._found_in_place: Attribution | None = None

    def run(self) -> Result:
        result = run_target(self._target, self._settings, self._progress, self._hooks())
        if self._was_traced_in_place and result.reason:  # tracing, or its further steps, may be the cause
            result = run_target(self._target, self._settings, self._progress)
        to_check = result.evidence and needs_tracing(result.evidence) and not self._settings.quick
        if not ((self._settings.explain or to_check) and result.judgement and result.series):
            return result
        if result.clean and not result.judgement.holders:
            return structs.replace(result, attribution=Attribution())
        if self._early:
            earlier, found = self._early
            if earlier.evidence == "lost" or still_explains(found, earlier, result.judgement):
                return with_attribution(result, found, self._settings.advice)
        if self._found_in_place and (confirmed := self._confirmed(result, self._found_in_place)):
            return confirmed
        return self._trace_a_second_run(result, result.series, result.judgement)

    def _hooks(self) -> Hooks:
        if self._settings.explain:
            return Hooks(prove=self._prove)
        if _has_evidence_to_trace(self._target, self._settings):
            return Hooks(afterwards=self._trace_in_place)
        return Hooks()

    def _store_early(self, series: Series, judgement: Judgement) -> None:
        so_far = structs.replace(
            unmeasured(self._target),
            outcome=Judged(with_sentences(judgement, series, self._settings.advice)),
            environment=describe_environment(self._target, stack_for(self._target, self._settings)),
            series=series,
            steps=series.steps,
            attribution=Attribution(notes=(trace_notes.STORED_EARLY,)),
        )
        self._before_tracing(so_far)

    def _prove(self, series: Series, judgement: Judgement) -> bool:
        self._store_early(series, judgement)
        found = trace(self._target, self._settings, series, judgement, self._progress)
        proved = judge_steps(series, _traced(found))
        self._early = proved, found
        return proved.evidence == "lost"

    def _trace_in_place(self, session: Session, series: Series) -> None:
        target, settings, judgement = self._target, self._settings, judge_steps(series)
        if not can_trace_in_place(series, judgement):
            return
        self._store_early(series, judgement)
        plan, stack = _plan(target, settings, series, judgement), stack_for(target, settings)
        if target.expectation and target.expectation.evidence and target.expectation.evidence.lost:
            plan = structs.replace(plan, keepers=False)
        try:
            tools = with_tools(stack, ["memray"], self._progress) if plan.allocations else None
        except LeakbenchError:  # the second run says why
            return
        self._progress("tracing where it leaks")
        self._was_traced_in_place = True
        with suppress(*FAILURES):
            found = trace_in_place(session, launch_of(target, stack, settings), plan, judgement, tools)
            is_complete = not found.notes and (plan.keepers or _is_nearly_all_lost(found))
            if is_complete and not exceeds_measurement(found, plan):
                self._found_in_place = found

    def _confirmed(self, result: Result, found: Attribution) -> Result | None:
        """The result with that trace, if it shows all the evidence that the case states."""
        traced = with_attribution(result, found, self._settings.advice)
        return traced if traced.compared_evidence == (Evidence(), Evidence()) else None

    def _trace_a_second_run(self, result: Result, series: Series, judgement: Judgement) -> Result:
        settings = self._settings
        self._before_tracing(result)
        # Stated evidence is looked for in every frame, so it needs no second trace for the exact one.
        tracing = partial(
            trace, self._target, settings, series, judgement, self._progress, exact=settings.explain
        )
        # Stated evidence usually shows within seconds. Only a pass of full length may contradict it.
        may_be_brief = not (settings.explain or judgement.in_jumps)
        if may_be_brief and (confirmed := self._confirmed(result, tracing(_CONFIRMING_S))):
            return confirmed
        return with_attribution(result, tracing(), settings.advice)


def _is_nearly_all_lost(found: Attribution) -> bool:
    """Otherwise it matters what keeps the rest."""
    return _traced(found).lost >= _NEARLY_ALL_SHARE * sum(site.bytes_per_step for site in found.sites)


def _has_evidence_to_trace(target: Target, settings: Settings) -> bool:
    """A case's evidence does not apply to the user's own interpreter."""
    evidence = target.expectation and target.expectation.evidence
    return bool(evidence and needs_tracing(evidence) and not (settings.quick or settings.python))


def _plan(target: Target, settings: Settings, series: Series, judgement: Judgement) -> Plan:
    plan = plan_for(series, judgement)
    if not settings.explain and judgement.cause is Cause.THREADS:  # where they start is evidence enough
        plan = structs.replace(plan, allocations=False)
    if target.pytest_arguments is not None:
        # Beside any holder there may be a second leak, too small for the measurement to show.
        plan = structs.replace(plan, proof=True)
    return plan


def still_explains(found: Attribution, earlier: Judgement, final: Judgement) -> bool:
    """Whether a trace from early in a run accounts for the leak at its end, so that no second is needed."""
    if not (final.leaks and final.growth and earlier.growth) or final.in_jumps or found.notes:
        return False
    if [leak.signal for leak in final.leaks] != [leak.signal for leak in earlier.leaks]:
        return False
    rate = final.growth.value
    has_kept_its_pace = abs(earlier.growth.value - rate) <= _SAME_PACE_SHARE * rate
    return has_kept_its_pace and sum(site.bytes_per_step for site in found.sites) >= _EXPLAINED_SHARE * rate


def trace(
    target: Target,
    settings: Settings,
    series: Series,
    judgement: Judgement,
    progress: Progress,
    stepping_s: float | None = None,
    exact: bool = True,
) -> Attribution:
    try:
        stack = stack_for(target, settings, progress)
        plan = _plan(target, settings, series, judgement)
        if target.pytest_arguments is not None and settings.quick:  # a sweep has many to trace
            stepping_s = QUICK_SECONDS if judgement.in_jumps else _STEADY_TEST_S
        plan = structs.replace(plan, stepping_s=stepping_s or plan.stepping_s, exact=exact)
        return attribute(launch_of(target, stack, settings), stack, plan, progress)
    except LeakbenchError as error:
        return Attribution(notes=(trace_notes.could_not_start(error),))


def with_attribution(result: Result, found: Attribution, advice: Advice = COMMAND_LINE) -> Result:
    """Judges the run again with what tracing proved."""
    traced = _traced(found)
    if result.judgement and result.series and traced != NOT_TRACED:
        judgement = with_sentences(judge_steps(result.series, traced), result.series, advice)
        result = structs.replace(result, outcome=Judged(judgement, result.reason))
    return structs.replace(result, attribution=found)


def _traced(found: Attribution) -> Traced:
    return Traced(
        lost=sum(site.bytes_per_step for site in found.sites if site.lost),
        kept_natively=sum(site.bytes_per_step for site in found.sites if site.kept_by == "native"),
    )
