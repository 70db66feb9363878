"""Each rule has an example whose answer is right with the rule, and wrong without it."""

import random
from typing import NamedTuple

import pytest

from leakbench.model.judgement import Traced
from leakbench.model.series import Ending
from leakbench.units import GIB, KIB, MIB
from leakbench.verdict.judge import judge
from leakbench.verdict.rules import RULES
from leakbench.verdict.trend import interpolate
from support import ROOT
from verdict.invariants import assert_invariants
from verdict.simulation import container
from verdict.timelines import job, rising, workload


class Example(NamedTuple):
    timeline: object
    right: dict  # some of the keys of `answer`
    traced: Traced = Traced()


def answer(judgement):
    return {
        "verdict": judgement.verdict,
        "causes": [finding.cause for finding in judgement.findings],
        "foreseen": any(finding.foreseen for finding in judgement.findings),
        "accused": [holder.path or holder.kind for holder in judgement.holders if holder.accused],
        "doubts": list(judgement.doubt_codes),
        "remarks": [remark.code for remark in judgement.remarks],
    }


EXAMPLES = {}


def example(rule):
    def register(function):
        EXAMPLES[rule] = function
        return function

    return register


def cache(limit, size, **more):
    return container(lambda step: min(step, limit), size, limit=limit, path="cache", **more)


@example("limit-fits")
@example("harmless-containers")
def a_cache_that_is_filling():
    return Example(workload(containers=[cache(10**6, KIB)]), {"verdict": "bounded"})


@example("size-when-full")
def a_cache_that_is_far_from_full():
    return Example(workload(containers=[cache(10**6, KIB)]), {"foreseen": True})


@example("no-more-than-the-process")
def entries_that_move_to_another_list():
    lists = [container(lambda step: 10**6 - step, KIB, path="todo"), container(rising(1), KIB)]
    return Example(workload(containers=lists), {"verdict": "flat"})


@example("growing-container")
def a_list_that_grows_under_noise():
    noise = random.Random(0)
    timeline = workload(containers=[container(rising(1), 50)], heap=lambda _: noise.randrange(80 * MIB))
    return Example(timeline, {"verdict": "leak", "accused": ["kept"]})


@example("early-jumps")
def a_buffer_that_doubles():
    timeline = workload(steps=30_000, heap=lambda step: KIB * 2 ** step.bit_length())
    return Example(timeline, {"verdict": "leak"})


