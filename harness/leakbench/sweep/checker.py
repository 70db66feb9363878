"""The part of the pytest plugin that is loaded only when a test is to be checked."""

import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest
from msgspec import structs

from leakbench.errors import LeakbenchError, explained, require_linux
from leakbench.results import Result
from leakbench.results.summary import as_text
from leakbench.screening import Screener
from leakbench.stacks import own_stack
from leakbench.sweep import judging
from leakbench.sweep.model import Keeper, Outcome, Status, Test
from leakbench.sweep.summary import WHOSE
from leakbench.terms import Settings


class Checker:
    """A test is checked in other processes, before its own fixtures are there to get in their way."""

    def __init__(self, session: pytest.Session) -> None:
        config = session.config
        self._files = list(dict.fromkeys(one.path for one in session.items if _is_wanted(one)))
        self._bench = judging.Bench(
            arguments=tuple(map(str, config.invocation_params.args)),
            settings=Settings(python=Path(sys.executable), cwd=config.invocation_params.dir),
            env={"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._screener: Screener | None = None
        self._file: Path | None = None
        self._confirmed: set[str] = set()  # culprits that a long run has been spent on
        self._found: tuple[Outcome, Result | None] | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        self._found = None
        if _is_wanted(item):
            try:
                with explained():
                    self._found = self._check(item)
            except LeakbenchError as error:
                self._found = Outcome(id=item.nodeid, status=Status.NOT_JUDGED, reason=str(error)), None
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """It is reached only by a test that has passed."""
        if self._found is None:
            return
        outcome, result = self._found
        if outcome.keeper and result:
            whose = "" if outcome.keeper is Keeper.LIBRARY else f" {WHOSE[outcome.keeper]}."
            pytest.fail(f"It leaks each time that it is run.{whose}\n{as_text(result)}", pytrace=False)
        if outcome.status is Status.NOT_JUDGED and item.get_closest_marker("no_leak"):
            pytest.fail(f"It is marked no_leak, and could not be judged. {outcome.reason}", pytrace=False)
        item.user_properties.append(
            ("leakbench", "clean" if outcome.status is Status.CLEAN else outcome.reason)
        )

    def pytest_unconfigure(self) -> None:
        if self._screener:
            self._screener.close()

    def _check(self, item: pytest.Item) -> tuple[Outcome, Result | None]:
        require_linux()
        if self._screener is None:
            stack = structs.replace(own_stack(Path(sys.executable)), env=self._bench.env)
            self._screener = Screener(stack, self._bench.settings, self._bench.arguments, self._files)
        if self._file != item.path:
            self._screener.renew()
            self._file = item.path
        names = [node.name for node in item.listchain() if node.path == item.path]
        test = Test(item.nodeid, item.path, "::".join(names[1:]))
        outcome = judging.screen(self._screener, test, judging.SCREENING_TIMEOUT_S)
        if outcome.status is not Status.SUSPECT:
            return outcome, None
        self._screener.renew()
        outcome, result = self._bench.look_briefly(test)
        if outcome.status is Status.UNPROVED and not (
            result.leaks and outcome.culprits[0] in self._confirmed
        ):
            outcome, result = self._bench.look_long(test, result)
            self._confirmed.update(outcome.culprits)
        return outcome, result


def _is_wanted(item: pytest.Item) -> bool:
    return bool(item.config.getoption("leakbench") or item.get_closest_marker("no_leak"))
