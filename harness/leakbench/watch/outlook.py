"""How long a leaking job has before it meets a limit."""

from msgspec import Struct

from leakbench.measure import nvml
from leakbench.measure.limits import descriptor_limit, headroom
from leakbench.measure.series import Series
from leakbench.terms import Cause, Verdict
from leakbench.verdict.model import Judgement


class Room(Struct, frozen=True):
    """What was free while the job still ran."""

    host_bytes: int
    host: str  # "machine" or "container"
    gpu_bytes: int | None


class Outlook(Struct, frozen=True):
    seconds: float
    limit: str


def room_now() -> Room:
    return Room(*headroom(), nvml.free_bytes())


def outlook(judgement: Judgement, series: Series, room: Room) -> Outlook | None:
    """The nearest limit, if the leak goes on as it did."""
    if judgement.verdict is not Verdict.LEAK or judgement.bytes_per_step is None:
        return None
    rates = {f.cause: f.rate.value for f in judgement.findings if f.verdict is Verdict.LEAK and f.rate}
    on_gpu = rates.get(Cause.CUDA, 0)
    open_files = max(reading.descriptors or 0 for reading in series.samples[-1].seen.values())
    limits = [
        (room.host_bytes, judgement.bytes_per_step.value - on_gpu, f"the {room.host}'s memory is full"),
        (room.gpu_bytes, on_gpu, "the GPU's memory is full"),
        (descriptor_limit() - open_files, rates.get(Cause.DESCRIPTORS, 0), "it can open no more files"),
    ]
    ahead = [
        Outlook(max(0, free) / rate, limit) for free, rate, limit in limits if free is not None and rate > 0
    ]
    return min(ahead, key=lambda one: one.seconds, default=None)