@example("page-by-page")
def a_small_leak_in_an_allocator_without_a_counter():
    timeline = workload(steps=20_000, mapped_resident=lambda step: 10 * MIB + 100 * step // 4096 * 4096)
    return Example(timeline, {"verdict": "leak", "causes": ["uncounted"]})


@example("unused-address-space")
def address_space_that_is_reserved_and_left_alone():
    space = {"mapped": lambda step: GIB * (1 + step // 2000), "mapped_resident": lambda _: 10 * MIB}
    return Example(workload(steps=10_000, **space), {"verdict": "flat"})


@example("counted-once")
def mappings_that_are_written_to():
    timeline = workload(steps=10_000, mapped=rising(16 * KIB), mapped_resident=rising(16 * KIB))
    return Example(timeline, {"causes": ["mapping"]})


@example("small-and-unsteady")
def a_small_late_jump_in_a_large_job():
    timeline = job(lambda done: {"main": {"heap": 4 * GIB + (8 * MIB if done > 0.95 else 0)}})
    return Example(timeline, {"verdict": "flat"})


def peaks_of(height):
    """Every tenth sample falls on a peak. The rest are at one level."""

    def processes(done):
        return {"main": {"heap": 200 * MIB + (height(done) if round(100 * done) % 10 == 5 else 0)}}

    return job(processes)


@example("peaks-climb")
def peaks_that_climb_over_level_troughs():
    return Example(peaks_of(lambda done: done * GIB), {"verdict": "inconclusive", "doubts": ["peaks-climb"]})


@pytest.mark.parametrize("seed", range(20))
def test_peaks_of_random_height_are_clean(seed):
    heights = random.Random(seed)
    assert judge(peaks_of(lambda _: heights.uniform(0.2, 1) * GIB)).verdict == "flat"


@example("freed-by-collections")
def growth_that_a_full_collection_gave_back():
    def processes(done):
        collected = done > 0.45
        return {"main": {"heap": (done - 0.45 * collected) * 400 * MIB, "full_collections": collected}}

    return Example(job(processes), {"verdict": "reclaimable", "causes": ["garbage"]})


@example("whole-job")
def forty_small_leaks():
    timeline = job(lambda done: {"main": {}} | {f"worker {n}": {"heap": done * MIB} for n in range(40)})
    return Example(timeline, {"verdict": "leak"})


@example("moved-between-pools")
def rows_that_are_packed_into_blocks():
    timeline = workload(steps=10_000, python=lambda step: 200 * MIB - 8 * KIB * step, heap=rising(8 * KIB))
    # Python's allocator keeps the arenas that the rows were in.
    return Example(timeline, {"verdict": "reclaimable", "remarks": ["memory-moved"]})


@example("moved-between-processes")
def a_queue_that_is_handed_to_a_worker():
    timeline = job(lambda done: {"main": {"heap": (1 - done) * GIB}, "worker 1": {"heap": done * GIB}})
    return Example(timeline, {"verdict": "flat", "remarks": ["memory-moved"]})


@example("lost")
def memory_that_nothing_points_to():
    return Example(workload(heap=rising(KIB)), {"accused": ["lost"]}, Traced(lost=1000))


@example("kept-natively")
def memory_that_only_native_code_points_to():
    return Example(workload(heap=rising(KIB)), {"accused": ["native"]}, Traced(kept_natively=1000))


@example("inferred-holder")
def a_list_of_objects_with_native_buffers():
    models = container(rising(1), 300, really=9000, traits=("native",))
    return Example(workload(containers=[models]), {"accused": ["kept"]})


@example("awaits-collection")
def cycles_that_no_full_collection_has_seen():
    def processes(done):
        objects = {"python": done * 9 * MIB, "python_blocks": done * 1e5, "full_collections": 0}
        young = {"young_collections": done * 90, "young_garbage": done * 4e5}
        return {"main": {"heap": done * 90 * MIB} | objects | young}

    return Example(job(processes), {"verdict": "inconclusive", "doubts": ["awaits-collection"]})


@example("count-failed")
def a_leak_in_a_process_that_could_not_be_counted():
    timeline = workload(lambda series: series.uncounted.update(main="it timed out"), heap=rising(KIB))
    return Example(timeline, {"verdict": "leak", "doubts": ["count-failed"]})


@example("warming-up")
def a_little_growth_on_a_slow_machine():
    return Example(workload(step_s=0.08, heap=rising(44)), {"doubts": ["warming-up"]})


@example("levelling-off")
def a_cache_of_random_keys_whose_last_entries_come_evenly():
    entries = [(0, 0), (500, 320), (1000, 435), (1400, 470), (2000, 482)]
    memo = container(lambda step: interpolate(entries, step), 40 * KIB)
    return Example(workload(steps=2000, containers=[memo]), {"verdict": "inconclusive"})


@example("only-started")
def a_server_that_loaded_and_has_been_idle_since():
    def processes(done):
        worked = min(done, 0.2)
        return {"main": {"heap": worked * GIB, "cpu_us": worked * 3600e6}}

    return Example(job(processes), {"verdict": "inconclusive", "doubts": ["only-started"]})


@example("may-restart")
def a_worker_that_grew_and_was_replaced():
    def processes(done):
        return {"main": {}} | ({"worker 1": {"heap": done * GIB}} if done < 0.7 else {"worker 2": {}})

    return Example(job(processes, pooled=True), {"verdict": "inconclusive", "doubts": ["may-restart"]})


@example("plateau")
def a_native_cache_that_filled():
    return Example(workload(heap=lambda step: min(step, 500) * 100 * KIB), {"verdict": "bounded"})


@example("came-to-rest")
def a_job_that_stopped_growing():
    return Example(job(lambda done: {"main": {"heap": min(done, 0.6) * GIB}}), {"verdict": "bounded"})


@example("block-being-filled")
def an_array_of_zeros_that_is_half_written():
    block = {"heap": lambda _: GIB, "heap_mapped": lambda _: GIB, "mapped_resident": rising(8 * KIB)}
    timeline = workload(heap_unwritten=lambda step: GIB - 8 * KIB * step, **block)
    return Example(timeline, {"verdict": "bounded", "foreseen": True})


@example("shared-block-being-filled")
def a_shared_mapping_that_is_half_written():
    timeline = workload(steps=10_000, mapped_shared=lambda _: GIB, rss_shared=rising(8 * KIB))
    return Example(timeline, {"verdict": "bounded", "foreseen": True})


@example("copy-on-write")
def a_fork_that_writes_to_what_it_inherited():
    def processes(done):
        private = {"heap": GIB, "pss_anonymous": (1 + done) * GIB / 2}
        return {"main": private, "worker 1": private}

    return Example(job(processes), {"verdict": "bounded", "causes": ["copy-on-write"]})


@example("garbage")
def cycles_that_each_collection_frees():
    return Example(workload(garbage=lambda step: 20 * MIB * step // 10_000), {"causes": ["garbage"]})


@example("allocator-reserve")
def a_pool_that_keeps_what_was_freed():
    timeline = workload(cuda_allocated=lambda _: MIB, cuda_reserved=rising(20 * KIB))
    return Example(timeline, {"causes": ["allocator"]})


@example("file-pages")
def a_mapped_file_that_is_being_read():
    return Example(workload(rss_file=rising(4 * KIB)), {"causes": ["file-pages"]})


@example("no-plateau")
def a_steady_rise_under_heavy_noise():
    noise = random.Random(1)
    timeline = workload(steps=2048, heap=lambda step: 8 * KIB * step + noise.randrange(8 * MIB))
    return Example(timeline, {"verdict": "inconclusive"})


@example("level-to-the-end")
def growth_in_the_last_moments_of_a_job():
    timeline = job(lambda done: {"main": {"heap": max(0, done - 0.92) * GIB}}, ending=Ending.EXITED)
    return Example(timeline, {"verdict": "inconclusive", "doubts": ["grew-at-the-end"]})


@example("too-noisy")
def swings_that_would_hide_any_leak():
    noise = random.Random(0).random
    timeline = job(lambda _: {"main": {"heap": noise() ** 0.2 * 900 * MIB}}, seconds=20)
    return Example(timeline, {"verdict": "inconclusive", "doubts": ["too-noisy"]})


@example("brief-helper")
def a_helper_that_grew_unsteadily_and_ended():
    def processes(done):
        helper = {"helper": {"heap": (done * 10**4) ** 0.5 * 10 * MIB}} if done < 0.22 else {}
        return {"main": {}} | helper

    return Example(job(processes), {"verdict": "flat"})


@example("still-rising")
def growth_that_is_slowing_down():
    timeline = workload(step_s=0.5, heap=lambda step: step**0.5 * 30 * MIB)
    return Example(timeline, {"verdict": "inconclusive", "doubts": ["still-rising"]})


@example("hit-a-limit")
def a_level_run_that_was_cut_short():
    timeline = workload(lambda series: setattr(series, "ending", Ending.MAX_MEMORY))
    return Example(timeline, {"verdict": "inconclusive", "doubts": ["hit-a-limit"]})


@example("counter-lost")
def a_counter_that_became_unreadable():
    timeline = workload(lambda series: series.unreadable.update(heap="it raised an error"))
    return Example(timeline, {"verdict": "inconclusive", "doubts": ["counter-lost"]})


@example("outside-the-tree")
def a_launcher_that_only_waits():
    timeline = job(lambda _: {"main": {}}, launcher="srun")
    return Example(timeline, {"verdict": "inconclusive", "doubts": ["outside-the-tree"]})


@example("faster-before")
def a_slow_leak_after_a_long_load():
    timeline = job(lambda done: {"main": {"heap": min(done, 0.7) * 6 * GIB + done * 100 * MIB}})
    return Example(timeline, {"verdict": "leak", "remarks": ["faster-before"]})


@example("interrupted")
def a_level_run_that_was_interrupted():
    timeline = workload(lambda series: setattr(series, "ending", Ending.INTERRUPTED))
    return Example(timeline, {"verdict": "inconclusive", "doubts": ["interrupted"]})


@example("ended-on-proof")
def a_list_that_is_added_to_in_each_of_a_hundred_steps():
    kept = container(lambda step: step, MIB, added_at="job.py:3")
    return Example(workload(steps=100, containers=[kept]), {"verdict": "leak", "remarks": ["ended-on-proof"]})


@example("short-run")
def a_leak_in_a_hundred_steps():
    return Example(workload(steps=100, heap=rising(MIB)), {"verdict": "leak", "remarks": ["short-run"]})


@pytest.mark.parametrize("rule", RULES)
def test_an_answer_is_right_with_the_rule_and_wrong_without_it(rule):
    timeline, right, traced = EXAMPLES[rule]()

    def answer_under(rules):
        found = answer(judge(timeline, traced, rules))
        return {key: found[key] for key in right}

    assert answer_under(RULES) == right
    assert answer_under({name: other for name, other in RULES.items() if name != rule}) != right
    judgement = judge(timeline, traced)
    assert rule in judgement.rules
    assert_invariants(judgement, timeline.series)


def test_the_manual_lists_the_rules_in_their_order():
    manual = (ROOT / "docs" / "rules.md").read_text()
    listed = [line.split("`")[1] for line in manual.splitlines() if line.startswith("| `")]
    assert listed[: len(RULES)] == list(RULES)
