"""Result files, in format 1. Keys may be added; none may change or go."""

from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, structs

from leakbench.catalog import Expectation, Step
from leakbench.errors import UsageError
from leakbench.files import read_json, write_json
from leakbench.model.attribution import Attribution, Site
from leakbench.model.judgement import Grounds, Holder, Judgement
from leakbench.model.peak import Peak
from leakbench.model.series import Series
from leakbench.model.terms import Cause, Device, Verdict
from leakbench.results.runs import Environment, Failed, Fault, Judged, Result, Run, Skipped, Watched

FORMAT = 1
_REMEDY = "Run the measurement again to get a new file."


class Stored(Struct, frozen=True, kw_only=True):
    """One flat record serves every kind of run. docs/commands.md describes its keys."""

    case: str | None = None
    variant: str | None = None
    release: str | None = None
    device: Device | None = None
    status: Literal["measured", "skipped", "error"]
    reason: str | None = None
    usage_error: bool = False
    machine_error: bool = False
    verdict: Verdict | None = None
    cause: Cause | None = None
    evidence: Grounds | None = None
    doubts: tuple[str, ...] = ()  # the codes of those in the judgement
    steps: int | None = None
    bytes_per_step: float | None = None
    bytes_per_second: float | None = None
    exit_status: int | None = None
    seconds_left: float | None = None
    next_limit: str | None = None
    peak: Peak | None = None
    running: bool = False
    library: str | None = None
    workload: str | None = None
    workload_digest: str | None = None
    step: Step = Step(name="second")
    control: bool = False
    expectation: Expectation | None = None
    reused_from: date | None = None
    started: datetime | None = None
    duration_s: float | None = None
    judgement: Judgement | None = None
    holders: tuple[Holder, ...] = ()  # as in the judgement
    sites: tuple[Site, ...] | None = None  # as in the attribution
    attribution: Attribution | None = None
    environment: Environment | None = None
    series: Series | None = None
    masked: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Whatever compares or describes a verdict relies on its evidence, whichever file it came from."""
        if self.status == "measured" and self.judgement is None:
            raise ValueError(f"{self.case}:{self.variant} has a verdict and no judgement")
        if self.judgement and self.verdict not in (None, self.judgement.verdict):
            raise ValueError(f"{self.case}:{self.variant} has a verdict that differs from its judgement")

    @classmethod
    def of(cls, run: Run) -> "Stored":
        fields = structs.asdict(run)
        outcome, judgement = fields.pop("outcome"), run.judgement
        if run.attribution:  # it was masked already if another process read the trace
            fields["masked"] = tuple(sorted({*run.masked, *run.attribution.masked}))
        rate = "bytes_per_step" if isinstance(run, Result) else "bytes_per_second"
        fields[rate] = judgement.growth.value if judgement and judgement.growth else None
        if isinstance(run, Result) and not (run.steps or run.series):
            del fields["steps"]
        return cls(
            status="measured" if judgement else "skipped" if run.skipped else "error",
            reason=run.reason,
            usage_error=run.fault is Fault.USAGE,
            machine_error=run.fault is Fault.MACHINE,
            verdict=run.verdict,
            cause=run.cause,
            evidence=judgement.evidence if judgement else None,
            doubts=judgement.doubt_codes if judgement else (),
            holders=judgement.holders if judgement else (),
            sites=run.attribution.sites if run.attribution else None,
            judgement=outcome.so_far if isinstance(outcome, Failed) else judgement,
            **fields,
        )

    def result(self) -> Result:
        if not (self.case and self.variant):
            raise UsageError(f"A stored result does not name its case and variant. {_REMEDY}")
        return Result(**self._fields(Result))

    def run(self) -> Run:
        return self.result() if self.case else Watched(**self._fields(Watched))

    def _fields(self, kind: type[Run]) -> dict[str, Any]:
        fields = {name: getattr(self, name, None) for name in kind.__struct_fields__}
        if self.status == "measured" and self.judgement:
            fields["outcome"] = Judged(self.judgement, self.reason)
        elif self.status == "skipped":
            fields["outcome"] = Skipped(self.reason or "")
        else:
            other = Fault.MACHINE if self.machine_error else Fault.WORKLOAD
            fields["outcome"] = Failed(
                self.reason or "", Fault.USAGE if self.usage_error else other, self.judgement
            )
        return {name: value for name, value in fields.items() if value is not None}


class Boundary(Struct, frozen=True):
    """The neighbouring releases between which `bisect` saw the verdict change."""

    before: str
    after: str


class ResultFile(Struct, frozen=True, omit_defaults=True):
    format: int
    results: list[Stored]
    boundary: Boundary | None = None


def result_file(runs: Sequence[Run], boundary: Boundary | None = None) -> ResultFile:
    return ResultFile(FORMAT, list(map(Stored.of, runs)), boundary)


def write_results(path: Path, runs: Sequence[Run], boundary: Boundary | None = None) -> None:
    write_json(path, result_file(runs, boundary))


def read_runs(path: Path) -> list[Run]:
    return [stored.run() for stored in read_json(path, ResultFile, FORMAT, _REMEDY).results]


def read_results(path: Path) -> list[Result]:
    """The results in a file, without any that `watch` wrote."""
    return [run for run in read_runs(path) if isinstance(run, Result)]
