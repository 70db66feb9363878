"""Screening's rounds, on gains that were recorded from h5py's tests."""

import importlib

import pytest

from leakbench.measure.containment import INSIDE


@pytest.mark.parametrize(
    ("gains", "growth"),
    [
        ([96, 128, 4832, -4240, 5264, -3472], {"bytes": pytest.approx(32, rel=0.2)}),
        ([64, 64, 4672, -4544, 4672, -4544], {}),
    ],
    ids=["32 B are lost in each run", "nothing is lost"],
)
def test_a_table_that_grows_and_shrinks_neither_hides_a_leak_nor_makes_one(monkeypatch, gains, growth):
    monkeypatch.syspath_prepend(INSIDE)
    rounds, waiting = importlib.import_module("leakbench_agent.suites.rounds"), iter([0, *gains])

    def recorded(step, count, before, after):
        after[0] = next(waiting)
        return 0.004 * count

    monkeypatch.setattr(rounds, "_round", recorded)
    assert rounds.growth_of(bool, dict.fromkeys(rounds.COUNTERS, 12), 60, freeze=bool) == growth
