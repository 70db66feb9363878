"""The table of changes covers the same time as the balance above it."""

import io

import pytest
from rich.console import Console

from leakbench.cli.watch_view import show
from leakbench.model.series import Ending
from leakbench.results import Watched
from leakbench.results.runs import Judged
from leakbench.units import MIB
from leakbench.verdict.judge import judge
from verdict.timelines import job


@pytest.mark.parametrize(("late_mib", "shown"), [(200, "+200.0 MiB"), (1, "0 B")])
def test_growth_in_the_shutdown_is_shown_if_the_verdict_is_about_it(late_mib, shown):
    timeline = job(
        lambda done: {"main": {"heap": late_mib * MIB if done > 0.95 else 0}}, ending=Ending.EXITED
    )
    run = Watched(series=timeline.series, outcome=Judged(judgement=judge(timeline)))
    console = Console(file=io.StringIO(), width=120)

    show(run, console)

    assert f"main (python)  {shown}" in console.file.getvalue()
