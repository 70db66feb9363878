"""A note about what could not be measured is given only when it is true."""

import sys

import pytest

from leakbench.model.series import MAIN, Ending, Sample, Series
from leakbench.text.sentences import with_sentences
from leakbench.units import MIB
from leakbench.verdict.judge import judge_job
from support import measured


def notes_on(samples, **facts):
    """For a level process that has no agent, and whose pages were never walked."""
    seen = {MAIN: {"rss": 20 * MIB, "rss_anonymous": 10 * MIB, "rss_file": 10 * MIB}}
    steps = range(1, samples + 1)
    series = Series(
        samples=[Sample(step=step, time_s=step / 10, stepping_s=step / 10, seen=seen) for step in steps],
        ending=Ending.EXITED,
        **facts,
    )
    return " ".join(with_sentences(judge_job(series), series).notes)


def test_the_kernel_is_blamed_only_for_what_it_lacks():
    assert "smaps_rollup" not in notes_on(8)
    assert "smaps_rollup" in notes_on(8, kernel_lacks=["pss_anonymous"])


def test_a_missing_agent_is_noted_only_where_it_matters():
    assert "could not look inside" in notes_on(100)
    assert "could not look inside" not in notes_on(2)
    assert "could not look inside" not in notes_on(100, launcher="srun")


@pytest.mark.full
def test_an_isolated_python_is_told_why_it_was_not_traced(tmp_path):
    job = "import os, time\nkept = []\nfor _ in range(800): kept.append(os.urandom(50_000)); time.sleep(0.01)"
    _, (result,) = measured(tmp_path, "watch", "--explain", "--", sys.executable, "-I", "-c", job)
    notes = " ".join(result["attribution"]["notes"])
    assert result["verdict"] == "leak"
    assert "without -I" in notes
    assert "long enough" not in notes
