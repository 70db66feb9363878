"""Compares a night's results with what is known, and confirms each change before it counts."""

import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from msgspec import Struct, structs

from leakbench.errors import Exit, LeakbenchError
from leakbench.history.scenarios import Scenario
from leakbench.nightly.changes import Baseline, ChangeKind, change_in, confirmed_change
from leakbench.nightly.ledger import Change, Ledger, NightlyFinding, read_ledger
from leakbench.nightly.measuring import Night
from leakbench.nightly.proposals import Proposal
from leakbench.nightly.sweeps.findings import SweepReview
from leakbench.report import write_report
from leakbench.results import Result
from leakbench.results.packages import package_changes
from leakbench.text.describe import outcome_text
from leakbench.text.grounds import grounds_text
from leakbench.text.summary import holder_rows, site_rows
from leakbench.wording import counted


class ReviewRow(Struct, frozen=True):
    """How one scenario came out."""

    scenario: Scenario
    result: Result
    change: Change | None
    unconfirmed: ChangeKind | None  # seen in one process, and not in the other


class Review(Struct, frozen=True):
    case: str
    rows: tuple[ReviewRow, ...]
    finding: NightlyFinding | None
    ledger: Ledger  # to be stored once the finding has been reported


class Outcome(Struct, frozen=True, kw_only=True):
    """The result of the whole nightly run."""

    night: date
    findings: tuple[NightlyFinding, ...] = ()  # new in this run
    earlier: tuple[NightlyFinding, ...] = ()  # of the last few nights
    rows: tuple[ReviewRow, ...] = ()
    swept: SweepReview = SweepReview()
    proposals: tuple[Proposal, ...] = ()  # updates to what the cases know
    without_gpu: tuple[Scenario, ...] = ()
    problems: tuple[str, ...] = ()  # what could not be done
    bad_files: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()  # with the pinned releases that were filled in

    @property
    def unmeasured(self) -> list[ReviewRow]:
        return [row for row in self.rows if row.result.failed and not row.change]

    @property
    def titles(self) -> list[str]:
        """The titles of this run's new findings, from cases and from sweeps."""
        return [
            *(finding.title for finding in self.findings),
            *(finding.title for finding in self.swept.findings),
        ]

    @property
    def exit_code(self) -> Exit:
        if self.bad_files:
            return Exit.USAGE
        if self.titles:
            return Exit.FINDING
        return Exit.UNMEASURED if self.problems or self.unmeasured else Exit.OK

    @property
    def headline(self) -> str:
        news = counted(len(self.titles), "new finding") if self.titles else "no new finding"
        trouble = len(self.problems) + len(self.bad_files) + len(self.unmeasured)
        return f"{news}, and {counted(trouble, 'problem')}" if trouble else news


def review_case(night: Night, scenarios: Sequence[Scenario]) -> Review:
    case = scenarios[0].case.name
    ledger = read_ledger(night.history, case)
    baselines, rows = dict(ledger.known), []
    for scenario in scenarios:
        if night.measurements(scenario):
            baseline = _baseline(night, scenario, ledger)
            row, baselines[scenario.name] = _review_scenario(night, scenario, baseline, scenarios)
            rows.append(row)
    changes = [row.change for kind in ChangeKind for row in rows if row.change and row.change.kind is kind]
    finding = NightlyFinding(case=case, night=night.day, changes=tuple(changes)) if changes else None
    findings = (*ledger.findings, finding) if finding else ledger.findings
    return Review(case, tuple(rows), finding, Ledger(known=baselines, findings=findings))


def _baseline(night: Night, scenario: Scenario, ledger: Ledger) -> Baseline:
    """On a first night, or after the case has changed, the newest pinned release is the baseline."""
    baseline = ledger.known.get(scenario.name)
    if baseline and baseline.reference and scenario.is_current(baseline.reference):
        return baseline
    if baseline and baseline.reference and baseline.reference.workload_digest is None:
        # An earlier release stored it. It cannot show a change, but it shows what has been reported already.
        tonight = night.measurements(scenario)[-1]
        if baseline.reference.step == tonight.step and not change_in(tonight, baseline):
            if not tonight.decided:
                return baseline
            return _accept(tonight, night.revision(scenario).name, reference=None)
    pinned = night.history.latest(scenario.pinned[-1], scenario.name)
    if pinned and pinned.decided and scenario.is_current(pinned):
        return _accept(pinned, scenario.pinned[-1].name, reference=None)
    return Baseline()


