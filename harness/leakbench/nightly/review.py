"""Compares a night's results with what is known, and confirms each change before it counts."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, structs

from leakbench.asv.tracks import Track
from leakbench.errors import LeakbenchError
from leakbench.nightly.changes import Kind, Known, change_in, confirmed_change
from leakbench.nightly.ledger import Change, Finding, Ledger, read_ledger
from leakbench.nightly.tonight import Night
from leakbench.report import write_report
from leakbench.results import Result
from leakbench.results.describe import outcome_text
from leakbench.results.packages import package_changes
from leakbench.terms import Status


class Row(Struct, frozen=True):
    """How one track came out."""

    track: Track
    result: Result
    change: Change | None
    unconfirmed: Kind | None  # seen in one process, and not in the other


class Review(Struct, frozen=True):
    case: str
    rows: tuple[Row, ...]
    finding: Finding | None
    ledger: Ledger  # to be stored once the finding has been told


def review_case(night: Night, tracks: Sequence[Track]) -> Review:
    case = tracks[0].case.name
    ledger = read_ledger(night.history, case)
    known, rows = dict(ledger.known), []
    for track in tracks:
        if night.measurements(track):
            row, known[track.name] = _review_track(night, track, _known(night, track, ledger), tracks)
            rows.append(row)
    changes = sorted((row.change for row in rows if row.change), key=lambda each: list(Kind).index(each.kind))
    finding = Finding(case=case, night=night.day, changes=tuple(changes)) if changes else None
    findings = (*ledger.findings, finding) if finding else ledger.findings
    return Review(case, tuple(rows), finding, Ledger(known=known, findings=findings))


def _known(night: Night, track: Track, ledger: Ledger) -> Known:
    """On a first night, or once the case has changed what a step is: the newest pinned release."""
    step = track.target().step
    known = ledger.known.get(track.name)
    if known and known.reference and known.reference.step == step:
        return known
    pinned = night.history.latest(track.pinned[-1], track.name)
    if pinned and pinned.decided and pinned.step == step:
        return _accept(pinned, track.pinned[-1].name, reference=None)
    return Known()


def _accept(result: Result, revision: str, reference: Result | None) -> Known:
    return Known(
        reference=reference or structs.replace(result, series=None, environment=None),
        last_good=structs.replace(result, series=None),
        last_good_revision=revision,
    )


def _review_track(night: Night, track: Track, known: Known, siblings: Sequence[Track]) -> tuple[Row, Known]:
    results = night.measurements(track)
    suspected = change_in(results[-1], known)
    if suspected and not _confirmation_taken(results, known) and night.can_measure(track):
        night.measure(track, results[-1].release)
        results = night.measurements(track)
    result, kind = results[-1], confirmed_change(results, known)
    revision = night.revision(track).name

    if kind is Kind.BROKEN:
        updated = structs.replace(known, broken=True)
    elif kind or (result.decided and not change_in(result, known)):
        updated = _accept(result, revision, reference=None if kind else known.reference)
    else:
        updated = known
    if kind in (None, Kind.SLOWER):
        unconfirmed = suspected if kind is None and suspected is not Kind.SLOWER else None
        return Row(track, result, None, unconfirmed), updated
    leaks = kind in (Kind.NEW_LEAK, Kind.CONTROL_GROWS)
    replay = night.history.replay_command(night.revision(track), track.name)
    change = Change(
        kind=kind,
        variant=track.variant,
        device=track.device,
        library=track.library,
        release=result.release or "",
        before=outcome_text(known.reference) if known.reference else "never measured",
        after=outcome_text(result),
        since=known.last_good_revision,
        packages=package_changes(known.last_good, result),
        replay=replay if result.environment else None,
        report=_bundle(night, track, result, siblings) if leaks else None,
    )
    return Row(track, result, change, None), updated


def _confirmation_taken(results: list[Result], known: Known) -> bool:
    """By a shard, or by a run that was killed before it could report."""
    return confirmed_change(results, known) is not None and results[-1].release == results[-2].release


def _bundle(night: Night, track: Track, result: Result, siblings: Sequence[Track]) -> str | None:
    stack = result.environment.stack if result.environment else None
    target = structs.replace(track.target(result.release), stack=stack)
    within = Path("reports", str(night.day), f"{track.name}-{result.release}")
    folder = night.history.root / within
    if not folder.exists() and night.can_measure(track):
        stored = [
            each
            for sibling in siblings
            for revision in [*sibling.pinned, night.revision(sibling)]
            if (each := night.history.latest(revision, sibling.name)) and each.status is Status.MEASURED
        ]
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            report = write_report(target, partial, night.settings, night.progress, known=stored)
            if report.files:
                partial.rename(folder)
            if report.exit_code:
                night.problems.append(" ".join([f"The report on {track.name} fell short.", *report.warnings]))
        except LeakbenchError as error:
            night.problems.append(f"Could not write the report on {track.name}. {error}")
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return str(within) if folder.exists() else None
