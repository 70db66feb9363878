"""Starts pytest, and turns one of its tests into steps. Each step is a whole run, with fresh fixtures."""

from __future__ import annotations

import contextlib
import os
import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

# Options that would hand the tests to other processes, stop early, wait for a person or touch their files.
_OVERRULED: dict[str, object] = {
    **dict.fromkeys(["numprocesses", "maxfail", "verbose"], 0),
    **dict.fromkeys(["distload", "looponfail", "usepdb", "trace", "stepwise", "setuponly"], False),
    **dict.fromkeys(["basetemp", "xmlpath", "log_file", "report_log"], None),
    "dist": "no",
    "tx": [],
    "tbstyle": "line",
}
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
        self.uncollected: list[tuple[str, str]] = []  # a node id, and why
        self.reports: list[Any] = []
        self._wider: dict[int, Any] = {}  # the fixtures that outlast a test
        # A census starts from modules, so this one lets it name a holder `fixture.NAME`.
        self._values = sys.modules["_pytest_fixture_values"] = ModuleType("fixture")

    def steps(self, file: str, name: str) -> Generator[None, None, None]:
        item = self.items.get((file, name))
        if item is None:
            raise NotPassed("was not collected again in a fresh process. That happens if its id is random")
        self._values.__file__ = os.path.join(os.path.dirname(file), "conftest.py")
        self.tear_down(until=item)
        renew, folders = _renewal(item), None
        while True:
            renew()
            # With its parent as the next item, all is torn down but the fixtures of a wider scope.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            self._check_reports()
            self._forget_records()
            folders = self._remove_new_folders(folders)
            yield

    def tear_down(self, until: Any = None) -> None:
        with contextlib.suppress(Exception):  # the tests that these fixtures served are over
            self.session._setupstate.teardown_exact(until)

    def note_fixture(self, definition: Any) -> None:
        if definition.scope != "function":
            self._wider[id(definition)] = definition

    def _check_reports(self) -> None:
        reports, self.reports = self.reports, []
        for report in reports:
            # A test that is expected to leak passes here, where nothing fails it for that.
            if report.failed and not str(report.longrepr).startswith("[XPASS(strict)]"):
                part = "" if report.when == "call" else f" in its {report.when}"
                raise NotPassed(f"failed{part}: {error_of(report)}")
        for report in reports:
            if hasattr(report, "wasxfail") and report.skipped:
                raise Skipped("is expected to fail")
            if report.skipped:
                raise Skipped("was skipped: " + report.longrepr[-1].replace("Skipped: ", "", 1))

    def _forget_records(self) -> None:
        """What pytest keeps of each run."""
        config = self.session.config
        del config.hook.pytest_warning_recorded._call_history[:]
        getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {}).clear()
        for definition in self._wider.values():
            _drop_repeats(definition._finalizers)
            if definition.cached_result and not _is_pytests(definition.cached_result[0]):
                setattr(self._values, definition.argname, definition.cached_result[0])
        for finalizers, _ in self.session._setupstate.stack.values():
            _drop_repeats(finalizers)

    def _remove_new_folders(self, kept: set[str] | None) -> set[str]:
        """Those of the first run stay, since a wider fixture may own them."""
        base = getattr(getattr(self.session.config, "_tmp_path_factory", None), "_basetemp", None)
        names = set(os.listdir(base)) if base else set()
        for name in names - kept if kept is not None else ():
            import shutil  # the driver of any workload imports this module

            shutil.rmtree(os.path.join(str(base), name), ignore_errors=True)
        return names if kept is None else kept


def _is_pytests(value: object) -> bool:
    return type(value).__module__.startswith("_pytest")


def _drop_repeats(finalizers: list[Any]) -> None:
    """Each use of a fixture leaves a call of its `finish` with those that it depends on."""
    newest = {}
    for index, one in enumerate(finalizers):
        finishes = getattr(getattr(one, "func", None), "__name__", "") == "finish"
        newest[id(one.func.__self__) if finishes else -index] = index
    finalizers[:] = [finalizers[index] for index in sorted(newest.values())]


def _renewal(item: Any) -> Callable[[], None]:
    """Returns what puts the item back as it was collected."""
    collected = dict(vars(item))
    cls, bound_to = getattr(item, "cls", None), getattr(collected.get("_obj"), "__self__", None)
    if cls and isinstance(bound_to, cls):  # pytest then makes a new instance
        collected = {name: value for name, value in collected.items() if name not in ("_obj", "_instance")}
    doctest = collected.get("dtest")
    names = dict(doctest.globs) if doctest else {}

    def renew() -> None:
        for name in set(vars(item)) - set(collected):
            delattr(item, name)
        for name, value in collected.items():
            vars(item)[name] = value.copy() if type(value) in (list, dict, set) else value
        if hasattr(item, "_initrequest"):
            item._initrequest()
        if doctest:
            doctest.globs = dict(names)

    return renew


def error_of(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = crash.message.splitlines() if crash else report.longreprtext.strip().splitlines()[-1:]
    text = " ".join(" ".join(lines[:3]).split()).replace("E ", "", not crash)
    return text[:_LONGEST_ERROR]


def run(arguments: list[str], files: list[str], work: Callable[[Suite], object]) -> None:
    """Collects, and calls `work` in place of running the tests. `files` replace what the arguments select."""
    os.environ["LEAKBENCH_REPEATS"] = "1"  # leakbench's own pytest plugin then stays out of it
    sys.path.append(os.getcwd())  # last, so that a checkout does not hide the build of it
    import pytest
    from _pytest.runner import runtestprotocol

    suite = Suite()

    class Repeater:
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_cmdline_main(self, config: Any) -> Generator[None, None, None]:
            options = vars(config.option)
            options.update((name, value) for name, value in _OVERRULED.items() if name in options)
            yield

        def pytest_configure(self, config: Any) -> None:
            config.addinivalue_line("markers", "no_leak: the test must not leak")
            if files:
                config.args, config.option.pyargs = files, False

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                suite.uncollected.append((report.nodeid, error_of(report)))

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(self, session: Any) -> bool:
            suite.session, suite.items = session, {place_of(item): item for item in session.items}
            work(suite)
            os._exit(0)  # or pytest would write its cache and reports for a session that ran nothing

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
            suite.reports += runtestprotocol(item, log=False, nextitem=nextitem)
            return True

        @pytest.hookimpl(tryfirst=True)
        def pytest_fixture_setup(self, fixturedef: Any) -> None:
            suite.note_fixture(fixturedef)

        def pytest_runtest_logreport(self, report: Any) -> None:
            suite.reports += [report] * report.failed  # only a subtest's comes this way

    sys.argv = ["pytest", *arguments]
    sys.exit(pytest.main(arguments, plugins=[Repeater()]))
