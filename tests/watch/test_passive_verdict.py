"""Generated jobs, judged as `watch` judges them."""

import random

import pytest

from leakbench.model.series import Ending, Process, Sample, Series
from leakbench.units import MIB
from leakbench.verdict.judge import judge_job
from leakbench.verdict.views import resident_once
from leakbench.watch.thinning import STRETCHES, thin
from verdict.invariants import assert_invariants


def reading(heap=0, files=0, loaded=500, **more):
    size = int(50 * MIB + heap)
    usual = {"python": 0, "rss_anonymous": size, "threads": 2, "descriptors": 9}
    return usual | dict(heap=size, rss_file=int(files), file_mappings=loaded, libraries=loaded, **more)


def job(processes, ending=Ending.EXITED, pooled=True):
    """`processes` maps the share of the run that has passed to its readings."""
    samples = [Sample(step=n, time_s=36 * n, stepping_s=0, seen=processes(n / 100)) for n in range(1, 101)]
    names = dict.fromkeys(name for sample in samples for name in sample.seen if name != "main")
    known = [
        Process("main", None, "python"),
        *(Process(name, "main", "python", pooled=pooled) for name in names),
    ]
    series = Series(samples=samples, processes=known, ending=ending)
    judgement = judge_job(series)
    assert_invariants(judgement, series)
    return judgement


def test_start_up_and_a_brief_peak_in_the_shutdown_are_not_growth():
    def processes(done):
        heap = min(done, 0.2) * 5000 * MIB + (900 * MIB if 0.93 < done < 0.97 else 0)
        return {"main": reading(heap, min(done, 0.03) * 6000 * MIB, int(min(done, 0.03) * 15000))}

    assert job(processes).verdict == "flat"


@pytest.mark.parametrize("epochs", [2, 2.5, 3, 7, 40])
@pytest.mark.parametrize("ending", [Ending.EXITED, Ending.TIMEOUT])
def test_workers_that_restart_each_epoch_are_not_growth(epochs, ending):
    def processes(done):
        epoch, share = divmod((done - 0.005) * epochs, 1)
        return {"main": reading(), f"worker {epoch}": reading(share * 500 * MIB)}

    assert job(processes, ending).verdict == "flat"


def test_a_leak_shows_through_batches_in_flight():
    for seed in range(20):
        noise = random.Random(seed).random
        judgement = job(lambda done, noise=noise: {"main": reading((3600 * done + 300 * noise()) * MIB)})
        assert judgement.verdict == "leak", seed
        assert judgement.growth.value == pytest.approx(MIB, rel=0.15)


@pytest.mark.parametrize("objects", [24, 40, 60])
def test_large_objects_are_blamed_only_for_a_heap_that_rises_with_them(objects):
    def cause(heap):
        return job(lambda done: {"main": reading(heap(done), python_large_blocks=int(done * objects))}).cause

    assert cause(lambda done: int(done * objects) * 10 * MIB) == "python-objects"
    assert cause(lambda done: done * objects * 10 * MIB) == "heap"


def test_kept_objects_are_blamed_through_batches_in_flight():
    for seed in range(20):
        noise = random.Random(seed).random

        def processes(done, noise=noise):
            kept = int(done * 40)
            return {"main": reading((90 * kept + 300 * noise()) * MIB, python_large_blocks=kept)}

        assert job(processes).cause == "python-objects", seed


def test_file_pages_are_explained():
    judgement = job(lambda done: {"main": reading(files=done * 900 * MIB)})
    assert (judgement.verdict, judgement.cause) == ("reclaimable", "file-pages")


def test_one_allocation_half_way_is_a_plateau():
    assert job(lambda done: {"main": reading(200 * MIB if done > 0.65 else 0)}).verdict == "bounded"


def test_a_rise_with_each_epoch_is_not_a_plateau():
    judgement = job(lambda done: {"main": reading(int(done * 4.2) * 40 * MIB)})
    assert judgement.verdict in ("leak", "inconclusive")


@pytest.mark.parametrize("stops", [0.45, 0.6, 0.7])
def test_growth_that_stops_while_the_work_goes_on_is_a_plateau_with_its_times(stops):
    judgement = job(lambda done: {"main": reading(min(done, stops) * 400 * MIB, cpu_us=int(done * 3600e6))})
    span = judgement.findings[0].span
    assert (judgement.verdict, span.until) == ("bounded", "level")
    assert span.stopped_s == pytest.approx(stops * 3600, rel=0.06)


@pytest.mark.parametrize("stops", [0.35, 0.5, 0.8])
def test_growth_that_stops_with_the_work_is_a_leak(stops):
    def processes(done):
        worked = min(done, stops)
        return {"main": reading(worked * 3600 * MIB, cpu_us=int(worked * 3600e6))}

    judgement = job(processes, Ending.TIMEOUT)
    span = judgement.findings[0].span
    assert (judgement.verdict, span.until) == ("leak", "idle")
    assert span.stopped_s == pytest.approx(stops * 3600, rel=0.06)
    assert judgement.growth.value == pytest.approx(MIB, rel=0.05)


