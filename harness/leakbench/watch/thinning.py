"""Keeps the series of a run of days small, without losing its lows or a short stage of it."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, log2

from leakbench.model.series import Sample, Series
from leakbench.model.sizes import size_of

# The run is cut into at most this many stretches, and each keeps up to three samples.
STRETCHES = 128
# Short-lived processes keep samples of their own: this many that grew most, and this many that still run.
_MOST_STAGES = 4
_STAGE_STRETCHES = 32  # twice the samples that a verdict on a process needs
Sized = list[tuple[Sample, int]]


def thin(series: Series) -> None:
    """Drops samples, and then the processes that no remaining sample shows."""
    samples, pooled = series.samples, {process.name for process in series.processes if process.pooled}
    if series.steps <= 2 * STRETCHES:
        return
    whole: Sized = []
    lives: dict[str, Sized] = defaultdict(list)
    for sample in samples:
        sizes = {name: size_of(reading) + reading.get("spike", 0) for name, reading in sample.seen.items()}
        whole.append((sample, sum(sizes.values())))
        for name in sizes.keys() - pooled:
            lives[name].append((sample, sizes[name]))
    stages = [own for own in lives.values() if 0 < _length_s(own) < _length_s(whole) / 2]
    stages.sort(key=lambda own: own[len(own) // 4][1] - own[3 * len(own) // 4][1])
    running = [own for own in stages if own[-1][0] is samples[-1]]
    kept = _extremes(whole, STRETCHES).union(
        *(_extremes(own, _STAGE_STRETCHES) for own in (*stages[:_MOST_STAGES], *running[:_MOST_STAGES]))
    )
    samples[:] = [sample for sample in samples if sample.step in kept]
    shown = {name for sample in samples for name in sample.seen}
    series.processes[:] = [process for process in series.processes if process.name in shown]


def _length_s(sized: Sequence[tuple[Sample, int]]) -> float:
    return sized[-1][0].time_s - sized[0][0].time_s


def _extremes(sized: Sized, most: int) -> set[int]:
    """The steps of the first and the last, and of the lowest and the highest in each stretch.

    A stretch is a power of two long, so that it is made of whole earlier ones.
    """
    width_s = 2 ** ceil(log2(_length_s(sized) / most))
    stretches: dict[float, Sized] = defaultdict(list)
    for pair in sized:
        stretches[pair[0].time_s // width_s].append(pair)
    kept = {sized[0][0].step, sized[-1][0].step}
    for stretch in stretches.values():
        ranked = [sample for sample, _ in sorted(stretch, key=lambda pair: pair[1])]
        # Only a sample whose pages were walked shows what the processes share.
        walked = [
            sample for sample in (ranked[0], *ranked[::-1]) if all("pss" in r for r in sample.seen.values())
        ]
        walked.sort(key=_lacks_unwritten)  # one with every counter is worth more
        kept.update(sample.step for sample in (ranked[0], ranked[-1], *walked[:1]))
    return kept


def _lacks_unwritten(sample: Sample) -> int:
    """The number of its processes that have no `heap_unwritten`."""
    return sum("heap_unwritten" not in reading for reading in sample.seen.values())
