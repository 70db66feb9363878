"""Seeded properties: whole families of curves, each of which has one right verdict."""

import itertools
import math
import random

import pytest

from leakbench.model.series import Budgets
from leakbench.units import GIB, KIB, MIB
from verdict.generated import between
from verdict.simulation import simulate

SEEDS = range(25)


def line(rng):
    rate = between(rng, 32, 50 * MIB)
    return rate, lambda step: rate * step


def bursts(rng):
    gap, rate = rng.randrange(10, 100), between(rng, 32, MIB)
    return rate, lambda step: step // gap * gap * rate


def late_start(rng):
    start, rate = rng.randrange(100, 700), between(rng, 32, 10 * MIB)
    return rate, lambda step: max(0, step - start) * rate


def under_noise(rng):
    rate, noise = between(rng, 2 * KIB, MIB), between(rng, MIB, 8 * MIB)
    return rate, lambda step: rate * step + rng.random() * noise


def behind_a_cache(rng):
    rate, entries, entry = (
        between(rng, 32, 10 * KIB),
        rng.randrange(100, 1000),
        between(rng, 10 * KIB, 500 * KIB),
    )
    return rate, lambda step: rate * step + min(step, entries) * entry


def behind_a_saturating_cache(rng):
    rate, keys, size = between(rng, 256, 10 * KIB), rng.randrange(100, 600), between(rng, MIB, 100 * MIB)
    return rate, lambda step: rate * step + size * (1 - math.exp(-step / keys))


@pytest.mark.parametrize(
    "family", [line, bursts, late_start, under_noise, behind_a_cache, behind_a_saturating_cache]
)
def test_leaks_are_found_with_their_rate(family):
    for seed in SEEDS:
        rng = random.Random(seed)
        rate, curve = family(rng)
        _, judgement = simulate(between(rng, 1e-6, 2e-3), heap=curve)
        assert (judgement.verdict, judgement.cause) == ("leak", "heap"), seed
        assert judgement.growth.value == pytest.approx(rate, rel=0.1), seed


def filling(rng):
    entries, size = rng.randrange(100, 1000), between(rng, 4 * MIB, 0.9 * GIB)
    return lambda step: min(step, entries) / entries * size


def saturating(rng):
    keys, size = rng.randrange(100, 1000), between(rng, 4 * MIB, 0.9 * GIB)
    first_seen = [rng.expovariate(1 / keys) for _ in range(keys)]
    return lambda step: sum(first <= step for first in first_seen) / keys * size


def one_allocation(rng):
    when, size = rng.randrange(20, 700), between(rng, 4 * MIB, 4 * GIB)
    return lambda step: size if step >= when else 0


def sawtooth(rng):
    period, size = rng.randrange(40, 1500), between(rng, 8 * MIB, 400 * MIB)
    return lambda step: step % period / period * size


@pytest.mark.parametrize("family", [filling, saturating, one_allocation, sawtooth])
def test_growth_with_a_limit_is_bounded(family):
    for seed in SEEDS:
        rng = random.Random(seed)
        curve = family(rng)
        _, judgement = simulate(between(rng, 1e-6, 2e-3), heap=curve)
        assert (judgement.verdict, judgement.cause) == ("bounded", "cache"), seed


def uniform_noise(rng):
    size = between(rng, KIB, 64 * MIB)
    return lambda step: rng.random() * size


def spiky_noise(rng):
    size = between(rng, KIB, 8 * MIB)
    return lambda step: rng.lognormvariate(0, 1) * size


def start_up(rng):
    size = between(rng, MIB, 500 * MIB)
    return lambda step: min(step, 5) * size


def small_plateau(rng):
    size = between(rng, KIB, 800 * KIB)
    return lambda step: min(step, 500) / 500 * size


@pytest.mark.parametrize("family", [uniform_noise, spiky_noise, start_up, small_plateau])
def test_noise_and_start_up_are_flat(family):
    verdicts = []
    for seed in SEEDS:
        rng = random.Random(seed)
        curve = family(rng)
        verdicts.append(simulate(between(rng, 1e-4, 2e-3), heap=curve)[1].verdict)
    # About one run in sixty has spikes that happen to climb towards its end, and is rightly doubted.
    assert set(verdicts) <= {"flat", "inconclusive"}
    assert verdicts.count("inconclusive") <= (1 if family is spiky_noise else 0)


@pytest.mark.parametrize("step_s", [0.001, 0.1, 1])
def test_correlated_noise_is_never_a_leak(step_s):
    """A queue of random sizes wanders, and a rank test takes that for a trend."""
    for seed in SEEDS:
        rng = random.Random(seed)
        length = rng.randrange(2, 300 if step_s < 0.1 else 6)
        totals = list(itertools.accumulate(rng.random() * MIB for _ in range(70_000)))

        def queue(step, totals=totals, length=length):
            return totals[step + length] - totals[step]

        assert simulate(step_s, heap=queue)[1].verdict != "leak", seed