def test_a_stage_that_leaked_and_ended_is_named():
    def processes(done):
        stage = {"train": reading(done * 3600 * MIB)} if done < 0.6 else {"evaluate": reading()}
        return {"main": reading(), **stage}

    (finding,) = job(processes, pooled=False).findings
    assert (finding.verdict, str(finding.processes), finding.span.until) == ("leak", "train", "ended")


def test_the_rates_of_stages_in_turn_are_not_added_up():
    def processes(done):
        stage, share = divmod((done - 0.005) * 3, 1)
        return {"main": reading(), f"seed {stage}": reading(share * 1200 * MIB)}

    judgement = job(processes, pooled=False)
    assert len(judgement.leaks) == 3
    assert judgement.growth.value == pytest.approx(MIB, rel=0.05)


@pytest.mark.parametrize("loads", [0.3, 0.6, 0.8, 0.92])
@pytest.mark.parametrize("ending", [Ending.EXITED, Ending.TIMEOUT])
def test_the_rate_of_a_leak_does_not_depend_on_how_long_the_load_before_it_took(loads, ending):
    def processes(done):
        return {"main": reading(min(done / loads, 1) * 60_000 * MIB + max(0, done - loads) * 3600 * MIB)}

    judgement = job(processes, ending)
    assert (judgement.verdict, judgement.growth.value) == ("leak", pytest.approx(MIB, rel=0.05))


def test_the_last_epoch_does_not_set_the_rate_of_a_leak_that_comes_with_each_epoch():
    def processes(done):
        return {"main": reading(int(done * 9.9) * 360 * MIB + done * 36 * MIB)}

    assert job(processes, Ending.TIMEOUT).growth.value == pytest.approx(MIB, rel=0.15)


def test_a_leak_that_begins_late_is_found():
    judgement = job(lambda done: {"main": reading(max(0, done - 0.62) * 3600 * MIB)}, Ending.TIMEOUT)
    assert judgement.verdict == "leak"
    assert judgement.findings[0].span.began_s == pytest.approx(0.62 * 3600, rel=0.06)


@pytest.mark.parametrize("epochs", [5.3, 7.1, 9.6, 13.2])
def test_a_sawtooth_is_a_leak_only_if_its_lows_rise(epochs):
    def verdict(leak):
        return job(lambda done: {"main": reading((done * epochs % 1 * 60 + done * leak) * MIB)}).verdict

    assert verdict(60) == "leak"
    assert verdict(0) in ("flat", "bounded")


def test_noise_is_never_a_leak():
    for seed in range(60):
        noise = random.Random(seed).random
        assert job(lambda done, noise=noise: {"main": reading(noise() * 80 * MIB)}).verdict != "leak", seed


def test_noise_that_would_hide_any_leak_is_not_called_flat():
    noise = random.Random(0).random
    samples = [
        Sample(
            step=n,
            time_s=n / 5,
            stepping_s=0,
            seen={"main": reading(size)},
        )
        for n, size in enumerate((noise() ** 0.2 * 900 * MIB for _ in range(40)), 1)
    ]
    judgement = judge_job(Series(samples=samples, ending=Ending.TIMEOUT))
    assert judgement.verdict == "inconclusive"
    assert judgement.doubt_codes == ("too-noisy",)


@pytest.mark.parametrize(("kept", "verdict"), [(0, "reclaimable"), (0.9, "leak")])
def test_the_jobs_own_collections_show_what_survives(kept, verdict):
    def processes(done):
        collected = done > 0.45
        heap = (done - collected * 0.45 * (1 - kept)) * 400 * MIB
        return {"main": reading(heap, full_collections=int(collected))}

    assert job(processes, Ending.TIMEOUT).verdict == verdict


def test_cycles_that_no_collection_has_looked_at_are_not_accused():
    def processes(done):
        counts = {
            "young_collections": int(done * 90),
            "young_garbage": int(done * 4e5),
            "full_collections": 0,
        }
        return {
            "main": reading(
                done * 90 * MIB, python=int(done * 9 * MIB), python_blocks=int(done * 1e5), **counts
            )
        }

    assert job(processes, Ending.TIMEOUT).verdict == "inconclusive"


@pytest.mark.parametrize(("collector_off", "verdict"), [(0, "inconclusive"), (1, "leak")])
def test_objects_that_the_collector_has_skipped_are_not_accused_unless_it_is_off(collector_off, verdict):
    def processes(done):
        counts = {"python_blocks": int(done * 4e5), "unexamined_objects": int(done * 2e5)}
        return {"main": reading(done * 90 * MIB, collector_off=collector_off, **counts)}

    assert job(processes, Ending.TIMEOUT).verdict == verdict


