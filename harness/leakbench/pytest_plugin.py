"""`pytest --leakbench` and `@pytest.mark.no_leak`. Every pytest run loads this, so it is small."""

import os
from collections.abc import Iterable

import pytest

_CHECKER = "leakbench-checker"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("leakbench").addoption(
        "--leakbench", action="store_true", help="Repeat each selected test, and fail it if it leaks."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_leak: repeat this test with leakbench, and fail it if it leaks")


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    is_wanted = config.getoption("leakbench") or any(
        one.get_closest_marker("no_leak") for one in session.items
    )
    if is_wanted and "LEAKBENCH_REPEATS" not in os.environ and not config.pluginmanager.has_plugin(_CHECKER):
        from leakbench.sweep.checker import Checker

        config.pluginmanager.register(Checker(session), _CHECKER)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """Counts from the test reports, because under xdist the checks run in other processes."""
    if not terminalreporter.config.getoption("leakbench"):
        return
    from leakbench.masking import mask

    reports: Iterable[pytest.TestReport] = terminalreporter.stats.get("passed", ())
    said = [(one.nodeid, text) for one in reports for key, text in one.user_properties if key == "leakbench"]
    unjudged = [f"{test}: {text}" for test, text in said if text != "clean"]
    terminalreporter.write_sep(
        "-", f"leakbench: {len(said) - len(unjudged)} clean, {len(unjudged)} not judged"
    )
    for line in unjudged:
        terminalreporter.write_line(mask(line))
