"""The outcome of a run. `stored.py` has the form in which it is written."""

from datetime import date, datetime
from enum import Enum, auto

from msgspec import Struct, structs

from leakbench.catalog import Evidence, Expectation, StackSpec, Step
from leakbench.errors import Exit, LeakbenchError, MachineError, UsageError
from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Finding, Judgement
from leakbench.model.peak import Peak
from leakbench.model.series import Series
from leakbench.model.terms import Cause, Device, Verdict
from leakbench.results.evidence import compare
from leakbench.stacks.model import Package


class Environment(Struct, frozen=True, kw_only=True):
    """No user name, host name or variable of the caller's: results are attached to public reports."""

    leakbench: str
    kernel: str
    architecture: str
    libc: str
    cpu_count: int | None
    memory_bytes: int
    gpu: str | None = None
    python: str | None = None
    packages: tuple[Package, ...] = ()
    stack: StackSpec | None = None  # None for an interpreter that leakbench did not build
    env: dict[str, str] = {}  # what the case sets
    lock: str | None = None  # a digest of the stack's lock, if it was built from one
    harness: str | None = None  # for a case: a digest of leakbench's code, which changes between releases too


class Fault(Enum):
    WORKLOAD = auto()  # or its packages
    USAGE = auto()  # a mistake in the command or in a file
    MACHINE = auto()  # the network or the disk failed, which says nothing about the library


class Skipped(Struct, frozen=True):
    reason: str


class Failed(Struct, frozen=True):
    reason: str
    fault: Fault = Fault.WORKLOAD
    so_far: Judgement | None = None  # what the samples before the failure showed

    @classmethod
    def of(cls, error: LeakbenchError, so_far: Judgement | None = None) -> "Failed":
        faults = {UsageError: Fault.USAGE, MachineError: Fault.MACHINE}
        fault = next((faults[kind] for kind in faults if isinstance(error, kind)), Fault.WORKLOAD)
        return cls(str(error), fault, so_far)


class Judged(Struct, frozen=True):
    judgement: Judgement
    reason: str | None = None  # of a failure that came after a leak had shown


class Run(Struct, frozen=True, kw_only=True):
    outcome: Skipped | Failed | Judged
    started: datetime | None = None
    duration_s: float = 0
    environment: Environment | None = None  # None if no stack could be built
    series: Series | None = None  # None in old nightly results, which drop it to save space
    attribution: Attribution | None = None  # None without --explain
    masked: tuple[str, ...] = ()  # the kinds of secret that were taken out of it; "$NAME" for a variable's

    @property
    def judgement(self) -> Judgement | None:
        return self.outcome.judgement if isinstance(self.outcome, Judged) else None

    @property
    def verdict(self) -> Verdict | None:
        return self.judgement.verdict if self.judgement else None

    @property
    def cause(self) -> Cause | None:
        return self.judgement.cause if self.judgement else None

    @property
    def leak_findings(self) -> list[Finding]:
        return self.judgement.leaks if self.judgement else []

    @property
    def fault(self) -> Fault | None:
        return self.outcome.fault if isinstance(self.outcome, Failed) else None

    @property
    def reason(self) -> str | None:
        return self.outcome.reason

    @property
    def skipped(self) -> bool:
        return isinstance(self.outcome, Skipped)

    @property
    def decided(self) -> bool:
        return self.verdict not in (None, Verdict.INCONCLUSIVE)

    @property
    def leaks(self) -> bool:
        return self.verdict is Verdict.LEAK

    @property
    def clean(self) -> bool:
        return self.decided and not self.leaks

    @property
    def failed(self) -> bool:
        """Whether it got no clear verdict although it was not skipped, or failed after showing a leak."""
        return not self.skipped and (not self.decided or self.reason is not None)

    @property
    def exit_code(self) -> Exit:
        """For a command to which any leak is a finding."""
        if self.fault is Fault.USAGE:
            return Exit.USAGE
        return Exit.FINDING if self.leaks else Exit.UNMEASURED if self.failed else Exit.OK


class Watched(Run, frozen=True, kw_only=True):
    """A command that was watched. Its rates are per second."""

    exit_status: int | None = None  # minus the signal that killed it
    seconds_left: float | None = None  # until its leak would have reached a limit
    next_limit: str | None = None  # which that is, such as "the machine's memory is full"
    peak: Peak | None = None  # None in a result of an earlier release
    running: bool = False  # the watching had not ended, so this is the verdict so far


class Result(Run, frozen=True, kw_only=True):
    """A workload that was stepped. Its rates are per step."""

    case: str
    variant: str
    device: Device = Device.CPU
    library: str | None = None
    release: str | None = None
    workload: str | None = None  # FILE.py:FUNCTION, for a function that is not a case
    workload_digest: str | None = None  # None in a result of an earlier release
    step: Step = Step()
    steps: int = 0
    control: bool = False
    expectation: Expectation | None = None
    reused_from: date | None = None  # the night that measured it, if a later night has taken it over

    @property
    def name(self) -> str:
        return f"{self.case}:{self.variant}"

    @property
    def bytes_per_step(self) -> float:
        return self.judgement.growth.value if self.judgement and self.judgement.growth else 0

    @property
    def evidence(self) -> Evidence | None:
        """What its case says is behind this verdict."""
        if self.expectation and self.verdict is min(
            self.expectation.verdicts, key=lambda verdict: verdict.rank
        ):
            return self.expectation.evidence
        return None

    @property
    def compared_evidence(self) -> tuple[Evidence, Evidence]:
        """The parts that it contradicts, and those that it could not check."""
        if not (self.evidence and self.judgement):
            return Evidence(), Evidence()
        counted = not (self.series and self.series.uncounted)
        return compare(self.evidence, self.judgement, self.attribution, counted)

    @property
    def unexpected(self) -> bool:
        return self.unexpected_verdict or self.compared_evidence[0] != Evidence()

    @property
    def unexpected_verdict(self) -> bool:
        """It was decided, and differs from an expectation that someone has observed."""
        if not self.decided or self.expectation is None:
            return False
        return self.expectation.verified and self.verdict not in self.expectation.verdicts

    @property
    def exit_code_as_a_case(self) -> Exit:
        """For `run`, where the finding is a verdict or evidence that the case does not expect."""
        if self.fault:
            return self.exit_code
        if self.unexpected:
            return Exit.FINDING
        excused = self.expectation is not None and not self.expectation.verified and not self.reason
        return Exit.UNMEASURED if self.failed and not excused else Exit.OK

    def failed_with(self, error: LeakbenchError) -> "Result":
        return structs.replace(self, outcome=Failed.of(error))
