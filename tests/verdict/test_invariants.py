"""Seeded properties of the books, over generated workloads and jobs."""

import random

import pytest

from leakbench.units import MIB
from leakbench.verdict.judge import judge_job, judge_steps
from verdict import generated
from verdict.generated import Worker
from verdict.invariants import assert_invariants
from verdict.simulation import simulate

SEEDS = range(60)
CLEAN = ("flat", "bounded", "reclaimable")
# How to make a series, how to judge it, and the length of its run in the unit of its rates.
WAYS = {
    "check": (generated.stepped_series, judge_steps, generated.STEPS),
    "watch": (generated.watched_series, judge_job, generated.SECONDS),
}


def judged(way, rng, workers):
    make_series, judge, length = WAYS[way]
    series = make_series(rng, workers)
    judgement = judge(series)
    assert_invariants(judgement, series)
    return judgement, sum(worker.leaked_bytes for worker in workers) / length


@pytest.mark.parametrize("way", WAYS)
def test_a_job_that_leaks_is_clean_only_under_its_floor_and_no_holder_is_overcharged(way):
    verdicts = []
    for seed in SEEDS:
        rng = random.Random(seed)
        workers = generated.workers_of_a_job(rng, leaks=True)
        judgement, rate = judged(way, rng, workers)
        verdicts.append(judgement.verdict)
        if judgement.verdict in CLEAN:
            assert rate <= judgement.floor, f"seed {seed}"
        if judgement.verdict == "leak":
            charged = sum(holder.bytes_per_step for holder in judgement.holders if holder.accused)
            assert charged <= 1.001 * judgement.growth.value, f"seed {seed}"
            # Where swings hide the true rate, the size that the census gave is all that is known.
            hidden = 4 * sum(worker.swing_bytes for worker in workers) / WAYS[way][2]
            assert judgement.growth.low <= 1.25 * rate + hidden, f"seed {seed}"
    assert verdicts.count("leak") >= len(verdicts) / 2, verdicts


@pytest.mark.parametrize("way", WAYS)
def test_a_job_without_a_leak_is_never_accused(way):
    verdicts = []
    for seed in SEEDS:
        rng = random.Random(seed)
        verdicts.append(judged(way, rng, generated.workers_of_a_job(rng, leaks=False))[0].verdict)
        assert verdicts[-1] != "leak", f"seed {seed}"
    assert verdicts.count("inconclusive") <= len(verdicts) / 10, verdicts


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("place", ["heap", "python", "remainder"])
def test_growth_that_lasts_to_the_last_sample_is_never_clean(way, place):
    for seed in range(20):
        rng = random.Random(seed)
        start, size = rng.uniform(0.5, 0.98), generated.between(rng, 100 * MIB, 5000 * MIB)
        late = Worker(
            "main", [(place, lambda done, start=start, size=size: size * max(0, done - start) * 50)]
        )
        assert judged(way, rng, [late])[0].verdict not in CLEAN, f"seed {seed}"


@pytest.mark.parametrize(("way", "each_bytes"), [("check", 150_000), ("watch", 600_000)])
def test_workers_that_each_stay_under_the_floor_are_a_leak_together(way, each_bytes):
    def verdict(count):
        curves = [("heap", lambda done: each_bytes * done)]
        workers = [Worker("main"), *(Worker(f"worker {number}", curves) for number in range(count))]
        return judged(way, random.Random(0), workers)[0].verdict

    assert (verdict(1), verdict(40)) == ("flat", "leak")


def test_small_objects_that_fill_pythons_newest_arena_are_counted_once():
    def objects(step):
        return 96 * step

    _, judgement = simulate(steps=4096, python=objects, mapped_resident=lambda step: 8 * MIB + objects(step))
    (balance,) = judgement.balance
    assert balance.live == balance.no_holder == objects(balance.until - balance.since)
    assert (balance.remainder, balance.reserve) == (0, 0)