def test_lazy_imports_are_start_up():
    def processes(done):
        imports = sum(done > at for at in (0.3, 0.5, 0.65, 0.8))
        return {"main": reading(imports * 40 * MIB, modules=900 + 200 * imports)}

    assert job(processes, Ending.TIMEOUT).verdict == "flat"


def thinned(processes, seconds, interval_s):
    series, jitter = Series(ending=Ending.TIMEOUT), random.Random(0).random
    for step in range(1, int(seconds / interval_s)):
        time_s = (step + jitter() / 2) * interval_s
        series.samples.append(Sample(step=step, time_s=time_s, stepping_s=time_s, seen=processes(time_s)))
        known = {process.name for process in series.processes}
        series.processes += [Process(name, None, "python") for name in series.samples[-1].seen.keys() - known]
        if step % 20 == 0:
            thin(series)
    return series


@pytest.mark.parametrize(("leak", "verdicts"), [(30, ["leak"]), (0, ["flat", "bounded"])])
def test_a_long_run_stays_small_and_keeps_its_lows(leak, verdicts):
    series = thinned(lambda at: {"main": reading((at / 47 % 1 * 200 + at / 86400 * leak) * MIB)}, 86400, 7)
    assert len(series.samples) <= 3 * STRETCHES
    assert judge_job(series).verdict in verdicts


def test_thinning_keeps_the_few_samples_that_know_what_is_unwritten():
    def processes(at):
        unwritten = {"heap_unwritten": 0} if int(at) % 100 == 50 else {}
        return {"main": reading(at * MIB, pss=MIB, **unwritten)}

    samples = thinned(processes, 2000, 1).samples
    assert sum("heap_unwritten" in sample.seen["main"] for sample in samples) == 20


def test_a_short_stage_that_leaked_outlasts_the_thinning():
    def processes(at):
        return {"main": reading(), **({"prepare": reading(at * MIB)} if at < 200 else {})}

    assert str(judge_job(thinned(processes, 20_000, 3)).leaks[0].processes) == "prepare"


def test_processes_that_no_sample_shows_are_forgotten():
    series = thinned(lambda at: {f"helper {at}": reading()}, 1001, 1)
    assert len(series.processes) == len(series.samples) <= 2 * STRETCHES + 2


@pytest.mark.parametrize(("ending", "verdict"), [(Ending.EXITED, "leak"), (Ending.TIMEOUT, "inconclusive")])
def test_a_forked_stage_that_fills_most_of_the_run_is_not_excused_as_a_restart(ending, verdict):
    def processes(done):
        stage = {"train": reading(done * 3600 * MIB)} if done < 0.7 else {"evaluate": reading()}
        return {"main": reading(), **stage}

    assert job(processes, ending).verdict == verdict


def test_a_leak_that_imports_something_each_time_is_no_start_up():
    def processes(done):
        return {"main": reading(int(done * 20) * 20 * MIB, modules=3000 + int(done * 20) * 50)}

    assert job(processes, Ending.TIMEOUT).verdict == "leak"


def test_growth_that_lasts_to_the_last_sample_is_not_clean():
    judgement = job(lambda done: {"main": reading(max(0, done - 0.92) * 50_000 * MIB)})
    assert (judgement.verdict, judgement.doubt_codes) == ("inconclusive", ("grew-at-the-end",))


@pytest.mark.parametrize(("free", "verdict"), [(1, "reclaimable"), (0, "leak")])
def test_pages_that_climb_beside_a_level_heap_are_not_flat(free, verdict):
    def processes(done):
        pages = int(done * 400 * MIB)
        return {"main": reading(rss_anonymous=60 * MIB + pages, heap_free=free * pages, python_arenas=MIB)}

    assert job(processes, Ending.TIMEOUT).verdict == verdict


def test_a_brief_spike_leaves_the_floor_low():
    judgement = job(lambda done: {"main": reading(900 * MIB if round(done * 100) in (55, 56, 80) else 0)})
    assert judgement.verdict == "flat"
    assert judgement.floor < 10_000


def test_a_fall_beside_a_collection_that_freed_nothing_is_no_garbage():
    def processes(done):
        counts = {"full_collections": int(done * 7), "full_garbage": 0}
        return {"main": reading(done * 7 % 1 * 60 * MIB, **counts)}

    assert "garbage" not in [finding.cause for finding in job(processes).findings]


def test_forks_that_began_during_the_first_sample_are_not_counted_twice():
    while_forking = {"main": {"rss": 200}, "worker 1": {"rss": 200}}
    afterwards = {"main": {"rss": 200, "pss": 100}, "worker 1": {"rss": 200, "pss": 100}}
    assert resident_once([(0, while_forking), (1, afterwards)]) == [(1, 200)]
