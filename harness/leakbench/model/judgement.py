"""What a series was judged to show. A `name` is the key that result files have for a field."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct, field

from leakbench.model.series import MAIN, Process
from leakbench.model.terms import Cause, Term, Unit, Verdict

# What a leak rests on: nothing points to the memory, a container holds it, or only a line that rises.
Grounds = Literal["lost", "holder", "trend"]
WHOLE_TREE = "all processes"
TRANSIENT = "workers that come and go"  # stands for all the processes that do not last


class Rate(Struct, frozen=True):
    """Growth per step, or per second for a watched job, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def total(cls, rates: Iterable["Rate"]) -> "Rate":
        total = cls(0, 0, 0)
        for rate in rates:
            total = cls(total.value + rate.value, total.low + rate.low, total.high + rate.high)
        return total


class ProcessNames:
    """The processes that a finding is about, each with its parent unless that is the main process."""

    def __init__(self, parents: Mapping[str, str | None]) -> None:
        self.parents = dict(parents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessNames) and self.parents == other.parents

    def __str__(self) -> str:
        return ", ".join(f"{name} (child of {of})" if of else name for name, of in self.parents.items())

    @classmethod
    def among(cls, names: Iterable[str], processes: Sequence[Process]) -> "ProcessNames":
        parents = {process.name: process.parent for process in processes if process.parent != MAIN}
        in_order = sorted(names, key=lambda name: (len(name), name))  # "worker 9" comes before "worker 10"
        return cls({name: parents.get(name) for name in in_order})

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
    roles: dict[str, str] = {}  # what the text calls some of its processes. The judge leaves it empty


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
    way: str = ""  # from one entry to most of its bytes, if those lie deep inside it
    follows: str = ""  # the path of a library's container that gains entries in step with this one
    roles: dict[str, str] = {}  # as in a finding
    advice: str = ""  # sentences, which the judge leaves empty


class Code(Term):
    """What a note is about. docs/rules.md explains each. Results store the values, so they never change."""

    # Doubts
    TOO_FEW_STEPS = "too-few-steps"
    TOO_BRIEF = "too-brief"
    STILL_RISING = "still-rising"
    GREW_AT_THE_END = "grew-at-the-end"
    WARMING_UP = "warming-up"
    ONLY_STARTED = "only-started"
    CACHE_STILL_FILLING = "cache-still-filling"
    COUNT_FAILED = "count-failed"
    AWAITS_COLLECTION = "awaits-collection"
    MAY_RESTART = "may-restart"
    TOO_NOISY = "too-noisy"
    HIT_A_LIMIT = "hit-a-limit"
    COUNTER_LOST = "counter-lost"
    OUTSIDE_THE_TREE = "outside-the-tree"
    PEAKS_CLIMB = "peaks-climb"
    INTERRUPTED = "interrupted"
    # Remarks
    PROVISIONAL = "provisional"
    ENDED_ON_PROOF = "ended-on-proof"
    SHORT_RUN = "short-run"
    FASTER_BEFORE = "faster-before"
    MEMORY_MOVED = "memory-moved"
    ENTRIES_MOVED = "entries-moved"
    FREED_BY_RESTARTS = "freed-by-restarts"
    BRIEF_PROCESSES = "brief-processes"


class Note(Struct, frozen=True, omit_defaults=True):
    """A doubt or a remark, with the facts that its sentence needs."""

    code: str  # a `Code`, or one that a later release has added
    process: str = ""
    name: str = ""  # of a container, a counter or a launcher
    amount: float = 0  # bytes, a rate, a step or a count, as the code implies


class Balance(Struct, frozen=True, kw_only=True):
    """By how many bytes each account grew between two moments. Both of these sums hold exactly:

    own = live + unwritten + garbage + reserve + remainder
    live + remainder = holders + lost + no_holder
    """

    process: str
    since: float
    until: float
    own: int  # anonymous memory, shared memory and memory on a GPU
    live: int
    unwritten: int  # negative for live blocks that have no pages yet, and positive as they get them
    garbage: int
    reserve: int
    remainder: int
    holders: int
    lost: int
    no_holder: int


class Traced(Struct, frozen=True):
    """What a tracing pass proved about the growing memory, in bytes per step."""

    lost: float = 0  # nothing points to it
    kept_natively: float = 0  # only native code points to it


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
    notes: tuple[str, ...] = ()  # sentences, which the judge leaves empty
    holders: tuple[Holder, ...] = ()  # largest first
    counted_floor: float | None = field(name="counted_floor_bytes_per_step", default=None)  # within the pools
    in_jumps: bool = False  # the leak comes now and then, not at every step
    evidence: Grounds | None = None  # None if it is no leak, and in a result of an earlier release
    doubts: tuple[Note, ...] = ()  # why it is inconclusive, or why a leak may have a holder that was missed
    remarks: tuple[Note, ...] = ()
    rules: tuple[str, ...] = ()  # the names of those that applied, in their order
    balance: tuple[Balance, ...] = ()  # of the whole tree, and then of each process if there are several

    def __post_init__(self) -> None:
        if self.verdict is Verdict.LEAK and not self.findings:
            raise ValueError("it is a leak with no findings")

    @property
    def cause(self) -> Cause | None:
        return self.findings[0].cause if self.findings else None

    @property
    def doubt_codes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(doubt.code) for doubt in self.doubts))

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is Verdict.LEAK and finding.rate]
