"""What a series was judged to show."""

from msgspec import Struct

from leakbench.terms import Cause, Verdict


class Rate(Struct, frozen=True):
    """Growth a step, with a 95% interval. For `watch`, a step is a second."""

    value: float
    low: float
    high: float


class Finding(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    cause: Cause
    signal: str  # the counter that showed it, such as "heap" or "threads"
    process: str  # "main", "worker 1", "workers 1, 2"
    unit: str = "bytes"  # or "threads", "descriptors", "processes", "mappings", "objects"
    rate: Rate | None = None  # of growth that goes on
    amount: float | None = None  # of a plateau, of what is given back, or of a rise that came in jumps
    remedy: str = ""


class Judgement(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    findings: tuple[Finding, ...]  # the first gives the verdict; none when flat
    bytes_per_step: Rate | None  # live, in the whole tree
    floor_bytes_per_step: float | None  # slower growth than this would have been missed
    resident_bytes_per_step: float | None  # as `top` shows it, with nothing collected or trimmed
    threads_per_step: float | None
    descriptors_per_step: float | None
    peak_bytes: int | None
    seconds_per_step: float | None
    unavailable: tuple[str, ...] = ()  # counters that could not be read
    notes: tuple[str, ...] = ()

    @property
    def cause(self) -> Cause | None:
        return self.findings[0].cause if self.findings else None
