"""How long a leaking job has before it meets a limit."""

import os
import shutil
from pathlib import Path

from msgspec import Struct

from leakbench.measure.cards import JobCards
from leakbench.measure.keeper import SHM
from leakbench.measure.limits import descriptor_limit, headroom
from leakbench.measure.series import Series
from leakbench.terms import Cause, Verdict
from leakbench.verdict.model import Judgement


class Room(Struct, frozen=True):
    """What was free while the job still ran."""

    host_bytes: int
    host: str  # "machine" or "container"
    shm_bytes: int | None
    descriptors: int  # that a process may have open


class Outlook(Struct, frozen=True):
    seconds: float
    limit: str


def room_now(pid: int) -> Room:
    """Under that process's limits, which in a Slurm job are not leakbench's own."""
    shm_bytes = shutil.disk_usage(SHM).free if os.path.isdir(SHM) else None
    return Room(*headroom(Path(f"/proc/{pid}/cgroup")), shm_bytes, descriptor_limit(pid))


def outlook(judgement: Judgement, series: Series, room: Room, cards: JobCards) -> Outlook | None:
    """The nearest limit, if the leak goes on as it did."""
    if judgement.verdict is not Verdict.LEAK or judgement.growth is None:
        return None
    leaks = {f.cause: (f.rate.value, f.processes.parents) for f in reversed(judgement.leaks) if f.rate}
    on_gpu, ranks = leaks.get(Cause.CUDA, (0, {}))
    opened, openers = leaks.get(Cause.DESCRIPTORS, (0, {}))
    open_files = max((one.get("descriptors", 0) for one in series.samples[-1].seen.values()), default=0)
    limits = [
        (room.host_bytes, judgement.growth.value - on_gpu, f"the {room.host}'s memory is full"),
        (room.shm_bytes, leaks.get(Cause.SHARED_MEMORY, (0, {}))[0], f"{SHM} is full"),
        # Each process has a limit of its own.
        (room.descriptors - open_files, opened / max(1, len(openers)), "it can open no more files"),
    ]
    ahead = [
        Outlook(max(0, free) / rate, limit) for free, rate, limit in limits if free is not None and rate > 0
    ]
    if (seconds := cards.seconds_until_full(ranks, on_gpu)) is not None:
        ahead.append(Outlook(seconds, "the GPU's memory is full"))
    elif on_gpu:  # a distant limit of the host's would pass for the time that is left
        return None
    return min(ahead, key=lambda one: one.seconds, default=None)
