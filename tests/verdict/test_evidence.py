"""Seeded properties of verdicts that rest on containers, and on the use of the whole budget."""

import random

import pytest

from leakbench.model.judgement import Traced
from leakbench.model.series import Count
from leakbench.units import GIB, KIB, MIB
from leakbench.verdict.judge import judge_steps
from verdict.generated import between
from verdict.simulation import MACHINE_BYTES, container, simulate

SEEDS = range(12)


def filling(limit, size, **more):
    return container(lambda step: min(step, limit), size, limit=limit, path="cache", **more)


def test_a_limit_gives_bounded_with_its_ceiling_before_the_cache_has_filled():
    for rng in map(random.Random, SEEDS):
        size = between(rng, 200, MIB)
        limit = int(between(rng, 2 * GIB, 16 * GIB) / size)
        cache = filling(limit, size, really=size * rng.uniform(0.97, 1.03))
        series, judgement = simulate(between(rng, 1e-4, 0.3), containers=[cache])
        assert series.steps < limit
        assert (judgement.verdict, judgement.holders[0].limit) == ("bounded", limit)
        assert judgement.findings[0].amount == pytest.approx(limit * size)


def test_a_ceiling_beyond_the_machine_is_a_leak():
    judgement = simulate(containers=[filling(2 * MACHINE_BYTES // KIB, KIB)])[1]
    assert (judgement.verdict, judgement.holders[0].path) == ("leak", "cache")


def test_a_limit_that_is_passed_is_none():
    judgement = simulate(containers=[container(lambda step: step, KIB, limit=100)])[1]
    assert (judgement.verdict, judgement.holders[0].limit) == ("leak", None)


def test_a_limit_does_not_excuse_what_grows_beside_it():
    judgement = simulate(containers=[filling(10**6, 2000)], heap=lambda step: 500 * step)[1]
    assert (judgement.verdict, judgement.cause) == ("leak", "heap")
    assert judgement.growth.value == pytest.approx(500, rel=0.05)
    small = container(lambda step: step, 40)
    judgement = simulate(containers=[filling(10**6, 10_000), small])[1]
    assert (judgement.verdict, [holder.path for holder in judgement.holders if holder.accused]) == (
        "leak",
        ["kept"],
    )


@pytest.mark.parametrize(("limit", "verdict"), [(10**6, "bounded"), (10**7, "leak")])
def test_a_cache_of_objects_that_cannot_be_weighed_is_sized_by_the_growth_that_comes_with_them(
    limit, verdict
):
    judgement = simulate(containers=[filling(limit, 300, really=9000, traits=("native",))])[1]
    (holder,) = judgement.holders
    assert judgement.verdict == verdict
    assert holder.path == "cache"
    assert holder.inferred
    assert holder.ceiling_bytes == pytest.approx(limit * 9000, rel=0.02)


def test_a_cache_is_held_against_the_limit_of_its_process():
    series, judgement = simulate(containers=[filling(10**6, 4 * KIB)])
    assert judgement.verdict == "bounded"
    series.process_memory_bytes = 2 * GIB
    assert judge_steps(series).verdict == "leak"


def test_a_container_is_given_time_to_be_emptied():
    for rng in map(random.Random, SEEDS):
        epoch = rng.randrange(3000, 50_000)
        judgement = simulate(containers=[container(lambda step, epoch=epoch: step % epoch, 4000)])[1]
        assert judgement.verdict == "bounded", epoch
        assert not judgement.holders[0].accused, epoch


def test_a_leak_shows_beside_a_buffer_that_is_flushed_and_a_list_that_drains():
    buffer = container(lambda step: step % 300, 100_000, path="buffer")
    judgement = simulate(containers=[buffer], heap=lambda step: 200 * step)[1]
    assert (judgement.verdict, judgement.growth.value) == ("leak", pytest.approx(200, rel=0.05))
    draining = container(lambda step: 10**6 - step, 500, path="todo")
    judgement = simulate(containers=[draining, container(lambda step: step, 2000)])[1]
    assert (judgement.verdict, judgement.holders[0].path) == ("leak", "kept")
    assert judgement.holders[0].bytes_per_step == pytest.approx(1500, rel=0.02), "more than the process grew"


def test_entries_that_move_from_one_list_to_another_are_no_leak():
    draining = container(lambda step: 10**6 - step, 2000, path="todo")
    judgement = simulate(containers=[draining, container(lambda step: step, 2000)])[1]
    assert (judgement.verdict, [holder for holder in judgement.holders if holder.accused]) == ("flat", [])
    assert [(remark.code, remark.name) for remark in judgement.remarks] == [("entries-moved", "kept")]


@pytest.mark.parametrize("held", [True, False])
def test_a_rare_leak_is_given_time_to_recur(held):
    for rng in map(random.Random, SEEDS):
        gap = rng.randrange(1000, 11_000)

        def events(step, gap=gap):
            return step // gap

        how = (
            {"containers": [container(events, 5 * MIB)]} if held else {"heap": lambda n: 5 * MIB * events(n)}
        )
        judgement = simulate(**how)[1]
        assert judgement.verdict == "leak", gap
        assert judgement.growth.value == pytest.approx(5 * MIB / gap, rel=0.25), gap


def test_an_error_path_taken_by_chance_is_never_cleared():
    verdicts = []
    for rng in map(random.Random, SEEDS):
        taken = [rng.uniform(0, 60_000) for _ in range(rng.randrange(20, 200))]
        verdicts.append(
            simulate(descriptors=lambda step, taken=taken: sum(n < step for n in taken))[1].verdict
        )
    assert set(verdicts) <= {"leak", "inconclusive"}
    assert verdicts.count("leak") >= 0.75 * len(verdicts)


@pytest.mark.parametrize("steps", [40, 400, 40_000])
def test_nothing_under_the_stated_floor_is_a_leak(steps):
    for rng in map(random.Random, SEEDS):
        size = between(rng, 1, 20_000)
        judgement = simulate(steps=steps, containers=[container(lambda step: step, size)])[1]
        assert (judgement.verdict == "leak") == (size >= judgement.floor), size


def test_the_floor_holds_for_an_allocator_that_no_counter_reads():
    def run(rate):
        space = {"mapped": lambda _: 100 * MIB, "mapped_resident": lambda step: 10 * MIB + rate * step}
        return simulate(steps=10_000, **space)[1]

    floor = run(0).floor
    assert (run(10).verdict, run(1.1 * floor).cause) == ("flat", "uncounted")


def test_slow_sampling_does_not_shorten_a_run():
    assert simulate(sample_s=3)[0].steps == simulate(sample_s=0)[0].steps >= 60_000


def test_a_slow_machine_is_less_sure_of_a_library_that_is_still_settling():
    def verdict(step_s):
        return simulate(step_s, heap=lambda step: 44 * min(step, 1500))[1].verdict

    assert (verdict(0.005), verdict(0.08)) == ("flat", "inconclusive")


def test_the_entries_of_a_leaking_list_do_not_excuse_it():
    """A path such as `kept[...]` stands for ever more containers, none of which grows."""
    series, _ = simulate(heap=lambda step: 1000 * step)
    inner = container(None, 0, path="kept[...]")[0]
    inner.counts = [
        Count(sample.step, 1000 * sample.step, sample.step, 1000 * sample.step) for sample in series.samples
    ]
    series.containers.append(inner)
    assert judge_steps(series).verdict == "leak"


def test_entries_that_expire_by_the_clock_are_no_leak_on_a_machine_that_speeds_up():
    for rng in map(random.Random, SEEDS):
        timers = container(lambda step, rng=rng: min(step, 4000 + step / 60 + rng.uniform(0, 100)), 3000)
        judgement = simulate(containers=[timers])[1]
        assert judgement.verdict == "bounded"
        assert judgement.floor >= 3000 / 60 * 0.8


def test_a_rise_that_keeps_its_pace_under_heavy_noise_is_a_leak_unless_it_is_under_the_stated_floor():
    for rng in map(random.Random, range(40)):
        judgement = simulate(quick=True, heap=lambda step, rng=rng: 8 * KIB * step + rng.randrange(8 * MIB))[
            1
        ]
        assert judgement.verdict == "leak" or judgement.floor > 8 * KIB


@pytest.mark.parametrize(("held_bytes", "evidence"), [(4000, "holder"), (1000, "lost")])
def test_a_leak_that_is_partly_lost_rests_on_its_larger_part(held_bytes, evidence):
    growing_list = container(lambda step: step, held_bytes)
    series, _ = simulate(containers=[growing_list], heap=lambda step: 3000 * step)
    judgement = judge_steps(series, Traced(lost=3000))
    assert {holder.kind for holder in judgement.holders} == {"container", "lost"}
    assert judgement.evidence == evidence


def keys_seen(rng, keys):
    """How many distinct keys have come by each step, if each step draws one of `keys` at random."""
    seen, counts = set(), [0]
    for _ in range(40 * keys):
        seen.add(rng.randrange(keys))
        counts.append(len(seen))
    return lambda step: counts[min(step, len(counts) - 1)]


@pytest.mark.parametrize("length", [{"quick": True}, {"steps": 2000}, {"steps": 3000}], ids=str)
def test_a_cache_of_random_keys_that_is_nearly_full_is_no_leak(length):
    for seed in SEEDS:
        cache = container(keys_seen(random.Random(seed), 500), 40 * KIB)
        assert simulate(containers=[cache], **length)[1].verdict != "leak", f"seed {seed}"


def test_a_steady_leak_into_a_container_that_filled_ever_more_slowly_is_a_leak():
    for seed in SEEDS:
        filled = keys_seen(random.Random(seed), 500)
        cache = container(lambda step, filled=filled: filled(step) + step // 4, 40 * KIB)
        assert simulate(containers=[cache], quick=True)[1].verdict == "leak", f"seed {seed}"
