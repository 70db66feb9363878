"""The one judge of a test. The sweep, the pytest plugin and the nightly job all ask it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from leakbench.errors import MachineError
from leakbench.results import Fault, Result
from leakbench.screening import Screener
from leakbench.stacks import Stack, StackError, with_tools
from leakbench.sweep import judging
from leakbench.sweep.identity import identify
from leakbench.sweep.model import Outcome, Status, Test
from leakbench.sweep.reporting import Reported, report_leak


class Judge:
    """A failure of the network or the disk is raised, so that it never becomes a test's outcome.

    `files` are collected in place of what pytest's arguments select.
    """

    def __init__(self, bench: judging.Bench, stack: Stack, files: Sequence[Path] = ()) -> None:
        self._bench, self._stack = bench, stack
        self._screener = Screener(stack, bench.settings, bench.arguments, files)
        self._in_fork: list[Test] = []
        self._leaking: set[str] = set()  # the culprits that a long run has shown to leak
        self._bounded: dict[tuple[str, ...], Outcome] = {}  # those that a long run found clean

    def close(self) -> None:
        self._screener.close()

    def tests(self) -> list[Test]:
        return identify(self._screener)

    def uncollected(self) -> list[Outcome]:
        return judging.uncollected(self._screener.listing())

    def report(self, test: Test, result: Result, out: Path) -> Reported:
        search_path = self._screener.listing().search_path
        return report_leak(self._bench, self._stack, [test], lambda _: result, search_path, out)

    def judge(self, test: Test, thorough: bool = False) -> tuple[Outcome, Result | None]:
        """`thorough` lets a slow test take the whole budget, so that a pass rules out rarer leaks."""
        if self._in_fork and (
            self._in_fork[0].file != test.file or len(self._in_fork) >= judging.TESTS_IN_A_FORK
        ):
            self.tear_down_fixtures()
        self._in_fork.append(test)
        patience_s = max(judging.SCREENING_TIMEOUT_S, self._bench.settings.budget_s or 0)
        outcome = judging.screen(self._screener, test, patience_s)
        if outcome.status is not Status.SUSPECT:
            return outcome, None
        self.tear_down_fixtures()  # two copies of a fixture are never alive at once
        # Install memray first, so that a network failure is raised here. Tracing without memray would
        # name other culprits, and a known leak would look new.
        with suppress(StackError):
            with_tools(self._stack, ["memray"])
        outcome, result = _unless_machine_failed(*self._bench.look_briefly(test))
        return self._settle(test, outcome, result) if outcome.status is Status.UNPROVED else (outcome, result)

    def tear_down_fixtures(self) -> None:
        self._screener.renew()
        self._in_fork.clear()

    def _settle(self, test: Test, unproved: Outcome, brief: Result) -> tuple[Outcome, Result]:
        """One long run serves the tests whose short runs show the same culprits."""
        if brief.leaks and unproved.culprits[0] in self._leaking:
            return structs.replace(unproved, status=Status.LEAK), brief
        for culprits, cleared in self._bounded.items():
            if set(unproved.culprits) <= set(culprits):
                return judging.cleared_by(test.id, cleared), brief
        outcome, result = _unless_machine_failed(*self._bench.look_long(test, brief))
        if outcome.status is Status.LEAK:
            self._leaking.update(outcome.culprits)
        elif outcome.status is Status.CLEAN:
            self._bounded[unproved.culprits] = outcome
        return outcome, result


def _unless_machine_failed(outcome: Outcome, result: Result) -> tuple[Outcome, Result]:
    if result.fault is Fault.MACHINE:
        raise MachineError(result.reason)
    return outcome, result
