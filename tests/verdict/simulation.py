"""Drives the real pacer and judge over a generated series, on a fake clock."""

from leakbench.measure.series import Budgets, Ending, Sample, Series
from leakbench.units import GIB, MIB
from leakbench.verdict.judge import judge
from leakbench.verdict.pacing import Pacer

BASE = {
    "heap": 20 * MIB,
    "heap_mapped": 0,
    "python": MIB,
    "python_arenas": 2 * MIB,
    "threads": 1,
    "descriptors": 5,
}
SAMPLE_S = 0.005


def simulate(step_s=0.001, steps=None, budgets=None, **growth):
    """Each keyword is a counter of the main process, and its growth as a function of the step."""
    pacer = Pacer(budgets or Budgets(), max_memory_bytes=16 * GIB, timeout_s=600, steps=steps)
    series, step, count, live = Series(), 0, 1, False
    while True:
        if count:
            step += count
            counters = BASE | {name: BASE.get(name, 0) + int(grow(step)) for name, grow in growth.items()}
            time_s = step * step_s + len(series.samples) * SAMPLE_S
            series.samples.append(
                Sample(step=step, time_s=time_s, stepping_s=step * step_s, seen={"main": dict(**counters)})
            )
        if live:
            series.samples[-1].live = series.samples[-1].seen
        order = pacer(series)
        if isinstance(order, Ending):
            series.ending = order
            return series, judge(series)
        count, live = int(min(order.steps, order.seconds / step_s + 1)), order.live
