"""Each way into leakbench advises only the options that it has."""

import re

import pytest
from msgspec import structs

from leakbench import advice
from leakbench.catalog import function_target
from leakbench.model.terms import Settings
from leakbench.runner import run_target
from leakbench.text.summary import as_text
from support import leakbench


def options_in(text):
    return set(re.findall(r"--[a-z][\w-]+", text))


def advised(remedies):
    return options_in(" ".join(structs.astuple(remedies)))


@pytest.mark.parametrize(("command", "remedies"), [("check", advice.COMMAND_LINE), ("sweep", advice.SWEEP)])
def test_a_command_has_the_options_that_it_advises(command, remedies):
    assert advised(remedies) <= options_in(leakbench(command, "--help", env={"COLUMNS": 200}).stdout)


def test_the_plugin_has_the_options_that_it_advises(pytestconfig):
    for option in advised(advice.PYTEST_PLUGIN):
        pytestconfig.getoption(option)  # raises for one that pytest does not know


@pytest.mark.parametrize(
    ("body", "limits", "remedy"),
    [
        ("import no_such_package", {}, "add_package"),
        ("time.sleep(600)", {"timeout_s": 1}, "more_patience"),
        ("KEPT.append(b'x' * 10**8); time.sleep(600)", {"max_memory_bytes": 5 * 10**7}, "more_memory"),
        ("pass", {"steps": 2}, "if_undecided"),
    ],
)
def test_a_measurement_gives_its_callers_remedy(tmp_path, body, limits, remedy):
    (tmp_path / "work.py").write_text(f"import time\nKEPT = []\ndef step(): {body}\n")
    settings = Settings(advice=advice.PYTEST_PLUGIN, **limits)

    result = run_target(function_target(f"{tmp_path}/work.py:step"), settings)

    text = as_text(result, advice=advice.PYTEST_PLUGIN)
    assert getattr(advice.PYTEST_PLUGIN, remedy) in text
    assert options_in(text) <= {"--leakbench-budget"}, text
