"""Builds the timeline of a workload or of a watched job from functions that give its counters."""

from leakbench.model.series import Ending, Process, Sample, Series
from leakbench.verdict.stepped import timeline_of_steps
from leakbench.verdict.watched import timeline_of_job
from verdict.generated import Worker
from verdict.simulation import simulate


def workload(change=None, **arguments):
    """The arguments are those of `simulate`. `change` gets the series before it is judged."""
    series, _ = simulate(**arguments)
    if change:
        change(series)
    return timeline_of_steps(series)


def job(processes, seconds=3600, ending=Ending.TIMEOUT, pooled=False, missing=(), **fields):
    """`processes` maps the share of the run that has passed to what each process has on top of its base."""
    samples = []
    for number in sorted(set(range(1, 101)) - set(missing)):
        seen = {}
        for name, counters in processes(number / 100).items():
            heap = Worker(name, [("heap", lambda _, counters=counters: counters.get("heap", 0))]).reading(0)
            seen[name] = heap | {key: int(size) for key, size in counters.items() if key != "heap"}
        samples.append(Sample(step=number, time_s=number * seconds / 100, stepping_s=0, seen=seen))
    names = dict.fromkeys(name for sample in samples for name in sample.seen)
    known = [Process(name, None if name == "main" else "main", "python", pooled=pooled) for name in names]
    return timeline_of_job(Series(samples=samples, processes=known, ending=ending, **fields))


def rising(rate):
    return lambda step: rate * step
