"""Counts follow the job's progress, so a busy machine makes them come later, and not fewer."""

import pytest

from leakbench.measure import procfs
from leakbench.measure.census.schedule import JobSchedule
from leakbench.units import KIB, MIB
from leakbench.watch import window
from leakbench.watch.window import Stopwatch

SAMPLE_GAP_S = 0.2


def counts_of(heap_after, work_s, slowdown=1, names=("main",), cost_s=0.05, most=8):
    """Runs the schedule on processes that get a core for 1/`slowdown` of the time.

    Returns each count as the process, the work that it had done, and whether the count was a full one.
    """
    schedule, counts = JobSchedule(), []
    for sample in range(1, round(work_s * slowdown / SAMPLE_GAP_S)):
        time_s = sample * SAMPLE_GAP_S
        done_s = time_s / slowdown
        reading = {"modules": 100, "cpu_us": int(done_s * 1e6), "heap": int(heap_after(done_s))}
        schedule.note(time_s, dict.fromkeys(names, reading))
        due = schedule.due(names, pooled=(), most=most)
        assert len(due.full) <= most
        for name in (*due.full, *due.recount):
            is_full = name in due.full
            schedule.note_start(name)
            schedule.note_count(name, is_full, cost_s if is_full else cost_s / 5)
            counts.append((name, done_s, is_full))
    return counts


def test_a_level_process_is_never_counted():
    assert counts_of(lambda done_s: 50 * MIB, work_s=60) == []


@pytest.mark.parametrize("slowdown", [1, 3, 20])
def test_a_leak_gets_enough_counts_however_busy_the_machine_is(slowdown):
    counts = counts_of(lambda done_s: done_s * MIB, work_s=20, slowdown=slowdown, cost_s=0.5)
    assert sum(is_full for _, _, is_full in counts) >= 4
    assert sum(done_s > 10 for _, done_s, _ in counts) >= 6


@pytest.mark.parametrize("slowdown", [1, 5])
def test_a_slow_leak_after_a_long_load_is_counted_afresh(slowdown):
    def heap_after(done_s):
        return min(done_s, 40) * 150 * MIB + done_s * MIB

    counts = counts_of(heap_after, work_s=60, slowdown=slowdown, cost_s=1)
    assert sum(is_full and 40 < done_s < 50 for _, done_s, is_full in counts) >= 2
    assert sum(done_s > 40 for _, done_s, _ in counts) >= 4


def test_a_long_load_does_not_delay_the_counts_after_it():
    counts = counts_of(lambda done_s: min(done_s, 300) * 20 * MIB + done_s * 100 * KIB, work_s=308)
    assert sum(is_full and done_s > 300 for _, done_s, is_full in counts) >= 2


def test_workers_that_grow_only_together_are_all_counted_in_turn():
    names = [f"worker {number}" for number in range(40)]
    counts = counts_of(lambda done_s: done_s * 10 * KIB, work_s=30, names=names)
    for name in names:
        assert sum(is_full for counted, _, is_full in counts if counted == name) >= 2


def test_full_counts_stay_a_small_share_of_a_long_run():
    counts = counts_of(lambda done_s: done_s * MIB, work_s=3600, cost_s=10)
    assert 10 * sum(is_full for _, _, is_full in counts) < 0.03 * 3600


def test_a_stopwatch_stands_still_while_the_job_waits_for_a_core(monkeypatch):
    class Clock:
        now_s = 100

        def monotonic(self):
            return self.now_s

    clock, waits_s = Clock(), {1: 5, 2: 0}
    monkeypatch.setattr(window, "time", clock)
    monkeypatch.setattr(procfs, "waits_for_a_core_s", lambda pid: dict(waits_s))
    watch = Stopwatch([1])
    clock.now_s += 10
    waits_s.update({1: 13, 2: 6})  # the two threads waited side by side
    assert watch.read_s([1]) == 2
    assert watch.wall_s == 10
