"""The part of the pytest plugin that has tests judged, and fails those that leak. It loads only if needed.

It also keeps the checks from disturbing the other plugins of the run. leakbench_agent/suites/plugins.py has
the other half: what becomes of those plugins in the repeats.
"""

import marshal
import os
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import pytest
from msgspec import structs

from leakbench.advice import PYTEST_PLUGIN
from leakbench.errors import LeakbenchError, explained, require_linux
from leakbench.masking import learn, learn_value
from leakbench.masking.data import mask_data
from leakbench.masking.names import kind_of
from leakbench.model.terms import Settings, default_timeout_s
from leakbench.results import Result
from leakbench.results.sweeps import Keeper, Outcome, Status, Test
from leakbench.stacks import own_stack
from leakbench.sweep import judging
from leakbench.sweep.identity import learn_test_files
from leakbench.sweep.judge import Judge
from leakbench.sweep.plugin_tally import skip_reason
from leakbench.text.summary import as_text
from leakbench.text.sweeps import WHOSE

# The fixtures of these modules own nothing outside their process, so two copies can be alive at once.
_HARMLESS_MODULES = {
    "_pytest.doctest",
    "_pytest.fixtures",
    "_pytest.junitxml",
    "_pytest.legacypath",
    "_pytest.tmpdir",
    "anyio.pytest_plugin",
    "pytest_asyncio.plugin",
    "syrupy",
    "xdist.plugin",
}

# With one of these, coverage.py starts in every new Python process, before any code of leakbench's.
_STARTS_COVERAGE = ("COV_CORE_SOURCE", "COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG")


def shared_fixtures(item: pytest.Item) -> list[Any]:
    """The definitions of those of its fixtures that outlast one test."""
    by_name = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return [
        definition
        for definitions in by_name.values()
        for definition in definitions
        if definition.scope != "function" and definition.func.__module__ not in _HARMLESS_MODULES
    ]


class CheckOrder:
    """Says when each test is checked.

    A fixture may own a port, a lock or a database, so the repeats never set up one that pytest has alive.
    The tests that share a fixture are therefore all checked before pytest runs the first of them.
    """

    def __init__(self, wanted: Sequence[pytest.Item]) -> None:
        self._unchecked = {item: position for position, item in enumerate(wanted)}
        self._users: dict[tuple[str, object], list[pytest.Item]] = defaultdict(list)
        for item in wanted:
            for fixture in shared_fixtures(item):
                self._users[_batch_of(item), fixture].append(item)

    def take_due(self, item: pytest.Item) -> list[pytest.Item]:
        """The tests to check before pytest runs this one. Each is given out once."""
        due = self._due(item)
        for test in due:
            del self._unchecked[test]
        for fixture in shared_fixtures(item):
            self._users.pop((_batch_of(item), fixture), None)
        return due

    def needs_tear_down(self, next_item: pytest.Item) -> bool:
        """Whether a check that is due uses a fixture that is alive. That happens between xdist's batches."""
        fixtures = {fixture for test in self._due(next_item) for fixture in shared_fixtures(test)}
        return any(fixture.cached_result is not None for fixture in fixtures)

    def _due(self, item: pytest.Item) -> list[pytest.Item]:
        related = {item}
        for fixture in shared_fixtures(item):
            related.update(self._users.get((_batch_of(item), fixture), ()))
        return sorted((test for test in related if test in self._unchecked), key=self._unchecked.__getitem__)


def _batch_of(item: pytest.Item) -> str:
    """The same for tests that are sure to run in one process. An xdist worker checks only its own tests."""
    if not hasattr(item.config, "workerinput"):
        return ""
    mode = getattr(item.config.known_args_namespace, "dist", None)  # a worker resets the option itself
    if mode == "each":
        return ""
    if mode == "loadfile":
        return item.nodeid.partition("::")[0]
    if mode == "loadscope":
        return item.nodeid.rpartition("::")[0]
    if mode == "loadgroup" and item.get_closest_marker("xdist_group"):
        return item.nodeid.rpartition("@")[2]  # xdist appends the group's name
    return item.nodeid


@contextmanager
def no_coverage_in_new_processes() -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in _STARTS_COVERAGE if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def session_timeout_paused(config: pytest.Config) -> Iterator[None]:
    """For pytest-timeout's limit on the whole session. Its limit on a test starts only after the check."""
    started = time.monotonic()
    yield
    key = getattr(sys.modules.get("pytest_timeout"), "SESSION_EXPIRE_KEY", None)
    if key is not None and config.stash.get(key, 0):
        config.stash[key] += time.monotonic() - started


@contextmanager
def worker_environment(config: pytest.Config) -> Iterator[dict[str, str]]:
    """The variables with which the repeats take this xdist worker's id, and what its controller sent it."""
    if not hasattr(config, "workerinput"):
        yield {}
        return
    plain_values = {}
    for name, value in config.workerinput.items():
        with suppress(ValueError):  # a channel to the controller, which no other process can use
            marshal.dumps(value)
            plain_values[name] = value
    with TemporaryDirectory(prefix="lb-") as folder:
        file = Path(folder, "workerinput")
        file.write_bytes(marshal.dumps(plain_values))
        yield {"LEAKBENCH_WORKERINPUT": str(file)}


