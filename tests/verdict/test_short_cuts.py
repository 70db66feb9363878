"""Where a run saves time: a quick one that sees nothing, and censuses of a process that is level."""

import pytest

from leakbench.units import KIB, MIB
from leakbench.verdict.pacing import level_processes
from verdict.simulation import simulate


@pytest.mark.parametrize(("step_s", "steps"), [(0.0001, 2048), (0.001, 500), (0.005, 256), (0.1, 50)])
def test_a_quick_run_in_which_nothing_grows_ends_early(step_s, steps):
    series, judgement = simulate(step_s, quick=True)
    assert judgement.verdict == "flat"
    assert series.steps == pytest.approx(steps, rel=0.1)


@pytest.mark.parametrize("rate", [16, 100, 64 * KIB])
def test_any_growth_gives_a_quick_run_its_whole_length(rate):
    series, judgement = simulate(0.002, quick=True, heap=lambda step: rate * step)
    assert judgement.verdict == "leak"
    assert series.steps >= 2048


@pytest.mark.parametrize(
    ("growth", "is_level"),
    [
        ({}, True),
        ({"heap": lambda step: min(step, 100) * 64 * KIB}, True),  # over before the first collection
        ({"python": lambda step: 16 * step}, False),
        ({"heap": lambda step: 4 * MIB if step > 800 else 0}, False),
        ({"heap": lambda step: step % 300 * 64 * KIB}, False),
        ({"descriptors": lambda step: step // 50}, False),
    ],
)
def test_a_process_is_spared_a_census_only_while_nothing_in_it_moves(growth, is_level):
    series, _ = simulate(steps=2048, **growth)
    assert level_processes(series) == ({"main"} if is_level else set())
