"""Cuts a watched job into the lives of its processes, each from the end of its start-up to its shutdown."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from leakbench.measure.series import MAIN, Ending, Process, Series
from leakbench.pools import POOLS
from leakbench.verdict.thresholds import (
    BLOCKS,
    LONGEST_START_UP_S,
    MATTERS_BYTES,
    MATTERS_SHARE,
    MOST,
    SAMPLES,
    SHUTDOWN_SHARE,
    START_UP_SHARE,
    STEADY_RATIO,
)
from leakbench.verdict.tracks import Readings, View, by_process

_TORCH_WORKER = "pt_data_worker"  # as PyTorch names a DataLoader's
_GROWN_BY_IMPORTS = ("rss_anonymous", "rss_file", "mapped", *(pool.live for pool in POOLS), "python_arenas")


class Life(Struct, frozen=True, kw_only=True):
    process: Process
    born_s: float  # the time of the first sample that has the process
    last_s: float
    ended: bool  # by itself, and not because the watching did
    readings: Readings  # without start-up, later imports and shutdown
    shutdown_bytes: int  # what it gained in its shutdown

    @property
    def name(self) -> str:
        return self.process.name

    @property
    def length_s(self) -> float:
        return self.last_s - self.born_s

    @property
    def is_long_enough(self) -> bool:
        return len(self.readings) >= SAMPLES / 2


def views_of(series: Series) -> list[View]:
    return [(sample.time_s, sample.seen) for sample in series.samples if sample.seen]


def lives_of(series: Series) -> list[Life]:
    views, known = views_of(series), {process.name: process for process in series.processes}
    lives = []
    for name, readings in by_process(views).items():
        born_s, last_s = readings[0][0], readings[-1][0]
        ended = name not in views[-1][1] or series.ending is Ending.EXITED
        shutdown_s = last_s - SHUTDOWN_SHARE * (last_s - born_s) * ended
        working = [one for one in _after_start_up(readings) if one[0] <= shutdown_s]
        process = known.get(name) or Process(name, None if name == MAIN else MAIN, "?")
        lives.append(
            Life(
                shutdown_bytes=_gain(readings, shutdown_s),
                process=process,
                born_s=born_s,
                last_s=last_s,
                ended=ended,
                readings=_less_imports(working),
            )
        )
    return lives


def _gain(readings: Readings, since_s: float) -> int:
    sizes = [(time_s > since_s, reading.get("rss_anonymous", 0)) for time_s, reading in readings]
    return max(size for _, size in sizes) - max((size for is_late, size in sizes if not is_late), default=0)


def in_turn_with(life: Life, lives: Sequence[Life]) -> list[Life]:
    """The workers of the same pool that ran before this one, or after it."""
    return [
        other
        for other in lives
        if life.process.pooled and other.process.pooled and other.process.parent == life.process.parent
        if other.born_s > life.last_s or other.last_s < life.born_s
    ]


def is_restarted(life: Life, lives: Sequence[Life]) -> bool:
    """Whether it is one of a series of workers that replace each other, and not a long stage of the job."""
    others = in_turn_with(life, lives)
    is_brief = life.length_s < MOST * max(one.length_s for one in lives) if others else False
    return any(
        is_brief or other.length_s >= STEADY_RATIO * life.length_s or other.process.command == _TORCH_WORKER
        for other in others
    )


def _imports(readings: Readings) -> list[int]:
    """How many modules and libraries each reading has beyond all earlier ones."""
    most: dict[str, int] = {}
    added = []
    for _, reading in readings:
        counts = {name: reading[name] for name in ("modules", "libraries") if name in reading}
        added.append(sum(max(0, count - most.get(name, count)) for name, count in counts.items()))
        most |= {name: max(count, most.get(name, 0)) for name, count in counts.items()}
    return added


def _after_start_up(readings: Readings) -> Readings:
    """Drops the start-up, which lasts while each large import comes before the process has doubled its age.

    The small imports of the first step follow soon after, and count as start-up too.
    """
    ages = [time_s - readings[0][0] for time_s, _ in readings]
    last = sizeable = min(1, len(readings) - 1)
    since = 0
    for index, added in enumerate(_imports(readings)):
        so_far_s, reading, since = ages[min(sizeable + 1, len(ages) - 1)], readings[index][1], since + added
        if not added or ages[index] > min(2 * so_far_s, LONGEST_START_UP_S):
            continue
        if since >= MATTERS_SHARE * (reading.get("modules", 0) + reading.get("libraries", 0)):
            last, sizeable, since = index, index, 0
        elif ages[index] <= (1 + START_UP_SHARE) * so_far_s:
            last = index
    return readings[last + 1 :]


def _less_imports(readings: Readings) -> Readings:
    """Subtracts the growth that came with lazy imports, unless the process keeps importing."""
    imports = _imports(readings)
    if sum(map(bool, imports[len(imports) // 2 :])) > BLOCKS:
        return readings
    taken = dict.fromkeys([*_GROWN_BY_IMPORTS, "file_mappings"], 0)
    corrected = list(readings[:1])
    for ((_, before), (time_s, after)), added in zip(pairwise(readings), imports[1:], strict=True):
        for name in taken.keys() & before.keys() & after.keys() if added else ():
            taken[name] += min(max(0, after[name] - before[name]), added * MATTERS_BYTES)
        corrected.append(
            (time_s, after | {name: after[name] - taken[name] for name in taken if name in after})
        )
    return corrected
