"""Growth that a late start, an earlier peak or a move could hide, and level memory that looks like it."""

import random

import pytest

from leakbench.model.series import Ending
from leakbench.units import GIB, KIB, MIB
from leakbench.verdict.judge import judge
from verdict.invariants import assert_invariants
from verdict.simulation import container
from verdict.timelines import job, rising, workload

CLEAN = ("flat", "bounded", "reclaimable")


def judged(timeline):
    judgement = judge(timeline)
    assert_invariants(judgement, timeline.series)
    return judgement


@pytest.mark.parametrize("start", [0.7, 0.8, 0.9, 0.95])
def test_noisy_growth_that_began_late_is_not_clean(start):
    noise = random.Random(0).random

    def processes(done):
        return {"main": {"heap": max(0, done - start) * 4 * GIB + noise() * 30 * MIB}}

    assert judged(job(processes, ending=Ending.EXITED)).verdict not in CLEAN


def test_a_leak_is_found_under_an_earlier_spike():
    def heap(step):
        return 2 * KIB * step + (300 * MIB if 3500 < step < 4500 else 0)

    assert judged(workload(steps=10_000, heap=heap)).verdict == "leak"


@pytest.mark.parametrize("freed_at", [0.3, 0.45, 0.55, 0.7, 0.85])
def test_a_leak_after_a_load_was_freed_is_not_clean(freed_at):
    timeline = job(lambda done: {"main": {"heap": done * 200 * MIB + (GIB if done < freed_at else 0)}})
    assert judged(timeline).verdict not in CLEAN


def test_a_buffer_that_was_flushed_once_and_refills_is_no_leak():
    assert judged(workload(steps=60_000, heap=lambda step: step % 33_000 * 4 * KIB)).verdict != "leak"


def test_a_child_that_starts_late_and_grows_to_the_end_is_not_clean():
    def processes(done):
        return {"main": {}} | ({"child": {"heap": (done - 0.94) * 8 * GIB}} if done > 0.94 else {})

    assert judged(job(processes)).verdict not in CLEAN


def test_late_growth_that_is_spread_over_workers_is_not_clean():
    def processes(done):
        return {"main": {}} | {f"worker {n}": {"heap": 3.5 * MIB if done > 0.98 else 0} for n in range(40)}

    assert judged(job(processes)).verdict not in CLEAN


def test_a_leak_beside_memory_that_moves_has_only_its_own_rate():
    moved, leaked = 8 * KIB, 4 * KIB
    timeline = workload(
        steps=10_000, python=lambda step: 200 * MIB - moved * step, heap=rising(moved + leaked)
    )
    judgement = judged(timeline)
    assert (judgement.verdict, judgement.growth.value) == ("leak", pytest.approx(leaked, rel=0.05))


def test_a_list_that_another_one_feeds_is_not_blamed_for_the_leak_beside_it():
    lists = [
        container(lambda step: 10**6 - step, 8 * KIB, path="todo", entry="bytes"),
        container(rising(1), 8 * KIB, path="done", entry="bytes"),
        container(rising(1), KIB, path="log", entry="str"),
    ]
    judgement = judged(workload(steps=10_000, containers=lists))
    assert [holder.path for holder in judgement.holders if holder.accused] == ["log"]


def test_a_shared_block_that_will_not_fit_is_a_leak():
    timeline = workload(steps=10_000, mapped_shared=lambda _: 100 * GIB, rss_shared=rising(8 * KIB))
    assert judged(timeline).verdict == "leak"


def test_a_gap_between_samples_does_not_hide_that_growth_came_to_rest():
    timeline = job(lambda done: {"main": {"heap": min(done, 0.6) * GIB}}, missing=range(30, 52))
    assert judged(timeline).verdict == "bounded"
