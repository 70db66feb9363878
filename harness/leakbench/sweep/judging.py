"""Judges one test in up to three stages: screening, a short measurement with tracing, and a long one."""

from msgspec import Struct, structs

from leakbench.catalog import StackSpec, Step, Target
from leakbench.explaining import trace, with_attribution
from leakbench.masking import mask
from leakbench.results import Result, describe
from leakbench.results.holder_text import handles_text, holder_text, site_text
from leakbench.results.signature import blamed_handles, blamed_sites, signature
from leakbench.runner import run_target
from leakbench.screening import Listing, Screened, Screener
from leakbench.sweep.blame import keeper_of
from leakbench.sweep.model import Keeper, Outcome, Status, Test, without_parameters
from leakbench.terms import Settings, Verdict
from leakbench.wording import counted, silent

RUN = Step(name="run")
SCREENING_TIMEOUT_S = 60
TESTS_IN_A_FORK = 100
_LONGEST_REASON = 360


def screen(screener: Screener, test: Test, timeout_s: float) -> Outcome:
    """A test that fails after others gets a fork of its own, since they may have spoilt that one."""

    def attempt() -> Screened:
        screened = screener.screen("test", timeout_s, file=str(test.file), name=test.name)
        if screened.failure and not screened.skipped:
            screener.renew()
        return screened

    was_fresh, screened = screener.is_fresh, attempt()
    if screened.failure and not (was_fresh or screened.skipped or screened.passes) and screener.is_running:
        screened = attempt()
    if screened.step_s:
        why = f"It takes {screened.step_s:.1f} s, which is too long to repeat. Raise --budget."
    elif screened.passes:
        why = f"It cannot be repeated. After {counted(screened.passes, 'good run')} it {screened.failure}"
    else:
        why = f"It {screened.failure}" if screened.failure else ""
    status = Status.NOT_JUDGED if why else Status.SUSPECT if screened.growth else Status.CLEAN
    return Outcome(id=test.id, status=status, reason=_brief(why))


def _brief(error: str) -> str:
    """An error is cut here and not where it was raised, since only here can it be masked first."""
    return mask(error)[:_LONGEST_REASON]


class Bench(Struct, frozen=True, kw_only=True):
    """Where and how tests get their verdicts."""

    arguments: tuple[str, ...]  # pytest's
    spec: StackSpec | None = None
    settings: Settings
    env: dict[str, str] = {}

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

    def look_briefly(self, test: Test) -> tuple[Outcome, Result]:
        """A short run blames a library only for lost memory. Other growth may be a cache, so is UNPROVED."""
        target, settings = self.target(test), structs.replace(self.settings, quick=True)
        result = run_target(target, settings)
        if result.judgement and result.series and not result.clean and not _is_held_by_tests(result):
            result = with_attribution(
                result, trace(target, settings, result.series, result.judgement, silent)
            )
        outcome = _outcome(test, result)
        is_proved = result.judgement and any(one.kind == "lost" for one in result.judgement.holders)
        is_open = outcome.status is Status.LEAK and not is_proved
        if is_open or (result.verdict is Verdict.INCONCLUSIVE and outcome.status is Status.NOT_JUDGED):
            return structs.replace(outcome, status=Status.UNPROVED, culprits=_culprits(test, result)), result
        return outcome, result

    def look_long(self, test: Test, brief: Result) -> tuple[Outcome, Result]:
        result = run_target(self.target(test), self.settings)
        if result.judgement and not result.clean and brief.attribution:
            result = with_attribution(result, brief.attribution)
        return _outcome(test, result), result


def cleared_by(test_id: str, other: Outcome) -> Outcome:
    """For a test that needs no long run, because `other` had the same culprits and its long run was clean."""
    reason = f"It grew in the same way as {other.id}, whose long run gave: {other.reason}"
    return Outcome(id=test_id, status=Status.CLEAN, reason=reason)


def uncollected(listing: Listing) -> list[Outcome]:
    return [
        Outcome(id=node, status=Status.NOT_JUDGED, reason=f"It could not be collected: {_brief(why)}")
        for node, why in dict(listing.uncollected).items()
    ]


def _is_held_by_tests(result: Result) -> bool:
    """Whether every holder is a container in the tests' own code, in which case there is nothing to trace."""
    holders = [one for one in result.judgement.holders if one.accused] if result.judgement else []
    return bool(holders) and all(one.path and one.package is None for one in holders)


def _culprits(test: Test, result: Result) -> tuple[str, ...]:
    return tuple(signature(result, caller=without_parameters(test.id)))


def _outcome(test: Test, result: Result) -> Outcome:
    if result.clean:
        return Outcome(id=test.id, status=Status.CLEAN, reason=describe.outcome_text(result))
    if not result.judgement:
        why = (result.reason or "").replace("the workload", "it").replace(" step", " run", 1)
        return Outcome(id=test.id, status=Status.NOT_JUDGED, reason=why)
    keeper = keeper_of(result)
    if keeper is Keeper.PYTEST:
        why = f"pytest or a plugin keeps something from each run, which may hide a leak: {evidence(result)}"
        return Outcome(id=test.id, status=Status.NOT_JUDGED, reason=why)
    if not result.leaks and keeper is Keeper.LIBRARY:
        why = f"It was inconclusive after {counted(result.steps, 'run')}. Raise --budget."
        return Outcome(id=test.id, status=Status.NOT_JUDGED, reason=why)
    return Outcome(
        id=test.id,
        status=Status.LEAK if keeper is Keeper.LIBRARY else Status.HELD,
        reason=evidence(result),
        keeper=keeper,
        culprits=_culprits(test, result),
        bytes_per_run=result.bytes_per_step,
    )


def evidence(result: Result) -> str:
    """On one line: the holder, or else where the memory or the handles come from."""
    assert result.judgement
    found, holders = result.attribution, [one for one in result.judgement.holders if one.accused and one.path]
    sites = blamed_sites(found) if found else []
    if found and blamed_handles(result) and not holders:
        return f"{describe.rate_text(result)}: {handles_text(found)[0]}"
    if sites and (sites[0].lost or not holders):
        return "; ".join(site_text(sites[0], RUN).splitlines())
    return holder_text(holders[0], RUN).splitlines()[0] if holders else describe.rate_text(result)
