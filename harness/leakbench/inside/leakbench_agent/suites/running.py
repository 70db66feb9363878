"""Starts pytest, and turns one of its tests into steps. Each step is a whole run, with fresh fixtures."""

from __future__ import annotations

import contextlib
import os
import sys
from types import ModuleType

from leakbench_agent.suites import hypothesis_tests, plugins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

# Far more than is shown, so that leakbench can mask a secret whole before it shortens the text.
_LONGEST_ERROR = 10_000


class NotPassed(Exception):
    """Its text completes "The test ..."."""


class Skipped(NotPassed):
    pass


def place_of(item: Any) -> tuple[str, str]:
    """Its file, and its name in there. Unlike its node id, they do not depend on pytest's arguments."""
    inner = [node.name for node in item.listchain() if node.path == item.path]
    return str(item.path), "::".join(inner[1:])


class Suite:
    """The collected tests, and the means to run one again and again."""

    def __init__(self) -> None:
        self.session: Any = None
        self.items: dict[tuple[str, str], Any] = {}
        # With fewer files to choose from, an option such as --lf may drop a test that was selected at first.
        self.deselected: dict[tuple[str, str], Any] = {}
        self.uncollected: list[tuple[str, str]] = []  # a node id, and why
        self.skipped_files: list[tuple[str, str]] = []  # likewise, as by `importorskip`
        self.plugins: list[str] = []  # the top-level import names of pytest and its plugins
        self.reports: list[Any] = []
        self._wider: dict[int, Any] = {}  # the fixtures that outlast a test
        self._examples = hypothesis_tests.Examples()
        # A census starts from modules, so this one lets it name a holder `fixture.NAME`.
        self._values = sys.modules["_pytest_fixture_values"] = ModuleType("fixture")

    def steps(self, file: str, name: str) -> Generator[None, None, None]:
        item = self.items.get((file, name)) or self.deselected.get((file, name))
        if item is None:
            raise NotPassed("was not collected again in a fresh process. That happens if its id is random")
        self._values.__file__ = os.path.join(os.path.dirname(file), "conftest.py")
        self.tear_down(until=item)
        renew, reruns = _renewal(item), plugins.reruns_of(item)

        def run_until_passed(number: int) -> None:
            """A test that is known to be flaky gets as many attempts as pytest would give it."""
            attempts = 1 + max(0, reruns or 0)
            for attempt in range(1, attempts + 1):
                renew()
                if reruns is not None:
                    item.execution_count = attempt
                self._examples.start_run(number)
                reports = self._run_once(item)
                if not any(map(_has_failed, reports)):
                    break
            _require_pass(reports)

        run_until_passed(0)
        if self._examples.were_drawn:  # the first step meets every input, so that later ones meet no new one
            for number in range(1, hypothesis_tests.SEEDS):
                run_until_passed(number)
        lasting_folders = self._temporary_folders()  # a wider fixture may own those of the first run
        number = 0
        while True:
            yield
            run_until_passed(number)
            self._remove_temporary_folders(lasting_folders)
            number += 1

    def tear_down(self, until: Any = None) -> None:
        with contextlib.suppress(Exception):  # the tests that these fixtures served are over
            self.session._setupstate.teardown_exact(until)

    def note_fixture(self, definition: Any) -> None:
        if definition.scope != "function":
            self._wider[id(definition)] = definition

    def _run_once(self, item: Any) -> list[Any]:
        # With its parent as the next item, all is torn down but the fixtures of a wider scope.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        plugins.forget_run(self.session.config)
        self._examples.forget_run()
        self._tidy_wider_fixtures()
        reports, self.reports = self.reports, []
        return reports

    def _tidy_wider_fixtures(self) -> None:
        for definition in self._wider.values():
            _drop_repeats(definition._finalizers)
            plugins.forget_ports(definition)
            if definition.cached_result and not _is_pytests(definition.cached_result[0]):
                setattr(self._values, definition.argname, definition.cached_result[0])
        for finalizers, _ in self.session._setupstate.stack.values():
            _drop_repeats(finalizers)

    def _temporary_folders(self) -> set[str]:
        base = getattr(getattr(self.session.config, "_tmp_path_factory", None), "_basetemp", None)
        if base is None:
            return set()
        return {os.path.join(base, name) for name in os.listdir(base)}

    def _remove_temporary_folders(self, lasting: set[str]) -> None:
        for folder in self._temporary_folders() - lasting:
            import shutil  # the driver of any workload imports this module

            shutil.rmtree(folder, ignore_errors=True)


def _has_failed(report: Any) -> bool:
    # A test that is expected to leak passes here, where nothing fails it for that.
    return bool(report.failed) and not str(report.longrepr).startswith("[XPASS(strict)]")


