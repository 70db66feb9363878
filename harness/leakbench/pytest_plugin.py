"""`pytest --leakbench` and `@pytest.mark.no_leak`. Every pytest run loads this, so it is small."""

import argparse
import math
import os
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from leakbench.sweep.plugin_tally import Tally

_CHECKER = "leakbench-checker"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("leakbench")
    group.addoption(
        "--leakbench", action="store_true", help="Repeat each selected test, and fail it if it leaks."
    )
    group.addoption(
        "--leakbench-budget",
        type=_seconds,
        metavar="SECONDS",
        help="How long leakbench may repeat one test in a long run. The default is 60.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_leak: repeat this test with leakbench, and fail it if it leaks")
    if _may_check(config) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Gate(config), "leakbench-gate")


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if not _may_check(config) or config.pluginmanager.has_plugin(_CHECKER):
        return
    wanted = session.items
    if not config.getoption("leakbench"):
        wanted = [item for item in session.items if item.get_closest_marker("no_leak")]
    if wanted:
        from leakbench.sweep.plugin import Checker

        config.pluginmanager.register(Checker(config, wanted), _CHECKER)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time. Give a number of seconds above zero.")
    return seconds


def _may_check(config: pytest.Config) -> bool:
    """Not within leakbench's own repeats, and not if pytest is to run no test."""
    listing_options = (
        "collectonly",
        "setuponly",
        "setupplan",
        "showfixtures",
        "show_fixtures_per_test",
        "cacheshow",
    )
    only_lists = any(config.getoption(name, False) for name in listing_options)
    return not only_lists and "LEAKBENCH_REPEATS" not in os.environ


class _Gate:
    """Sums up the run. It goes by the tests' reports, because under xdist other processes do the checks."""

    def __init__(self, config: pytest.Config) -> None:
        self._checks_all = config.getoption("leakbench")
        self._tally: Tally | None = _new_tally() if self._checks_all else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._tally and self._checks_all and not report.passed:
            self._tally.add_uncollected(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "leakbench"):
            self._tally = self._tally or _new_tally()
            self._tally.add(report.nodeid, report.leakbench)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self._tally and self._checks_all):
            return
        self._tally.selected = session.testscollected
        objection = self._tally.objection()
        if objection and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            session.shouldfail = objection  # pytest prints this, even with --no-summary

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._tally:
            terminalreporter.write_sep("-", self._tally.headline())
            for line in self._tally.details(verbose=terminalreporter.verbosity > 0):
                terminalreporter.write_line(line)


def _new_tally() -> "Tally":
    from leakbench.sweep.plugin_tally import Tally

    return Tally()
