"""How long a leaking job has before it meets a limit."""

import os
import shutil

from msgspec import Struct

from leakbench.measure import nvml
from leakbench.measure.keeper import SHM
from leakbench.measure.limits import descriptor_limit, headroom
from leakbench.measure.series import Series
from leakbench.terms import Cause, Verdict
from leakbench.verdict.model import Judgement


class Room(Struct, frozen=True):
    """What was free while the job still ran."""

    host_bytes: int
    host: str  # "machine" or "container"
    gpu_bytes: int | None
    shm_bytes: int | None


class Outlook(Struct, frozen=True):
    seconds: float
    limit: str


def room_now() -> Room:
    return Room(*headroom(), nvml.free_bytes(), shutil.disk_usage(SHM).free if os.path.isdir(SHM) else None)


def outlook(judgement: Judgement, series: Series, room: Room) -> Outlook | None:
    """The nearest limit, if the leak goes on as it did."""
    if judgement.verdict is not Verdict.LEAK or judgement.growth is None:
        return None
    leaks = {f.cause: (f.rate.value, len(f.processes.parents)) for f in judgement.findings if f.rate}
    on_gpu, ranks = leaks.get(Cause.CUDA, (0, 1))
    opened, openers = leaks.get(Cause.DESCRIPTORS, (0, 1))
    open_files = max(reading.get("descriptors", 0) for reading in series.samples[-1].seen.values())
    limits = [
        (room.host_bytes, judgement.growth.value - on_gpu, f"the {room.host}'s memory is full"),
        (room.shm_bytes, leaks.get(Cause.SHARED_MEMORY, (0, 1))[0], f"{SHM} is full"),
        # Each rank has a card of its own, and each process a limit of its own.
        (room.gpu_bytes, on_gpu / ranks, "the GPU's memory is full"),
        (descriptor_limit() - open_files, opened / openers, "it can open no more files"),
    ]
    ahead = [
        Outlook(max(0, free) / rate, limit) for free, rate, limit in limits if free is not None and rate > 0
    ]
    return min(ahead, key=lambda one: one.seconds, default=None)
