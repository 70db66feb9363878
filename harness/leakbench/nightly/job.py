"""The whole job: measure or merge, review, then write the summary and the site."""

from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path

from msgspec import Struct, structs

from leakbench.asv.history import History
from leakbench.asv.revisions import Revision
from leakbench.asv.tracks import Track, tracks_of
from leakbench.catalog import Case, load_case, load_cases
from leakbench.errors import LeakbenchError, UsageError
from leakbench.files import write_atomically
from leakbench.nightly.folder import drop_old_series, own_folder, refuse_going_back
from leakbench.nightly.junit import junit_xml
from leakbench.nightly.ledger import RECENT, findings_since, write_ledger
from leakbench.nightly.outcome import Outcome
from leakbench.nightly.review import review_case
from leakbench.nightly.shards import (
    Receipt,
    Shard,
    absorb,
    missing_shards,
    read_receipt,
    shard_folders,
    write_receipt,
)
from leakbench.nightly.summary import summary_markdown
from leakbench.nightly.tonight import Night
from leakbench.progress import Progress, silent
from leakbench.results import Result
from leakbench.results.describe import outcome_text
from leakbench.runner import Settings
from leakbench.site.publish import publish_site
from leakbench.stacks.freshness import today
from leakbench.terms import Device


class Job(Struct, frozen=True, kw_only=True):
    out: Path
    cases: Sequence[str] = ()
    settings: Settings = Settings()
    progress: Progress = silent
    show: Callable[[Revision, Result], None] = lambda revision, result: None


def run_night(
    job: Job, day: date | None = None, shard: Shard | None = None, device: Device | None = None
) -> Outcome:
    day, shard = day or today(), shard or Shard()
    if day > today():
        raise UsageError(f"{day} has not come yet. Leave --night out for today, {today()} in UTC.")
    cases, bad_files = _cases(job.cases)
    history = History(job.out)
    night = Night(history, day, job.settings, job.progress, job.show)
    wanted = tracks_of(cases, [device] if device else Device)
    tracks = shard.share_of([track for track in wanted if night.can_measure(track)])
    with own_folder(job.out):
        refuse_going_back(history, day, tracks)
        receipt = Receipt(
            night=day, machine=history.machine, shard=shard, tracks=tuple(t.name for t in tracks)
        )
        write_receipt(job.out, receipt)
        measured = []
        for track in tracks:
            night.fill_in(track)
            if night.measure(track):
                measured.append(track)
        write_receipt(job.out, structs.replace(receipt, problems=tuple(night.problems)))
        without_gpu = [track for track in wanted if not night.can_measure(track)]
        return _conclude(night, measured, bad_files, without_gpu)


def merge_night(job: Job, folders: Sequence[Path]) -> Outcome:
    cases, bad_files = _cases(job.cases)
    receipts: dict[Path, Receipt] = {}
    for folder in shard_folders(folders):
        try:
            receipts[folder] = read_receipt(folder)
        except UsageError as error:
            bad_files.append(str(error))
    if not receipts:
        raise UsageError("\n".join(bad_files))
    runs = sorted({(receipt.night, receipt.machine) for receipt in receipts.values()})
    if len(runs) > 1:
        listed = ", ".join(f"{day} on {machine}" for day, machine in runs)
        raise UsageError(f"These are shards of different nights: {listed}. Merge one night at a time.")
    day, machine = runs[0]
    history = History(job.out, machine)
    night = Night(history, day, job.settings, job.progress, job.show)
    planned = {name for receipt in receipts.values() for name in receipt.tracks}
    tracks = [track for track in tracks_of(cases) if track.name in planned]
    with own_folder(job.out):
        refuse_going_back(history, day, tracks)
        for folder, receipt in receipts.items():
            absorb(history, folder)
            night.problems += receipt.problems
        night.problems += [f"Shard {each} is missing." for each in missing_shards(list(receipts.values()))]
        if absent := [track.name for track in tracks if not night.measurements(track)]:
            night.problems.append(f"No shard has a result for {', '.join(absent)}.")
        if not job.cases and (strangers := sorted(planned - {track.name for track in tracks})):
            night.problems.append(
                f"No case here has {', '.join(strangers)}. Set LEAKBENCH_CASES as the shards did."
            )
        write_receipt(
            job.out, Receipt(night=day, machine=machine, shard=Shard(), tracks=tuple(sorted(planned)))
        )
        followed = {track.case.name for track in tracks}
        without_gpu = [
            track
            for track in tracks_of(cases, [Device.CUDA])
            if track.case.name in followed and track.name not in planned
        ]
        return _conclude(night, tracks, bad_files, without_gpu)


def _conclude(night: Night, tracks: list[Track], bad_files: list[str], without_gpu: list[Track]) -> Outcome:
    history = night.history
    by_case: dict[str, list[Track]] = {}
    for track in tracks:
        by_case.setdefault(track.case.name, []).append(track)
    reviews = [review_case(night, its_tracks) for its_tracks in by_case.values()]
    night.problems += _failed_pins(history, tracks)
    drop_old_series(history)
    night.progress("publishing the site")
    try:
        publish_site(history)
    except LeakbenchError as error:
        night.problems.append(str(error))
    rows = tuple(row for review in reviews for row in review.rows)
    outcome = Outcome(
        night=night.day,
        findings=tuple(review.finding for review in reviews if review.finding),
        earlier=tuple(findings_since(history, night.day - RECENT)),
        rows=rows,
        without_gpu=tuple(without_gpu),
        problems=tuple(night.problems),
        bad_files=(*bad_files, *history.unreadable.values()),
        results=(*night.results, *(row.result for row in rows if row.result not in night.results)),
    )
    write_atomically(history.root / "summary.md", summary_markdown(outcome))
    write_atomically(history.root / "junit.xml", junit_xml(outcome))
    # Last, so that a run killed before this point tells its findings again, rather than never.
    for review in reviews:
        write_ledger(history, review.case, review.ledger)
    return outcome


def _cases(names: Sequence[str]) -> tuple[list[Case], list[str]]:
    if names:
        return [load_case(name) for name in dict.fromkeys(names)], []
    cases, errors = load_cases()
    return cases, [str(error) for error in errors]


def _failed_pins(history: History, tracks: Sequence[Track]) -> list[str]:
    return [
        f"{track.name} on {revision.name}: {outcome_text(result)}"
        for track in tracks
        for revision in track.pinned
        if (result := history.latest(revision, track.name)) and result.failed
    ]
