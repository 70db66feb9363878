"""Drives the real pacer and judge over a generated series, on a fake clock."""

from leakbench.model.series import Budgets, Container, Count, Ending, Sample, Series
from leakbench.text.sentences import with_sentences
from leakbench.units import GIB, MIB
from leakbench.verdict.judge import judge_steps
from leakbench.verdict.pacing import Pacer
from verdict.invariants import assert_invariants

BASE = {
    "heap": 20 * MIB,
    "heap_mapped": 0,
    "python": MIB,
    "python_arenas": 2 * MIB,
    "threads": 1,
    "descriptors": 5,
}
MACHINE_BYTES, CARD_BYTES = 32 * GIB, 16 * GIB


def container(entries, entry_bytes, really=None, path="kept", **fields):
    """`entries` is a function of the step. Each weighs `really`, where the census says `entry_bytes`."""
    record = Container(
        process="main",
        path=path,
        type="list",
        entry_bytes=entry_bytes,
        entry_error_bytes=0.05 * (entry_bytes - fields.get("entry_gpu_bytes", 0)),
        **fields,
    )
    return record, entries, really or entry_bytes


def simulate(
    step_s=0.001, steps=None, budgets=None, containers=(), sample_s=0.005, quick=False, endless=(), **growth
):
    """Each further keyword is a counter of the main process, and its growth as a function of the step.

    `endless` has the paths of the containers that must go on growing.
    """
    pacer = Pacer(
        budgets or Budgets(), 16 * GIB, 600, steps, quick, is_endless=lambda record: record.path in endless
    )
    series = Series(
        containers=[record for record, _, _ in containers], memory_bytes=MACHINE_BYTES, gpu_bytes=CARD_BYTES
    )
    step, count, live = 0, 1, False
    while True:
        if count:
            step += count
            counters = BASE | {name: BASE.get(name, 0) + int(grow(step)) for name, grow in growth.items()}
            for record, entries, size in containers:
                record.counts.append(Count(step, int(entries(step)), 1, 0, int(entries(step))))
                counters["heap"] += int(record.counts[-1].entries * (size - record.entry_gpu_bytes))
                if on_gpu := int(record.counts[-1].entries * record.entry_gpu_bytes):
                    counters["cuda_allocated"] = counters.get("cuda_allocated", 0) + on_gpu
            if "mapped_resident" in counters:
                counters.setdefault("arenas_resident", counters["heap"] - counters["heap_mapped"])
                counters["rss_anonymous"] = counters["arenas_resident"] + counters["mapped_resident"]
            time_s = step * step_s + len(series.samples) * sample_s
            series.samples.append(
                Sample(step=step, time_s=time_s, stepping_s=step * step_s, seen={"main": counters})
            )
        if live:
            series.samples[-1].live = series.samples[-1].seen
        order = pacer(series)
        if isinstance(order, Ending):
            series.ending = order
            judgement = judge_steps(series)
            assert_invariants(judgement, series)
            return series, with_sentences(judgement, series)
        count, live = int(min(order.steps, order.seconds / step_s + 1)), order.live
