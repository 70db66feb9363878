"""Generated jobs, judged as `watch` judges them."""

import random

import pytest
from leakbench.watch.recorder import MOST_SAMPLES, thin

from leakbench.measure.series import Ending, Process, Sample, Series
from leakbench.units import MIB
from leakbench.verdict.passive import judge_watched


def reading(heap=0, files=0, loaded=500, **more):
    return dict(
        heap=int(50 * MIB + heap), rss_file=int(files), file_mappings=loaded, threads=2, descriptors=9, **more
    )


def job(processes, ending=Ending.EXITED):
    """`processes` maps the share of the run that has passed to its readings."""
    samples = [Sample(step=n, time_s=36 * n, stepping_s=0, seen=processes(n / 100)) for n in range(1, 101)]
    return judge_watched(Series(samples=samples, ending=ending))


def test_start_up_and_shutdown_are_not_growth():
    def processes(done):
        heap = min(done, 0.2) * 5000 * MIB + max(0, done - 0.92) * 9000 * MIB
        return {"main": reading(heap, min(done, 0.1) * 2000 * MIB, int(min(done, 0.1) * 5000))}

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
    assert job(lambda done: {"main": reading(200 * MIB * (done > 0.65))}).verdict == "bounded"


def test_thinning_keeps_the_newest_sample_and_forgets_processes_with_none():
    series = Series(
        samples=[
            Sample(step=n, time_s=n, stepping_s=n, seen={str(n): reading()}) for n in range(MOST_SAMPLES)
        ],
        processes=[Process(str(n), None, "python") for n in range(MOST_SAMPLES)],
    )
    thin(series)
    assert (len(series.samples), len(series.processes), series.steps) == (128, 128, MOST_SAMPLES - 1)


@pytest.mark.parametrize(
    "growth",
    [lambda done: int(done * 4.2) * 40, lambda done: min(done, 0.7) * 400],
    ids=["each epoch", "until the end"],
)
def test_a_rise_that_took_longer_than_it_has_been_over_is_not_a_plateau(growth):
    assert job(lambda done: {"main": reading(growth(done) * MIB)}).verdict in ("leak", "inconclusive")
