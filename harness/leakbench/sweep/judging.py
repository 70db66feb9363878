"""Measures one test in a process of its own: a short run with tracing, and a long one to rule out caches."""

from collections.abc import Collection

from msgspec import Struct, structs

from leakbench.catalog import StackSpec, Step, Target
from leakbench.explaining import trace, with_attribution
from leakbench.model.attribution import Attribution
from leakbench.model.terms import Settings, Verdict
from leakbench.results import Result
from leakbench.results.grounds import blamed_container, grounds_of
from leakbench.results.signature import blamed_handles, blamed_sites, origins, signature
from leakbench.results.sweeps import Keeper, Outcome, Status, Test, without_parameters
from leakbench.runner import run_target
from leakbench.sweep.blame import keeper_of, without_plugins
from leakbench.text import describe
from leakbench.text.grounds import grounds_text
from leakbench.text.holders import handles_text, holder_line, site_lines
from leakbench.wording import counted, silent

RUN = Step(name="run")
SCREENING_TIMEOUT_S = 60
# A clean verdict rules out what would have happened this often in the later half of the runs.
_FEWEST_SEEN_EVENTS = 3


class Bench(Struct, frozen=True, kw_only=True):
    """Where and how tests get their verdicts."""

    arguments: tuple[str, ...]  # pytest's
    spec: StackSpec | None = None
    settings: Settings
    env: dict[str, str] = {}
    patience_s: float = SCREENING_TIMEOUT_S  # after which a test counts as hung in its fork

    def target(self, test: Test) -> Target:
        return Target(
            case=test.id.partition("::")[0],
            variant=test.name,
            file=test.file,
            function=test.name,
            step=RUN,
            stack=self.spec,
            env=self.env,
            pytest_arguments=self.arguments,
        )

    def look_briefly(self, test: Test, plugins: Collection[str]) -> tuple[Outcome, Result]:
        """A short run blames a library only for lost memory. Other growth may be a cache, so is UNPROVED."""
        result = self._measure(test, structs.replace(self.settings, quick=True), traced=None)
        outcome, result = self._outcome(test, result, plugins)
        is_proved = result.judgement and any(holder.kind == "lost" for holder in result.judgement.holders)
        is_open = outcome.status is Status.LEAK and not is_proved
        if is_open or (result.verdict is Verdict.INCONCLUSIVE and outcome.status is Status.NOT_JUDGED):
            return _with_blame(structs.replace(outcome, status=Status.UNPROVED), result), result
        return outcome, result

    def look_long(self, test: Test, brief: Result, plugins: Collection[str]) -> tuple[Outcome, Result]:
        return self._outcome(test, self._measure(test, self.settings, brief.attribution), plugins)

    def _measure(self, test: Test, settings: Settings, traced: Attribution | None) -> Result:
        """Any growth is traced, since a small leak can hide beside a list that the test keeps itself."""
        target = self.target(test)
        result = run_target(target, settings)
        if result.clean or not (result.judgement and result.series):
            return result
        return with_attribution(
            result, traced or trace(target, settings, result.series, result.judgement, silent)
        )

    def _outcome(self, test: Test, result: Result, plugins: Collection[str]) -> tuple[Outcome, Result]:
        if result.clean:
            return _clean(test, result, describe.outcome_text(result)), result
        if not result.judgement:
            return Outcome(id=test.id, status=Status.NOT_JUDGED, reason=result.reason or ""), result
        keeper = keeper_of(result, plugins)
        if keeper in (Keeper.LIBRARY, Keeper.PYTEST) and not result.leaks:
            why = (
                f"It was inconclusive after {counted(result.steps, 'run')}. {self.settings.advice.more_time}"
            )
            return Outcome(id=test.id, status=Status.NOT_JUDGED, reason=why), result
        if keeper is Keeper.PYTEST:
            return _clean(
                test, result, f"All that grows is pytest's or a plugin's: {evidence(result)}"
            ), result
        result = without_plugins(result, plugins)
        reason = evidence(result)
        if keeper is Keeper.LIBRARY and grounds_of(result) == "trend":
            reason = f"{reason}. {grounds_text(result)}"
        outcome = Outcome(
            id=test.id,
            status=Status.LEAK if keeper is Keeper.LIBRARY else Status.HELD,
            reason=reason,
            keeper=keeper,
            bytes_per_run=result.bytes_per_step,
        )
        return _with_blame(outcome, result), result


def rules_out(rarest: int) -> str:
    how_often = f"at least once in every {rarest:,} runs" if rarest > 1 else "in every run"
    return f"That rules out a leak that happens {how_often}."


def _clean(test: Test, result: Result, finding: str) -> Outcome:
    """The verdict looks for several rises in the later half of a run."""
    rarest = max(1, result.steps // (2 * _FEWEST_SEEN_EVENTS))
    reason = f"{finding}. {rules_out(rarest)}"
    return Outcome(id=test.id, status=Status.CLEAN, reason=reason, runs=result.steps, rarest=rarest)


def _with_blame(outcome: Outcome, result: Result) -> Outcome:
    caller = without_parameters(outcome.id)
    return structs.replace(
        outcome, culprits=tuple(signature(result, caller=caller)), origins=origins(result, caller=caller)
    )


def evidence(result: Result) -> str:
    """On one line: the holder, or else where the memory or the handles come from."""
    found, holder = result.attribution, blamed_container(result)
    sites = blamed_sites(found) if found else []
    if found and blamed_handles(result) and not holder:
        return f"{describe.rate_text(result)}: {handles_text(found)[0]}"
    if sites and (sites[0].lost or not holder):
        return "; ".join(site_lines(sites[0], RUN))
    return holder_line(holder, RUN) if holder else describe.rate_text(result)