class Check(NamedTuple):
    outcome: Outcome
    failure: str | None  # the message with which the test is to fail


class Checker:
    """A test is checked in other processes, just before pytest runs it or a test that shares its fixtures."""

    def __init__(self, config: pytest.Config, wanted: Sequence[pytest.Item]) -> None:
        self._config = config
        self._files = list(dict.fromkeys(item.path for item in wanted))
        self._arguments = tuple(map(str, config.invocation_params.args))
        self._search_path = os.pathsep.join(map(str, sys.path))
        learn_test_files(self._files)
        learn(shlex.join(self._arguments))
        self._order = CheckOrder(wanted)
        self._judge: Judge | None = None
        self._resources = ExitStack()
        self._checks: dict[pytest.Item, Check] = {}  # kept to the end, since a plugin may run a test again
        self._mishaps: dict[str, str | None] = {}  # for each phase of the running test, why it did not pass

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        """The outermost wrapper, so that no other plugin has started a clock or a recording for the test."""
        if due := self._order.take_due(item):
            with session_timeout_paused(self._config), no_coverage_in_new_processes():
                for test in due:
                    self._checks[test] = self._check(test)
                if self._judge and any(map(shared_fixtures, due)):
                    self._judge.tear_down_fixtures()
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Runs after the test's own call, and only if that has passed."""
        check = self._checks.get(item)
        if check and check.failure:
            pytest.fail(check.failure, pytrace=False)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if nextitem is not None and self._order.needs_tear_down(nextitem):
            item.session._setupstate.teardown_exact(None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        """Puts the outcome on the test's last report. As a user property, it would get into JUnit files."""
        made = yield
        check = self._checks.get(item)
        if check is None or made.excinfo:
            return
        report = made.get_result()
        if call.when == "setup":
            self._mishaps.clear()
        self._mishaps[call.when] = _mishap(call, report, check)
        if call.when == "teardown":
            outcome = structs.replace(check.outcome, id=item.nodeid)
            if reason := next(filter(None, self._mishaps.values()), None):
                outcome = Outcome(id=item.nodeid, status=Status.NOT_JUDGED, reason=reason)
            report.leakbench = msgspec.to_builtins(mask_data(outcome))

    def pytest_unconfigure(self) -> None:
        self._resources.close()

    def _check(self, item: pytest.Item) -> Check:
        for name, value in getattr(getattr(item, "callspec", None), "params", {}).items():
            if isinstance(value, str) and (kind := kind_of(name, value)):
                learn_value(value, kind)
        is_marked = item.get_closest_marker("no_leak") is not None
        names = [node.name for node in item.listchain() if node.path == item.path]
        test = Test(item.nodeid, item.path, "::".join(names[1:]))
        try:
            with explained():
                self._judge = self._judge or self._start_judge()
                outcome, result = mask_data(self._judge.judge(test, thorough=is_marked))
        except LeakbenchError as error:
            outcome, result = Outcome(id=item.nodeid, status=Status.NOT_JUDGED, reason=str(error)), None
        return Check(outcome, failure_text(outcome, result, is_marked))

    def _start_judge(self) -> Judge:
        require_linux()
        python, budget_s = Path(sys.executable), self._config.getoption("leakbench_budget")
        stack = own_stack(python)
        env = {"PYTHONPATH": self._search_path}
        env |= self._resources.enter_context(worker_environment(self._config))
        bench = judging.Bench(
            arguments=self._arguments,
            settings=Settings(
                python=python,
                cwd=self._config.invocation_params.dir,
                budget_s=budget_s,
                timeout_s=default_timeout_s(budget_s),
                advice=PYTEST_PLUGIN,
            ),
            env=env,
            patience_s=max(judging.SCREENING_TIMEOUT_S, budget_s or 0),
        )
        judge = Judge(bench, structs.replace(stack, env=env), self._files)
        return self._resources.enter_context(closing(judge))


def failure_text(outcome: Outcome, result: Result | None, is_marked: bool) -> str | None:
    if outcome.status in (Status.LEAK, Status.HELD):
        opening = "This test leaks."
        if outcome.keeper and outcome.keeper is not Keeper.LIBRARY:
            opening += f" {WHOSE[outcome.keeper]}."
        return f"{opening}\n{as_text(result, advice=PYTEST_PLUGIN) if result else outcome.reason}"
    if outcome.status is Status.NOT_JUDGED and is_marked:
        return f"This test is marked no_leak, but could not be judged. {outcome.reason}"
    return None


def _mishap(call: pytest.CallInfo[None], report: pytest.TestReport, check: Check) -> str | None:
    """Why this phase of pytest's own run did not pass, unless that is the check's doing."""
    if call.excinfo is None:
        return None
    if isinstance(call.excinfo.value, pytest.fail.Exception) and call.excinfo.value.msg == check.failure:
        return None
    if hasattr(report, "wasxfail"):
        return "It is expected to fail."
    if report.skipped:
        return skip_reason(report)
    return "It failed." if call.when == "call" else f"It failed in its {call.when}."
