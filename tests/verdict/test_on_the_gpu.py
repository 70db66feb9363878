"""Verdicts on generated series with the GPU's counters."""

import pytest
from msgspec import structs

from leakbench.units import GIB, KIB, MIB
from leakbench.verdict.judge import judge_steps
from verdict.simulation import CARD_BYTES, container, simulate


def tensors(limit=None, size=64 * KIB):
    return container(lambda step: min(step, limit or step), size + 400, entry_gpu_bytes=size, limit=limit)


def test_a_leak_inside_jaxs_preallocated_pool_is_seen():
    judgement = simulate(
        jax_allocated=lambda step: step * KIB, jax_reserved=lambda _: 12 * GIB, cuda_driver=lambda _: 13 * GIB
    )[1]
    assert (judgement.verdict, judgement.cause, judgement.growth.value) == ("leak", "cuda", KIB)
    assert "pinned" not in judgement.unavailable


@pytest.mark.parametrize(("library", "remedy"), [("cupy", "free_all_blocks"), ("jax", "platform")])
def test_a_pool_that_grows_while_nothing_live_does_is_no_leak(library, remedy):
    def grow(step):
        return step * 20 * KIB

    counters = {f"{library}_allocated": lambda _: MIB, f"{library}_reserved": grow, "cuda_driver": grow}
    judgement = simulate(**counters)[1]
    assert (judgement.verdict, judgement.cause) == ("reclaimable", "allocator")
    assert remedy in judgement.findings[0].remedy


def test_a_holder_says_how_much_of_it_is_on_the_gpu():
    judgement = simulate(containers=[tensors()])[1]
    assert (judgement.cause, judgement.holders[0].gpu_share) == ("cuda", pytest.approx(0.994, abs=0.001))


def test_a_cache_on_the_gpu_neither_hides_a_host_leak_nor_takes_the_blame():
    judgement = simulate(containers=[tensors(limit=200_000)], heap=lambda step: 500 * step)[1]
    assert (judgement.verdict, judgement.cause) == ("leak", "heap")
    assert judgement.growth.value == pytest.approx(500, rel=0.05)


def test_tensors_on_the_gpu_do_not_account_for_native_memory_on_the_host():
    judgement = simulate(containers=[tensors()], heap=lambda step: 5000 * step)[1]
    assert [finding.cause for finding in judgement.leaks] == ["cuda", "heap"]


@pytest.mark.parametrize(("share", "verdict"), [(0.5, "bounded"), (1.5, "leak")])
def test_a_ceiling_on_the_gpu_is_held_against_the_card(share, verdict):
    limit = int(share * CARD_BYTES / (64 * KIB))
    assert simulate(step_s=0.01, containers=[tensors(limit)])[1].verdict == verdict


def test_a_cache_is_bounded_where_only_the_driver_counts_it():
    series, _ = simulate(step_s=0.01, containers=[tensors(limit=50_000)])
    for sample in series.samples:
        sample.seen["main"]["cuda_driver"] = sample.seen["main"].pop("cuda_allocated")
    assert judge_steps(series).verdict == "bounded"


def test_a_tensor_that_grows_on_the_gpu_does_not_account_for_the_host():
    grown = container(lambda step: step * 64 * KIB, 0, in_bytes=True, on_gpu=True)
    series, _ = simulate(containers=[grown], cuda_allocated=lambda n: n * 64 * KIB, heap=lambda n: 5000 * n)
    grown[0].counts = [structs.replace(count, own_bytes=count.entries) for count in grown[0].counts]
    judgement = judge_steps(series)
    assert ([finding.cause for finding in judgement.leaks], judgement.holders[0].gpu_share) == (
        ["cuda", "heap"],
        1,
    )