def _require_pass(reports: list[Any]) -> None:
    for report in reports:
        if _has_failed(report):
            part = "" if report.when == "call" else f" in its {report.when}"
            raise NotPassed(f"failed{part}: {error_of(report)}")
    for report in reports:
        if hasattr(report, "wasxfail") and report.skipped:
            raise Skipped("is expected to fail")
        if report.skipped:
            raise Skipped("was skipped: " + report.longrepr[-1].replace("Skipped: ", "", 1))


def _is_pytests(value: object) -> bool:
    return type(value).__module__.startswith("_pytest")


def _drop_repeats(finalizers: list[Any]) -> None:
    """Each use of a fixture leaves another call of its `finish`, with its scope and with what it uses."""
    newest = {}
    for index, finalizer in enumerate(finalizers):
        newest[_fixture_finished_by(finalizer) or index] = index
    finalizers[:] = [finalizers[index] for index in sorted(newest.values())]


def _fixture_finished_by(finalizer: Any) -> object:
    method = getattr(finalizer, "func", None)
    if getattr(method, "__qualname__", "") == "FixtureDef.finish":
        return finalizer.func.__self__
    if getattr(finalizer, "__qualname__", "").startswith("FixtureRequest._schedule_finalizers."):  # pytest 7
        return finalizer.__closure__[finalizer.__code__.co_freevars.index("fixturedef")].cell_contents
    return None


def _renewal(item: Any) -> Callable[[], None]:
    """Returns what puts the item back as it was collected."""
    collected = dict(vars(item))
    cls, bound_to = getattr(item, "cls", None), getattr(collected.get("_obj"), "__self__", None)
    if cls and isinstance(bound_to, cls):  # pytest then makes a new instance
        collected = {name: value for name, value in collected.items() if name not in ("_obj", "_instance")}
    stashed = dict(item.stash._storage)
    doctest = collected.get("dtest")
    names = dict(doctest.globs) if doctest else {}

    def renew() -> None:
        for name in set(vars(item)) - set(collected):
            delattr(item, name)
        for name, value in collected.items():
            vars(item)[name] = value.copy() if type(value) in (list, dict, set) else value
        item.stash._storage.clear()  # where plugins keep what they know of a run
        item.stash._storage.update(stashed)
        if hasattr(item, "_initrequest"):
            item._initrequest()
        if doctest:
            doctest.globs = dict(names)

    return renew


def error_of(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = crash.message.splitlines() if crash else report.longreprtext.strip().splitlines()[-1:]
    text = " ".join(" ".join(lines[:3]).split())
    if not crash:
        text = text.replace("E ", "", 1)
    return text[:_LONGEST_ERROR]


def run(arguments: list[str], files: list[str], work: Callable[[Suite], object]) -> None:
    """Collects, and calls `work` in place of running the tests. `files` replace what the arguments select."""
    os.environ["LEAKBENCH_REPEATS"] = "1"  # leakbench's own pytest plugin then stays out of it
    hypothesis_tests.move_storage()
    sys.path.append(os.getcwd())  # last, so that a checkout does not hide the build of it
    import pytest
    from _pytest.runner import runtestprotocol

    suite = Suite()

    class Repeater:
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, None, None]:
            plugins.switch_off_coverage_plugin(early_config)
            yield

        @pytest.hookimpl(hookwrapper=True, trylast=True)
        def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
            """The innermost wrapper is the first to see the parsed options."""
            parsed = yield
            if not parsed.excinfo:
                plugins.before_configuration(parsed.get_result())

        def pytest_configure(self, config: Any) -> None:
            config.addinivalue_line("markers", "no_leak: the test must not leak")
            if files:
                config.args, config.option.pyargs = files, False

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                suite.uncollected.append((report.nodeid, error_of(report)))
            elif report.skipped:
                suite.skipped_files.append((report.nodeid, report.longrepr[-1].replace("Skipped: ", "", 1)))

        def pytest_deselected(self, items: list[Any]) -> None:
            if files:
                suite.deselected.update(
                    (place_of(item), item) for item in items if isinstance(item, pytest.Item)
                )

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(self, session: Any) -> bool:
            plugins.after_collection(session.config)
            suite.session, suite.items = session, {place_of(item): item for item in session.items}
            suite.plugins = plugins.installed()
            work(suite)
            os._exit(0)  # or the plugins would write their reports for a session that ran nothing

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_sessionfinish(self, session: Any) -> Generator[None, None, None]:
            plugins.before_early_end(session.config)
            yield

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
            suite.reports.extend(reports)
            return True

        @pytest.hookimpl(tryfirst=True)
        def pytest_fixture_setup(self, fixturedef: Any) -> None:
            suite.note_fixture(fixturedef)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.failed:  # only a subtest's comes this way
                suite.reports.append(report)

    sys.argv = ["pytest", *arguments]
    sys.exit(pytest.main(arguments, plugins=[Repeater()]))
