"""The summary claims no more than the judgement shows."""

import pytest

from leakbench.model.series import Ending
from leakbench.results import Judged, Result
from leakbench.text.summary import summarise
from leakbench.verdict.judge import judge_steps
from verdict.simulation import simulate


@pytest.mark.parametrize(("rate", "state"), [(0, "undecided"), (5000, "still growing")])
def test_a_run_that_timed_out_is_said_to_be_growing_only_if_it_was(rate, state):
    series, _ = simulate(steps=200, heap=lambda step: rate * step)
    series.ending = Ending.TIMEOUT
    result = Result(case="job", variant="step", steps=series.steps, outcome=Judged(judge_steps(series)))
    assert dict(summarise(result).rows)["run"].startswith(f"{state} after 200 steps")
