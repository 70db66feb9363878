"""What a series was judged to show. A `name` is the key that result files have for a field."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from leakbench.terms import Cause, Unit, Verdict

# What a leak rests on: nothing points to the memory, a container holds it, or only a line that rises.
Grounds = Literal["lost", "holder", "trend"]
TRANSIENT = "workers that come and go"  # stands for all the processes that do not last


class Rate(Struct, frozen=True):
    """Growth per step, or per second for a watched job, with its 95% interval."""

    value: float
    low: float
    high: float


class ProcessNames:
    """The processes that a finding is about, each with its parent unless that is the main process."""

    def __init__(self, parents: Mapping[str, str | None]) -> None:
        self.parents = dict(parents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessNames) and self.parents == other.parents

    def __str__(self) -> str:
        return ", ".join(f"{name} (child of {of})" if of else name for name, of in self.parents.items())

    @classmethod
    def from_stored(cls, text: str) -> "ProcessNames":
        """Parses the text from `__str__`, which is what result files hold."""
        pairs = re.findall(r"(?:^|, )([^,(]+?)(?: \(child of ([^)]+)\))?(?=, |$)", text)
        return cls({name: parent or None for name, parent in pairs})


class Span(Struct, frozen=True):
    """When memory grew in a watched job, in seconds since the watching began."""

    began_s: float
    stopped_s: float
    # What ended the growth: it levelled off, the job went idle, the process ended, or nothing has yet.
    until: Literal["level", "idle", "ended", "now"]


class Finding(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    cause: Cause
    signal: str  # the counter that showed it, such as "heap" or "threads"
    processes: ProcessNames = field(name="process")
    unit: Unit = "bytes"
    rate: Rate | None = None  # of growth that goes on
    amount: float | None = None  # of a plateau, of what is given back, or of a rise that came in jumps
    foreseen: bool = False  # the amount is a ceiling that has not been reached yet
    remedy: str = ""  # a sentence, which the judge leaves empty
    span: Span | None = None


class Holder(Struct, frozen=True, kw_only=True):
    """Who keeps memory that grew. docs/holders.md describes the fields."""

    kind: Literal["container", "lost", "native", "unknown"]
    path: str | None = None
    limit: int | None = None
    processes: ProcessNames = field(name="process", default_factory=lambda: ProcessNames({}))
    bytes_per_step: float
    accused: bool = False  # it is blamed for a leak, or for growth that may be one
    type: str = ""
    function: str = ""
    package: str | None = None
    entry: str = ""
    view_bytes: int = 0
    gpu_share: float = 0  # the share of its bytes that is on a GPU
    entries_per_step: float | None = None
    size_bytes: float = 0
    ceiling_bytes: float | None = None
    emptied: bool = False
    inferred: bool = False  # its entries could not be weighed, and it grew in step with these bytes
    advice: str = ""  # sentences, which the judge leaves empty


class Judgement(Struct, frozen=True, kw_only=True):
    """Growth is per step, or per second for a watched job."""

    verdict: Verdict
    findings: tuple[Finding, ...]  # the first gives the verdict; none when flat
    growth: Rate | None = field(name="bytes_per_step")  # live bytes, in the whole tree
    floor: float | None = field(name="floor_bytes_per_step")  # slower growth would have been missed
    resident_growth: float | None = field(name="resident_bytes_per_step")  # as `top` shows it
    thread_growth: float | None = field(name="threads_per_step")
    descriptor_growth: float | None = field(name="descriptors_per_step")
    peak_bytes: int | None
    seconds_per_step: float | None
    unavailable: tuple[str, ...] = ()  # counters that could not be read
    notes: tuple[str, ...] = ()
    holders: tuple[Holder, ...] = ()  # largest first
    counted_floor: float | None = field(name="counted_floor_bytes_per_step", default=None)  # within the pools
    in_jumps: bool = False  # the leak comes now and then, not at every step
    evidence: Grounds | None = None  # None if it is no leak, and in a result of an earlier release

    def __post_init__(self) -> None:
        if self.verdict is Verdict.LEAK and not self.findings:
            raise ValueError("it is a leak with no findings")

    @property
    def cause(self) -> Cause | None:
        return self.findings[0].cause if self.findings else None

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is Verdict.LEAK and finding.rate]
