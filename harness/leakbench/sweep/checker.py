"""The part of the pytest plugin that is loaded only when a test is to be checked."""

import os
import shlex
import sys
from collections.abc import Generator
from pathlib import Path

import pytest
from msgspec import structs

from leakbench.errors import LeakbenchError, explained, require_linux
from leakbench.masking import learn, learn_value
from leakbench.masking.data import mask_data
from leakbench.masking.names import kind_of
from leakbench.results import Result
from leakbench.results.summary import as_text
from leakbench.stacks import own_stack
from leakbench.sweep import judging
from leakbench.sweep.identity import learn_test_files
from leakbench.sweep.judge import Judge
from leakbench.sweep.model import Keeper, Outcome, Status, Test
from leakbench.sweep.summary import WHOSE
from leakbench.terms import Settings

Found = tuple[Outcome, Result | None]


class Checker:
    """A test is checked in other processes, before pytest sets up any fixture that it uses.

    A fixture may own a port, a lock or a database, so two copies of one are never alive at once.
    """

    def __init__(self, session: pytest.Session) -> None:
        config = session.config
        self._files = list(dict.fromkeys(one.path for one in session.items if _is_wanted(one)))
        self._bench = judging.Bench(
            arguments=tuple(map(str, config.invocation_params.args)),
            settings=Settings(python=Path(sys.executable), cwd=config.invocation_params.dir),
            env={"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        learn_test_files(self._files)
        learn(shlex.join(self._bench.arguments))
        self._judge_of_tests: Judge | None = None
        self._found: dict[pytest.Item, Found] = {}
        # Under xdist fixtures can be set up side by side, and a worker does not know which tests it will get.
        self._waiting = [] if hasattr(config, "workerinput") else list(filter(_is_wanted, session.items))
        self._in_use: set[object] = set()  # the wider-scoped fixtures that this pytest run has reached

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        new = _wider_fixtures(item) - self._in_use
        self._in_use |= new
        sharing = [one for one in self._waiting if new & _wider_fixtures(one)] if new else []
        for one in [item, *sharing] if _is_wanted(item) else sharing:
            if one not in self._found:
                self._found[one] = self._check(one)
        if self._judge_of_tests and _wider_fixtures(item):
            self._judge_of_tests.tear_down_fixtures()  # which tears down the fork's copies of them
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Runs after the test's own call, and only if that has passed."""
        if item not in self._found:
            return
        outcome, result = mask_data(self._found.pop(item))
        if outcome.keeper and result:
            whose = "" if outcome.keeper is Keeper.LIBRARY else f" {WHOSE[outcome.keeper]}."
            pytest.fail(f"This test leaks each time it runs.{whose}\n{as_text(result)}", pytrace=False)
        if outcome.status is Status.NOT_JUDGED and item.get_closest_marker("no_leak"):
            pytest.fail(
                f"This test is marked no_leak, but could not be judged. {outcome.reason}", pytrace=False
            )
        item.user_properties.append(
            ("leakbench", "clean" if outcome.status is Status.CLEAN else outcome.reason)
        )

    def pytest_unconfigure(self) -> None:
        if self._judge_of_tests:
            self._judge_of_tests.close()

    def _check(self, item: pytest.Item) -> Found:
        for name, value in getattr(getattr(item, "callspec", None), "params", {}).items():
            if isinstance(value, str) and (kind := kind_of(name, value)):
                learn_value(value, kind)
        try:
            with explained():
                return self._judge(item)
        except LeakbenchError as error:
            return Outcome(id=item.nodeid, status=Status.NOT_JUDGED, reason=str(error)), None

    def _judge(self, item: pytest.Item) -> Found:
        require_linux()
        if self._judge_of_tests is None:
            stack = structs.replace(own_stack(Path(sys.executable)), env=self._bench.env)
            self._judge_of_tests = Judge(self._bench, stack, self._files)
        names = [node.name for node in item.listchain() if node.path == item.path]
        test = Test(item.nodeid, item.path, "::".join(names[1:]))
        return self._judge_of_tests.judge(test, thorough=bool(item.get_closest_marker("no_leak")))


def _wider_fixtures(item: pytest.Item) -> set[object]:
    """The item's fixtures whose scope is wider than one test, apart from the one behind `tmp_path`."""
    by_name = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return {
        one
        for definitions in by_name.values()
        for one in definitions
        if one.scope != "function" and not one.func.__module__.startswith("_pytest.tmpdir")
    }


def _is_wanted(item: pytest.Item) -> bool:
    return bool(item.config.getoption("leakbench") or item.get_closest_marker("no_leak"))
