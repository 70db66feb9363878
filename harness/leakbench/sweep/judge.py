"""The one judge of a test. The sweep, the pytest plugin and the nightly job all ask it.

Screening picks out the tests that plainly grow, and they are measured in a process of their own. Any other
test is measured in its fork, over many runs. Only a measurement can call a test clean.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from leakbench.errors import MachineError
from leakbench.masking import mask
from leakbench.model.terms import DEFAULT_BUDGET_S, Verdict
from leakbench.results import Fault, Result
from leakbench.results.sameness import is_same_leak, origins_of
from leakbench.results.sweeps import Outcome, Status, Test
from leakbench.screening import Listing, Measure, Measured, Screened, Screener, ScreenTest
from leakbench.stacks import Stack, StackError, with_tools
from leakbench.sweep import judging, references
from leakbench.sweep.identity import identify
from leakbench.sweep.reporting import Reported, report_leak
from leakbench.wording import Progress, counted, silent

TESTS_IN_A_FORK = 100
# What screening can see, and so what it rules out: less is smaller than any block of an allocator's.
_SCREENED_BYTES_PER_RUN = 12
# A leak counts in a stretch if it happens this often, so that one or two stray references do not. A full
# stretch therefore rules out a leak that happens at least once in 50 runs.
EVENTS_IN_A_STRETCH, RUNS_IN_A_STRETCH = 3, 150
# The share of the budget after which a slow test's stretch is cut short: 3 s by default, or 15 s if thorough.
_STRETCH_SHARE, _THOROUGH_STRETCH_SHARE = 0.05, 0.25
_RISING_STRETCHES = 3  # as in leakbench_agent/suites/stretches.py
_MOST_STRETCHES = _RISING_STRETCHES + 2  # one explains a rise in references, and one finds the calls
_LONGEST_REASON = 360
_REFERENCES_UNSEEN = "Its references were not judged, since the memory that grows holds references too."


class Judge:
    """A failure of the network or the disk is raised, so that it never becomes a test's outcome.

    `files` are collected in place of what pytest's arguments select. Judges can share the list of leaks that
    long runs have `confirmed`.
    """

    def __init__(
        self,
        bench: judging.Bench,
        stack: Stack,
        files: Sequence[Path] = (),
        confirmed: list[Outcome] | None = None,
    ) -> None:
        self.screening_s = 0.0
        self.loaded: dict[str, int] = {}  # the tests' compiled and local modules, with their mtimes
        self._bench, self._stack = bench, stack
        self._screener = Screener(stack, bench.settings, bench.arguments, files, counts_references=True)
        self._confirmed = [] if confirmed is None else confirmed
        self._listing: Listing | None = None
        self._in_fork: list[Test] = []

    def close(self) -> None:
        self._screener.close()

    def listing(self) -> Listing:
        if self._listing is None:
            self._listing = self._screener.listing()
        return self._listing

    def tests(self) -> list[Test]:
        return identify(self._screener)

    def uncollected(self) -> list[Outcome]:
        """One outcome for each file whose tests are unknown, because it failed or was skipped as a whole."""
        outcomes = []
        for node, why in dict(self.listing().uncollected).items():
            outcome = _not_judged(node, f"It could not be collected: {why}")
            outcomes.append(structs.replace(outcome, collected=False))
        for node, why in dict(self.listing().skipped_files).items():
            outcomes.append(_not_judged(node, f"The whole file was skipped: {why}"))
        return outcomes

    def judge(self, test: Test, thorough: bool = False) -> tuple[Outcome, Result | None]:
        """`thorough` gives a slow test more time, so that a pass rules out rarer leaks.

        There is a result only if the test was measured in a process of its own.
        """
        screened = self.screen(test)
        if reason := self._why_unrepeatable(screened):
            return _not_judged(test.id, reason), None
        if screened.growth:
            return self._judge_a_suspect(test, thorough, fewest_runs=0)
        measured = self._measure_in_the_fork(thorough)
        if reason := self._why_unrepeatable(measured):
            return _not_judged(test.id, reason), None
        if measured.references:
            return references.outcome_of(test, measured.references), None
        if measured.growth or measured.has_workers:
            return self._judge_a_suspect(test, thorough, _runs_that_showed_growth(measured))
        return _clean_in_the_fork(test, measured), None

    def screen(self, test: Test) -> Screened:
        """A test that fails after others gets a fork of its own, since they may have spoilt that one."""
        if self._in_fork and (self._in_fork[0].file != test.file or len(self._in_fork) >= TESTS_IN_A_FORK):
            self.tear_down_fixtures()
        started, was_fresh = time.monotonic(), self._screener.is_fresh
        screened = self._screen_once(test)
        failed_at_once = screened.failure and not (screened.skipped or screened.passes)
        if failed_at_once and not was_fresh and self._screener.is_running:
            screened = self._screen_once(test)
        self.screening_s += time.monotonic() - started
        return screened

    def tear_down_fixtures(self) -> None:
        self._screener.renew()
        self._in_fork.clear()

    def report(
        self,
        tests: Sequence[tuple[Test, Outcome]],
        result_of: Callable[[Test], Result | None],
        out: Path,
        announce: Progress = silent,
    ) -> Reported:
        """Writes the report on the one leak that these tests show into `out`, a new folder."""
        self.tear_down_fixtures()
        search_path = list(map(Path, self.listing().search_path))
        return report_leak(self._bench, self._stack, tests, result_of, search_path, out, announce)

    def _screen_once(self, test: Test) -> Screened:
        self._in_fork.append(test)
        screened = self._screener.screen(ScreenTest(str(test.file), test.name), self._bench.patience_s)
        self.loaded |= screened.loaded
        if screened.failure and not screened.skipped:
            self.tear_down_fixtures()
        return screened

    def _measure_in_the_fork(self, thorough: bool, is_level: bool = False) -> Measured:
        """Goes on with the test that was screened last. `is_level` if a longer run found its memory flat."""
        share = _THOROUGH_STRETCH_SHARE if thorough else _STRETCH_SHARE
        seconds = share * (self._bench.settings.budget_s or DEFAULT_BUDGET_S)
        patience_s = self._bench.patience_s + _MOST_STRETCHES * seconds
        request = Measure(RUNS_IN_A_STRETCH, EVENTS_IN_A_STRETCH, seconds, is_level)
        measured = self._screener.measure(request, patience_s)
        if measured.failure:
            self.tear_down_fixtures()
        return measured

    def _judge_a_suspect(self, test: Test, thorough: bool, fewest_runs: int) -> tuple[Outcome, Result | None]:
        """If its memory turns out to be level, its references and rarer leaks are still to be looked at."""
        outcome, result = self._measure_alone(test, fewest_runs)
        if outcome.status is not Status.CLEAN:
            return outcome, result
        if reason := self._why_unrepeatable(self.screen(test)):
            return _not_judged(test.id, reason), result
        is_level = result.verdict is Verdict.FLAT
        measured = self._measure_in_the_fork(thorough, is_level)
        if reason := self._why_unrepeatable(measured):
            return _not_judged(test.id, reason), result
        if measured.references:
            return references.outcome_of(test, measured.references), None
        if not fewest_runs and outcome.runs < _runs_that_showed_growth(measured):
            outcome, result = self._measure_alone(test, _runs_that_showed_growth(measured))
        if outcome.status is Status.CLEAN and measured.growth and not is_level:
            outcome = structs.replace(outcome, reason=f"{outcome.reason} {_REFERENCES_UNSEEN}")
        return outcome, result

    def _plugins(self) -> list[str]:
        """The code under test is no plugin, even if it has an entry point."""
        tested = [package.name for package in self._stack.packages if package.is_local and self._stack.built]
        if self._bench.spec and self._bench.spec.library:
            tested.append(self._bench.spec.library.package)
        modules = {name.lower().replace("-", "_") for name in tested}
        return [plugin for plugin in self.listing().plugins if plugin.lower() not in modules]

    def _measure_alone(self, test: Test, fewest_runs: int) -> tuple[Outcome, Result]:
        """A short run of fewer than `fewest_runs` cannot clear the test, since the fork saw more."""
        plugins = self._plugins()
        self.tear_down_fixtures()  # two copies of a fixture are never alive at once
        # Install memray first, so that a network failure is raised here. Tracing without memray would
        # name other culprits, and a known leak would look new.
        with suppress(StackError):
            with_tools(self._stack, ["memray"])
        outcome, brief = _unless_machine_failed(*self._bench.look_briefly(test, plugins))
        if outcome.status is Status.CLEAN and brief.steps < fewest_runs:
            return _unless_machine_failed(*self._bench.look_long(test, brief, plugins))
        if outcome.status is not Status.UNPROVED:
            return outcome, brief
        # A long run that leaked serves every test with that leak. One that was clean serves no other test,
        # which may fill the same cache with ever new keys.
        origins = origins_of(outcome)
        if brief.leaks and any(is_same_leak(origins, origins_of(leak)) for leak in self._confirmed):
            return structs.replace(outcome, status=Status.LEAK), brief
        outcome, result = _unless_machine_failed(*self._bench.look_long(test, brief, plugins))
        if outcome.status is Status.LEAK:
            self._confirmed.append(outcome)
        return outcome, result

    def _why_unrepeatable(self, attempt: Screened | Measured) -> str | None:
        advice = self._bench.settings.advice
        if isinstance(attempt, Screened) and attempt.step_s:
            return f"It takes {attempt.step_s:.1f} s, which is too long to repeat. {advice.more_time}"
        if not attempt.failure:
            return None
        why = f"It {attempt.failure}"
        if attempt.passes:
            why = f"It cannot be repeated. After {counted(attempt.passes, 'good run')} it {attempt.failure}"
        return f"{why}. It may only be slow. {advice.more_patience}" if attempt.timed_out else why


def _runs_that_showed_growth(measured: Measured) -> int:
    return _RISING_STRETCHES * measured.runs if measured.growth else 0


def _not_judged(test_id: str, reason: str) -> Outcome:
    """An error is cut here and not where it was raised, since only here can it be masked first."""
    return Outcome(id=test_id, status=Status.NOT_JUDGED, reason=mask(reason)[:_LONGEST_REASON])


def _clean_in_the_fork(test: Test, measured: Measured) -> Outcome:
    rarest = measured.runs // EVENTS_IN_A_STRETCH
    reason = (
        f"In {counted(measured.runs, 'run')}, memory grew by less than {_SCREENED_BYTES_PER_RUN} B per run, "
        f"and no reference, thread or descriptor leaked. {judging.rules_out(rarest)}"
    )
    return Outcome(id=test.id, status=Status.CLEAN, reason=reason, runs=measured.runs, rarest=rarest)


def _unless_machine_failed(outcome: Outcome, result: Result) -> tuple[Outcome, Result]:
    if result.fault is Fault.MACHINE:
        raise MachineError(result.reason)
    return outcome, result
