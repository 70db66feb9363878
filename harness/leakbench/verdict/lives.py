"""Cuts a watched job into the lives of its processes, each from the end of its start-up to its shutdown."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from leakbench.model.pools import POOLS
from leakbench.model.series import MAIN, Ending, Process, Series
from leakbench.model.sizes import size_of
from leakbench.units import MIB
from leakbench.verdict.thresholds import (
    FEWEST_SAMPLES,
    MATTERS_BYTES,
    SAMPLES,
    SHUTDOWN_SHARE,
)
from leakbench.verdict.views import Readings, View, by_process

# Imports that go on for longer, even from a network disk, are part of the work.
_LONGEST_START_UP_S = 120
# Workers that replace each other live about as long: the shorter for at least this share of the longer.
_ALIKE_SHARE = 0.8
# A process grows steadily if it gains memory at this share of its samples.
_RISING_SHARE = 0.9
_TORCH_WORKER = "pt_data_worker"  # as PyTorch names a DataLoader's
_GROWN_BY_IMPORTS = (
    *("rss_anonymous", "rss_file", "mapped", "heap_mapped", "python_arenas"),
    *(pool.live for pool in POOLS),
)
# Only some readings have these. Each is a part of a counter that every reading has.
_PARTS = {
    "arenas_resident": "rss_anonymous",
    "mapped_resident": "rss_anonymous",
    "heap_unwritten": "heap_mapped",
}
# An import is large if it adds this share of the modules and libraries that the process has.
_LARGE_IMPORT_SHARE = 0.02
# Smaller ones belong to the start-up if they come before the process is this many times as old.
_FOLLOWING_IMPORT_FACTOR = 1.25
# A process that imports at more samples than this in its later half does so as part of its work.
_MOST_LATE_IMPORTS = 4
# No more than this is put down to each module or library that was imported late.
_MODULE_BYTES = MIB


class Life(Struct, frozen=True, kw_only=True):
    process: Process
    born_s: float  # the time of the first sample that has the process
    last_s: float
    ended: bool  # by itself, and not because the watching did
    readings: Readings  # without start-up, later imports and shutdown
    shutdown: Readings  # also without later imports

    @property
    def name(self) -> str:
        return self.process.name

    @property
    def length_s(self) -> float:
        return self.last_s - self.born_s

    @property
    def is_long_enough(self) -> bool:
        return len(self.readings) >= SAMPLES / 2

    def shared_s(self, other: "Life") -> float:
        return min(self.last_s, other.last_s) - max(self.born_s, other.born_s)


def views_of(series: Series) -> list[View]:
    return [(sample.time_s, sample.seen) for sample in series.samples if sample.seen]


def lives_of(series: Series) -> list[Life]:
    views, known = views_of(series), {process.name: process for process in series.processes}
    lives = []
    for name, readings in by_process(views).items():
        born_s, last_s = readings[0][0], readings[-1][0]
        ended = name not in views[-1][1] or series.ending is Ending.EXITED
        shutdown_s = _start_of_shutdown(readings) if ended else last_s
        started = _less_imports(_after_start_up(readings))
        process = known.get(name) or Process(name, None if name == MAIN else MAIN, "?")
        lives.append(
            Life(
                process=process,
                born_s=born_s,
                last_s=last_s,
                ended=ended,
                readings=[(at, reading) for at, reading in started if at <= shutdown_s],
                shutdown=[(at, reading) for at, reading in started if at > shutdown_s],
            )
        )
    return lives


def _start_of_shutdown(readings: Readings) -> float:
    """A process saves and tears down at the end of its life. While it grows steadily, it still works."""
    born_s, last_s = readings[0][0], readings[-1][0]
    usual_s = last_s - SHUTDOWN_SHARE * (last_s - born_s)
    tail = [(time_s, size_of(reading)) for time_s, reading in readings if time_s > usual_s]
    highest_s = max(tail, key=lambda point: point[1], default=(usual_s, 0))[0]
    climb = [point for point in tail if point[0] <= highest_s]
    if len(climb) < FEWEST_SAMPLES or climb[-1][1] - climb[0][1] < MATTERS_BYTES:
        return usual_s
    rises = sum(after > before for (_, before), (_, after) in pairwise(climb))
    return highest_s if rises >= _RISING_SHARE * (len(climb) - 1) else usual_s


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
    is_brief = bool(others) and life.length_s < max(other.length_s for other in lives) / 2
    return any(
        is_brief or other.length_s >= _ALIKE_SHARE * life.length_s or other.process.command == _TORCH_WORKER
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
        if not added or ages[index] > min(2 * so_far_s, _LONGEST_START_UP_S):
            continue
        if since >= _LARGE_IMPORT_SHARE * (reading.get("modules", 0) + reading.get("libraries", 0)):
            last, sizeable, since = index, index, 0
        elif ages[index] <= _FOLLOWING_IMPORT_FACTOR * so_far_s:
            last = index
    return readings[last + 1 :]


def _less_imports(readings: Readings) -> Readings:
    """Subtracts the growth that came with lazy imports, unless the process keeps importing."""
    imports = _imports(readings)
    if sum(map(bool, imports[len(imports) // 2 :])) > _MOST_LATE_IMPORTS:
        return readings
    taken = dict.fromkeys([*_GROWN_BY_IMPORTS, "file_mappings", *_PARTS], 0)
    # By part: its last value, and what had been taken off its whole by then.
    last_seen = {
        part: (reading[part], 0) for _, reading in readings[:1] for part in _PARTS if part in reading
    }
    corrected = list(readings[:1])
    for ((_, before), (time_s, after)), added in zip(pairwise(readings), imports[1:], strict=True):
        if added:
            for name in (taken.keys() - _PARTS.keys()) & before.keys() & after.keys():
                taken[name] += min(max(0, after[name] - before[name]), added * _MODULE_BYTES)
        for part, whole in _PARTS.items():
            if part in after:
                size_before, taken_before = last_seen.get(part, (0, 0))
                taken[part] += min(max(0, after[part] - size_before), taken[whole] - taken_before)
                last_seen[part] = after[part], taken[whole]
        reading = after | {name: after[name] - taken[name] for name in taken if name in after}
        corrected.append((time_s, reading))
    return corrected
