"""Generates whole jobs whose truth is known, with counters that agree as a real process's do."""

import math
from dataclasses import dataclass, field

from leakbench.model.series import Container, Count, Ending, Process, Sample, Series
from leakbench.units import GIB, KIB, MIB

STEPS = 20_000
SECONDS = 3600
PLACES = ("heap", "python", "remainder", "container")


def between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


@dataclass
class Worker:
    """Each curve gives bytes for the share of the run that has passed."""

    name: str
    curves: list = field(default_factory=list)  # of (place, curve)
    leaked_bytes: float = 0  # over the whole run
    swing_bytes: float = 0  # the most that its heap rises and falls by

    def size(self, place, done):
        return int(sum(curve(done) for where, curve in self.curves if where == place))

    def reading(self, done):
        heap = 20 * MIB + self.size("heap", done) + self.size("container", done)
        python = MIB + self.size("python", done)
        python_arenas = math.ceil(python / MIB) * MIB
        heap_free = MIB + self.size("reserve", done)
        remainder = 8 * MIB + self.size("remainder", done) // 4096 * 4096
        anonymous = heap + heap_free + python_arenas + remainder
        return {
            "heap": heap,
            "heap_free": heap_free,
            "heap_mapped": 0,
            "heap_unwritten": 0,
            "python": python,
            "python_arenas": python_arenas,
            "mapped": python_arenas + 64 * GIB,
            "arenas_resident": heap + heap_free,
            "mapped_resident": python_arenas + remainder,
            "rss_anonymous": anonymous,
            "pss_anonymous": anonymous,
            "rss": anonymous,
            "rss_file": 0,
            "threads": 1,
            "descriptors": 5,
        }


def add_harmless_curve(rng, worker):
    size = between(rng, 10 * KIB, 200 * MIB)
    full_at, period = rng.uniform(0.02, 0.4), rng.uniform(0.01, 0.08)
    place, curve, swing_bytes = rng.choice(
        [
            ("heap", lambda done: size * min(1, done / full_at), 0),
            ("remainder", lambda done: size * min(1, done / full_at), 0),
            ("heap", lambda done: size / 20 * rng.random(), size / 20),
            ("heap", lambda done: size / 10 * (done % period) / period, size / 10),
            ("reserve", lambda done: size * done, 0),
        ]
    )
    worker.curves.append((place, curve))
    worker.swing_bytes += swing_bytes


def workers_of_a_job(rng, leaks):
    """Many workers, or few. In a job that leaks, one of them does or all do, in one place or in two."""
    names = ["main", *(f"worker {number}" for number in range(1, rng.choice([1, 1, 3, 12])))]
    workers = [Worker(name) for name in names]
    for worker in workers:
        if rng.random() < 2 / (1 + len(workers)):
            for _ in range(rng.randrange(3)):
                add_harmless_curve(rng, worker)
    if leaks:
        places, size = rng.sample(PLACES, rng.choice([1, 2])), between(rng, 10 * KIB, 500 * MIB)
        for worker in rng.choice([workers, workers[-1:]]):
            worker.curves += [(place, lambda done: size * done) for place in places]
            worker.leaked_bytes = size * len(places)
    return workers


def containers_of(rng, workers, moments):
    """The census may weigh entries at more than they add, as it does when they share their contents."""
    containers = []
    for worker in workers:
        if any(place == "container" for place, _ in worker.curves):
            entries = [(moment, worker.size("container", done) // 100) for moment, done in moments]
            containers.append(
                Container(
                    process=worker.name,
                    path="kept",
                    type="list",
                    entry_bytes=100 * rng.choice([1, 1, 30]),
                    entry_error_bytes=5,
                    counts=[Count(moment, count, 1, 0, count) for moment, count in entries],
                )
            )
    return containers


def processes_of(workers):
    return [Process(worker.name, None if worker.name == "main" else "main", "python") for worker in workers]


def stepped_series(rng, workers):
    steps = [*range(1, 9), *sorted(rng.sample(range(9, STEPS, 100), 31)), STEPS]
    samples = []
    for step in steps:
        seen = {worker.name: worker.reading(step / STEPS) for worker in workers}
        live = seen if step > STEPS / 6 else None
        samples.append(Sample(step=step, time_s=step / 300, stepping_s=step / 300, seen=seen, live=live))
    return Series(
        samples=samples,
        processes=processes_of(workers),
        containers=containers_of(rng, workers, [(step, step / STEPS) for step in steps[7:]]),
        ending=Ending.TIME_BUDGET,
    )


def watched_series(rng, workers):
    times_s = [(number + rng.random() / 2) * SECONDS / 64 for number in range(64)]
    samples = []
    for number, time_s in enumerate(times_s, 1):
        seen = {worker.name: worker.reading(time_s / SECONDS) for worker in workers}
        samples.append(Sample(step=number, time_s=time_s, stepping_s=time_s, seen=seen))
    return Series(
        samples=samples,
        processes=processes_of(workers),
        containers=containers_of(rng, workers, [(time_s, time_s / SECONDS) for time_s in times_s[::4]]),
        counted=[worker.name for worker in workers],
        ending=Ending.TIMEOUT,
    )
