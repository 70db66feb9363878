"""The stored form of a measurement: format 1. Keys may be added; none may change or go."""

from datetime import datetime

from msgspec import Struct, structs

from leakbench.catalog import Expectation, StackSpec, Step
from leakbench.errors import LeakbenchError, MachineError, UsageError
from leakbench.measure.series import Series
from leakbench.stacks.model import Package
from leakbench.terms import Cause, Device, Status, Verdict
from leakbench.verdict.model import Judgement

FORMAT = 1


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


class Result(Struct, frozen=True, kw_only=True):
    case: str | None
    variant: str | None
    release: str | None
    device: Device | None
    status: Status
    reason: str | None = None  # why it was skipped or failed
    usage_error: bool = False  # the failure is a mistake in the command or in a file
    machine_error: bool = False  # the network or the disk failed, which says nothing about the library
    verdict: Verdict | None = None
    cause: Cause | None = None
    steps: int | None = None
    bytes_per_step: float | None = None
    bytes_per_second: float | None = None  # from `watch`
    exit_status: int | None = None  # of the watched command; minus the signal that killed it
    seconds_left: float | None = None  # until the watched command's leak would have reached a limit
    library: str | None = None
    workload: str | None = None  # FILE.py:FUNCTION, for a function that is not a case
    step: Step = Step()
    control: bool = False
    expectation: Expectation | None = None
    started: datetime | None = None
    duration_s: float | None = None
    judgement: Judgement | None = None
    environment: Environment | None = None
    series: Series | None = None

    def __post_init__(self) -> None:
        """Whatever compares or describes a verdict relies on its evidence, whichever file it came from."""
        if self.verdict and self.judgement is None:
            raise ValueError(f"{self.name} has a verdict and no judgement")
        if self.verdict is Verdict.LEAK and self.judgement and not self.judgement.findings:
            raise ValueError(f"{self.name} is a leak with no findings")

    @property
    def name(self) -> str:
        return f"{self.case}:{self.variant}"

    def failed_with(self, error: LeakbenchError) -> "Result":
        return structs.replace(
            self,
            status=Status.ERROR,
            reason=str(error),
            usage_error=isinstance(error, UsageError),
            machine_error=isinstance(error, MachineError),
        )

    @property
    def decided(self) -> bool:
        return self.verdict not in (None, Verdict.INCONCLUSIVE)

    @property
    def clean(self) -> bool:
        """It was decided, and is no leak."""
        return self.decided and self.verdict is not Verdict.LEAK

    @property
    def failed(self) -> bool:
        """It should have been decided and was not, or it failed after showing a leak."""
        return self.status is not Status.SKIPPED and (not self.decided or self.reason is not None)

    @property
    def unexpected(self) -> bool:
        """It was decided, and differs from an expectation that someone has observed."""
        if not self.decided or self.expectation is None:
            return False
        return self.expectation.verified and self.verdict not in self.expectation.verdicts


class Boundary(Struct, frozen=True):
    """The neighbouring releases between which `bisect` saw the verdict change."""

    before: str
    after: str


class ResultFile(Struct, frozen=True, omit_defaults=True):
    format: int
    results: list[Result]
    boundary: Boundary | None = None
