"""A run ends early only on proof, and an interrupted one says no more than it has shown."""

import pytest
from msgspec import structs

from leakbench.catalog import Step
from leakbench.model.series import Ending
from leakbench.text.sentences import with_sentences
from leakbench.text.so_far import so_far_text
from leakbench.units import KIB
from leakbench.verdict.judge import judge_steps
from verdict.invariants import assert_invariants
from verdict.simulation import container, simulate


def kept():
    return container(lambda step: step, KIB)


def filling_until(entries):
    return container(lambda step: min(step, entries), KIB, path="cache")


@pytest.mark.parametrize("step_s", [0.0001, 0.002, 0.05])
def test_a_holder_that_must_go_on_growing_ends_the_run_within_a_fifth_of_its_budget(step_s):
    series, judgement = simulate(step_s, containers=[kept()], endless=["kept"])
    assert (judgement.verdict, judgement.evidence, series.ending) == ("leak", "holder", Ending.DECIDED)
    assert judgement.growth.value == pytest.approx(KIB, rel=0.05)
    assert series.stepping_s < series.budgets.seconds / 5


def test_a_large_cache_gets_the_time_to_fill():
    _, judgement = simulate(containers=[filling_until(20_000)])
    assert judgement.verdict == "bounded"


def test_a_large_cache_beside_a_proved_leak_is_not_accused():
    _, judgement = simulate(containers=[kept(), filling_until(20_000)], endless=["kept"])
    assert [holder.path for holder in judgement.holders if holder.accused] == ["kept"]


def test_growth_that_the_holder_does_not_account_for_gets_the_whole_budget():
    series, _ = simulate(containers=[kept()], endless=["kept"], heap=lambda step: 4 * KIB * step)
    assert series.ending is Ending.TIME_BUDGET


def test_a_stated_length_is_kept():
    series, _ = simulate(steps=30_000, containers=[kept()], endless=["kept"])
    assert series.steps == 30_000


def interrupted(series, at_s):
    samples = [sample for sample in series.samples if sample.stepping_s <= at_s]
    containers = [
        structs.replace(record, counts=[count for count in record.counts if count.step <= samples[-1].step])
        for record in series.containers
    ]
    so_far = structs.replace(series, samples=samples, containers=containers, ending=Ending.INTERRUPTED)
    judgement = judge_steps(so_far)
    assert_invariants(judgement, so_far)
    return so_far, with_sentences(judgement, so_far)


@pytest.mark.parametrize("at_s", [2, 5, 12, 30])
def test_an_interrupted_leak_names_its_holder_and_is_provisional(at_s):
    series, judgement = interrupted(simulate(containers=[kept()])[0], at_s)
    assert (judgement.verdict, judgement.holders[0].path) == ("leak", "kept")
    assert [remark.code for remark in judgement.remarks] == ["provisional"]
    line = so_far_text(series, judgement, Step())
    assert "provisional: memory +" in line
    assert "leading holder kept, floor " in line


@pytest.mark.parametrize("at_s", [2, 5, 12, 30])
def test_an_interrupted_run_is_never_clean_but_has_a_floor(at_s):
    _, judgement = interrupted(simulate()[0], at_s)
    assert (judgement.verdict, judgement.doubt_codes) == ("inconclusive", ("interrupted",))
    assert judgement.floor > 0


def test_growth_without_a_holder_may_be_garbage_until_something_has_been_collected():
    series, _ = simulate(heap=lambda step: KIB * step)
    assert interrupted(series, 5)[1].verdict == "inconclusive"
    assert interrupted(series, 30)[1].verdict == "leak"


def test_the_first_moments_still_name_what_has_gained_the_most():
    _, judgement = interrupted(simulate(containers=[kept()])[0], 0.3)
    assert judgement.verdict == "inconclusive"
    assert "kept had gained the most" in judgement.notes[0]
