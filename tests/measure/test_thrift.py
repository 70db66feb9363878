"""A large process in a short run is counted only when a count could find something new."""

from leakbench.measure.census.thrift import Thrift
from leakbench.model.series import Container, Count, Sample, Series
from leakbench.units import KIB, MIB

STEPS, FIRST_LIVE = 2048, 704


def counted_at(heap, blocks=600_000, step_s=0.001, entries=None, limit=None):
    """The steps at which a process with this heap gets a full count."""
    series, steps = Series(), []
    thrift = Thrift(series)
    kept = Container(process="main", path="kept", type="list", limit=limit, counts=[])
    for step in (*range(1, 9), *range(64, STEPS + 1, 64)):
        view = {"main": {"heap": 100 * MIB + heap(step), "python_blocks": blocks}}
        live = view if step >= FIRST_LIVE else None
        series.samples.append(Sample(step=step, time_s=0, stepping_s=step * step_s, seen=view, live=live))
        if entries and len(steps) >= 2:
            series.containers = [kept]
            kept.counts.append(Count(step, entries(step), 1, 0))
        if step >= 8 and (due := thrift.due(step == STEPS, set)):
            thrift.note_full_counts(due)
            steps.append(step)
    return steps


def test_one_that_stands_still_is_not_counted():
    assert counted_at(lambda step: 0) == []


def test_a_small_one_is_left_to_the_usual_schedule():
    assert counted_at(lambda step: KIB * step, blocks=30_000) == []


def test_a_steady_leak_that_no_container_holds_is_counted_twice():
    assert counted_at(lambda step: 8 * KIB * step) == [8, FIRST_LIVE]


def test_a_container_that_grows_at_one_pace_is_weighed_once():
    assert counted_at(lambda step: 8 * KIB * step, entries=lambda step: step) == [8, FIRST_LIVE]


def test_it_is_weighed_again_at_the_end_if_its_entries_may_have_changed():
    steps = counted_at(lambda step: 8 * KIB * step + KIB * max(0, step - 1000), entries=lambda step: step)
    assert steps == [8, FIRST_LIVE, STEPS]


def test_so_it_is_if_it_has_a_limit():
    steps = counted_at(lambda step: 8 * KIB * step, entries=lambda step: step, limit=10**5)
    assert steps == [8, FIRST_LIVE, STEPS]


def test_the_smallest_leak_has_its_counts_before_most_of_the_later_half():
    assert counted_at(lambda step: 16 * step)[1] <= 0.6 * STEPS


def test_a_cache_that_fills_right_after_the_warm_up_is_counted_while_it_does():
    assert counted_at(lambda step: MIB * min(step, 20))[:2] == [8, FIRST_LIVE]


def test_a_second_leak_that_begins_later_is_looked_for():
    steps = counted_at(lambda step: 8 * KIB * (step + max(0, step - 1000)))
    assert steps[:3] == [8, FIRST_LIVE, 2 * FIRST_LIVE]


def test_a_slower_leak_that_follows_a_cache_is_looked_for():
    steps = counted_at(lambda step: 8 * KIB * min(step, 600) + KIB * max(0, step - FIRST_LIVE))
    assert steps[:3] == [8, FIRST_LIVE, 2 * FIRST_LIVE]


def test_a_fall_is_looked_at_too():
    assert len(counted_at(lambda step: -KIB * step)) == 2


def test_slow_steps_afford_counts_all_the_same():
    assert len(counted_at(lambda step: 0, step_s=0.1)) > 10
