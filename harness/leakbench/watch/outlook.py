"""How long a leaking job has before it meets a limit."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from leakbench.measure.cards import JobCards
from leakbench.measure.keeper import SHM
from leakbench.measure.room import Room, Rooms
from leakbench.model.judgement import Finding, Judgement
from leakbench.model.series import Series
from leakbench.model.terms import Cause, Verdict


class Outlook(Struct, frozen=True):
    seconds: float
    limit: str


class _Limit(Struct, frozen=True):
    free: int
    rate: float  # at which the leak takes that
    text: str


def free_shm_bytes() -> int | None:
    return shutil.disk_usage(SHM).free if os.path.isdir(SHM) else None


def outlook(
    judgement: Judgement, series: Series, rooms: Rooms, shm_bytes: int | None, cards: JobCards
) -> Outlook | None:
    """The nearest limit, if the leak goes on as it did."""
    if judgement.verdict is not Verdict.LEAK or judgement.growth is None:
        return None
    leaks = {
        leak.cause: (leak.rate.value, leak.processes.parents)
        for leak in reversed(judgement.leaks)
        if leak.rate
    }
    on_gpu, ranks = leaks.get(Cause.CUDA, (0, {}))
    limits = list(_own_limits(judgement, series, rooms))
    for leak in judgement.leaks:
        for room in _rooms_of(leak, series, rooms):
            text = f"the {room.shared.under}'s memory is full"
            limits.append(_Limit(room.shared.size_bytes, judgement.growth.value - on_gpu, text))
    if shm_bytes is not None and Cause.SHARED_MEMORY in leaks:
        limits.append(_Limit(shm_bytes, leaks[Cause.SHARED_MEMORY][0], f"{SHM} is full"))
    ahead = [Outlook(max(0, limit.free) / limit.rate, limit.text) for limit in limits if limit.rate > 0]
    if (seconds := cards.seconds_until_full(ranks, on_gpu)) is not None:
        ahead.append(Outlook(seconds, "the GPU's memory is full"))
    elif on_gpu:  # a distant limit of the host's would pass for the time that is left
        return None
    return min(ahead, key=lambda future: future.seconds, default=None)


def _rooms_of(leak: Finding, series: Series, rooms: Rooms) -> list[Room]:
    """A leak of the tree as a whole names no process, and is under the limits of all."""
    own = [room for name in leak.processes.parents for room in rooms.of(name)]
    return own or [room for process in series.processes for room in rooms.of(process.name)]


def _own_limits(judgement: Judgement, series: Series, rooms: Rooms) -> Iterator[_Limit]:
    """The limits that each process has to itself. Processes are taken to share a leak evenly."""
    byte_rates: dict[str, float] = defaultdict(float)
    open_files = max(
        (reading.get("descriptors", 0) for reading in series.samples[-1].seen.values()), default=0
    )
    for leak in judgement.leaks:
        names = leak.processes.parents
        rate = leak.rate.value / max(1, len(names)) if leak.rate else 0
        if leak.cause is Cause.DESCRIPTORS:
            for room in _rooms_of(leak, series, rooms):
                yield _Limit(room.descriptors - open_files, rate, "it can open no more files")
        elif leak.unit == "bytes" and leak.cause not in (Cause.CUDA, Cause.SHARED_MEMORY):
            for name in names:
                byte_rates[name] += rate
    for name, rate in byte_rates.items():
        for room in rooms.of(name):
            if room.own:
                yield _Limit(room.own.size_bytes, rate, f"it reaches its `{room.own.under}`")