def _accept(result: Result, revision: str, reference: Result | None) -> Baseline:
    return Baseline(
        reference=reference or structs.replace(result, series=None, environment=None),
        last_good=structs.replace(result, series=None),
        last_good_revision=revision,
    )


def _review_scenario(
    night: Night, scenario: Scenario, baseline: Baseline, siblings: Sequence[Scenario]
) -> tuple[ReviewRow, Baseline]:
    results = night.measurements(scenario)
    suspected = change_in(results[-1], baseline)
    if suspected and not _confirmation_taken(results, baseline) and night.can_measure(scenario):
        night.measure_again(scenario, results[-1].release)
        results = night.measurements(scenario)
    result, kind = results[-1], confirmed_change(results, baseline)
    revision = night.revision(scenario).name

    if kind is ChangeKind.BROKEN:
        updated = structs.replace(baseline, broken=True)
    elif kind or (result.decided and not change_in(result, baseline)):
        updated = _accept(result, revision, reference=None if kind else baseline.reference)
    else:
        updated = baseline
    if kind in (None, ChangeKind.SLOWER):
        unconfirmed = suspected if kind is None and suspected is not ChangeKind.SLOWER else None
        return ReviewRow(scenario, result, None, unconfirmed), updated
    leaks = kind in (ChangeKind.NEW_LEAK, ChangeKind.CONTROL_GROWS)
    replay = night.history.replay_command(night.revision(scenario), scenario.name)
    report, explained = _bundle(night, scenario, result, siblings) if leaks else (None, result)
    change = Change(
        kind=kind,
        variant=scenario.variant,
        device=scenario.device,
        library=scenario.library,
        release=result.release or "",
        before=outcome_text(baseline.reference) if baseline.reference else "never measured",
        after=outcome_text(result),
        since=baseline.last_good_revision,
        packages=package_changes(baseline.last_good, result),
        replay=replay if result.environment else None,
        report=report,
        evidence=_evidence_of(explained),
    )
    return ReviewRow(scenario, result, change, None), updated


def _evidence_of(result: Result) -> tuple[str, ...]:
    lines = [f"{label}: {text}" for label, text in (*holder_rows(result), *site_rows(result))]
    if grounds := grounds_text(result):
        lines.append(f"evidence: {grounds}")
    return tuple(lines)


def _confirmation_taken(results: list[Result], baseline: Baseline) -> bool:
    """Whether a shard, or a run that was killed before it could report, has already measured twice."""
    return confirmed_change(results, baseline) is not None and results[-1].release == results[-2].release


def _bundle(
    night: Night, scenario: Scenario, result: Result, siblings: Sequence[Scenario]
) -> tuple[str | None, Result]:
    """The report's folder, and the result with what the report's tracing pass found."""
    stack = result.environment.stack if result.environment else None
    target = structs.replace(scenario.target(result.release), stack=stack)
    name = f"{scenario.name}-{result.release}"
    if not all(map(scenario.is_current, night.history.read(night.revision(scenario), scenario.name))):
        name += (
            f"-{result.workload_digest}"  # an earlier run of this day may have reported on the old workload
        )
    within = Path("reports", str(night.day), name)
    folder = night.history.root / within
    if not folder.exists() and night.can_measure(scenario):
        stored = [
            latest
            for sibling in siblings
            for revision in [*sibling.pinned, night.revision(sibling)]
            if (latest := night.history.latest(revision, sibling.name)) and latest.judgement
        ]
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            with night.disk.room_for(stack):
                report = write_report(
                    target, partial, night.options.settings, night.options.progress, known=stored
                )
            result = report.result
            if report.files:
                partial.rename(folder)
            if report.exit_code:
                night.problems.append(
                    " ".join([f"The report on {scenario.name} is incomplete.", *report.warnings])
                )
        except LeakbenchError as error:
            night.problems.append(f"Could not write the report on {scenario.name}. {error}")
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return str(within) if folder.exists() else None, result