@pytest.mark.parametrize("counter", ["threads", "descriptors"])
@pytest.mark.parametrize("gap", [0.1, 1, 7, 60])
def test_a_handle_now_and_then_is_a_leak(counter, gap):
    series, judgement = simulate(**{counter: lambda step: step / gap})
    assert (judgement.verdict, judgement.cause) == ("leak", counter)
    assert judgement.findings[0].rate.value == pytest.approx(1 / gap, rel=0.1)
    assert series.samples[-1].seen["main"][counter] < 1400


def test_a_pool_of_handles_is_bounded():
    judgement = simulate(descriptors=lambda step: min(step, 256))[1]
    assert (judgement.verdict, judgement.findings[0].unit) == ("bounded", "descriptors")


@pytest.mark.parametrize("step_s", [1e-6, 0.001, 0.05, 1])
def test_a_run_keeps_to_its_budget_or_to_the_steps_asked_for(step_s):
    """A curve that never settles would keep it going for ever."""
    series, _ = simulate(step_s, heap=lambda step: math.sqrt(step) * 100 * KIB)
    assert series.samples[-1].time_s < 1.2 * Budgets().seconds
    assert simulate(step_s, steps=77)[0].steps == 77


@pytest.mark.parametrize("curve", [math.sqrt, lambda step: 1 - math.exp(-step / 60)])
def test_a_curve_that_is_still_bending_at_the_budget_is_inconclusive(curve):
    series, judgement = simulate(0.5, heap=lambda step: curve(step) / curve(120) * 300 * MIB)
    assert (judgement.verdict, series.ending) == ("inconclusive", "time-budget")


def test_too_few_steps_are_inconclusive():
    assert simulate(steps=4)[1].verdict == "inconclusive"


def test_a_leak_just_over_the_stated_floor_is_found():
    floor = simulate(0.5, steps=40)[1].floor
    assert simulate(0.5, steps=40, heap=lambda step: 1.1 * floor * step)[1].verdict == "leak"
    assert simulate(0.5, steps=40, heap=lambda step: 0.9 * floor * step)[1].verdict == "flat"


def test_a_large_block_is_counted_once_though_it_is_also_a_mapping():
    def grow(step):
        return step * 256 * KIB

    judgement = simulate(heap=grow, heap_mapped=grow, mapped=grow, mapped_resident=grow)[1]
    assert [finding.cause for finding in judgement.findings] == ["heap"]
    assert judgement.growth.value == 256 * KIB


def test_reserved_gpu_memory_alone_is_reclaimable():
    def grow(step):
        return step * 20 * KIB

    judgement = simulate(cuda_allocated=lambda step: MIB, cuda_reserved=grow, cuda_driver=grow)[1]
    assert (judgement.verdict, judgement.cause) == ("reclaimable", "allocator")
    assert "empty_cache" in judgement.findings[0].remedy
    judgement = simulate(cuda_allocated=grow, cuda_reserved=grow, cuda_driver=grow)[1]
    assert (judgement.cause, judgement.growth.value) == ("cuda", 20 * KIB)


@pytest.mark.parametrize("epoch", range(300, 800, 50))
def test_a_leak_once_an_epoch_is_never_called_bounded(epoch):
    assert simulate(0.02, heap=lambda step: step // epoch * 20 * MIB)[1].verdict in ("leak", "inconclusive")


@pytest.mark.parametrize(("gap", "cause"), [(1, "python-objects"), (40, "python-objects"), (250, "heap")])
def test_a_handful_of_objects_is_not_blamed_for_a_steady_heap(gap, cause):
    _, judgement = simulate(steps=2048, heap=lambda step: 5000 * step, python_large_blocks=lambda n: n // gap)
    assert judgement.cause == cause


@pytest.mark.parametrize(("objects", "cause"), [(0, "heap"), (3000, "python-objects")])
def test_one_late_jump_is_blamed_on_what_jumped_with_it(objects, cause):
    def late(size):
        return lambda step: size if step > 930 else 0

    judgement = simulate(steps=1000, heap=late(30 * MIB), python_large_blocks=late(objects))[1]
    assert (judgement.verdict, judgement.cause) == ("inconclusive", cause)
    assert judgement.findings[0].amount == 30 * MIB


def test_the_judge_looks_at_the_resource_whose_shrunken_budget_ended_the_run():
    """By the default budgets, the cache that has filled would look the larger of the two."""
    series, judgement = simulate(
        budgets=Budgets(descriptors=40),
        descriptors=lambda step: step,
        heap=lambda step: 200 * MIB if step > 30 else 0,
    )
    assert (series.ending, judgement.verdict, judgement.cause) == ("handle-budget", "leak", "descriptors")
    assert series.steps < 60
