"""How a screener starts."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

from leakbench.errors import LeakbenchError, MachineError
from leakbench.model.terms import Settings
from leakbench.screening import Screener, ScreenTest
from leakbench.stacks import own_stack
from sandboxing import sandbox  # noqa: F401


@pytest.fixture(scope="module")
def stack():
    return own_stack(Path(sys.executable))


def test_each_request_names_the_cause_when_the_process_cannot_be_started(stack, tmp_path):
    """The pytest plugin goes on to the next test with the same screener."""
    with closing(Screener(stack, Settings(cwd=tmp_path / "removed"), arguments=[])) as screener:
        for _ in range(2):
            with pytest.raises(MachineError, match="removed"):
                screener.screen(ScreenTest("test_a.py", "test_a"), 1)


@pytest.mark.usefixtures("sandbox")
def test_a_crash_in_the_imports_of_a_script_is_not_blamed_on_pytest(stack):
    screener = Screener(stack, Settings(), imports=["import os; os._exit(4)"])

    with closing(screener), pytest.raises(LeakbenchError, match="the script's imports") as raised:
        screener.start()

    assert "pytest" not in str(raised.value)


@pytest.mark.usefixtures("sandbox")
def test_the_imports_of_a_script_run_in_the_sandbox(stack, tmp_path):
    imports = ["open('inside', 'w')", f"open('{tmp_path}/outside', 'w')"]

    with closing(Screener(stack, Settings(), imports=imports)) as screener:
        assert (screener.scratch / "work/inside").exists(), "the imports did not run"

    assert not (tmp_path / "outside").exists()
