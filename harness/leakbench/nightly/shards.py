"""What each shard of a night set out to do, and joining what they measured."""

import filecmp
from collections.abc import Collection
from datetime import date, datetime, timezone
from pathlib import Path

from msgspec import Struct, field

from leakbench.errors import UsageError
from leakbench.files import read_json, write_json
from leakbench.history.store import History, to_keep
from leakbench.history.sweeps import outcomes_path, read_sweeps, swept_libraries, write_sweep_record
from leakbench.results import Result
from leakbench.sharding import Shard, copy_whole, missing_shards
from leakbench.sweep.journal import merge_journal

FORMAT = 1
PLAN_FILE = "night.json"


class NightPlan(Struct, frozen=True, kw_only=True):
    """What the last run in a folder set out to do, which tells a merge what to expect."""

    format: int = FORMAT
    night: date
    machine: str
    shard: Shard
    scenarios: tuple[str, ...] = field(name="tracks")
    problems: tuple[str, ...] = ()
    sweeps: tuple[str, ...] = ()  # the libraries that it was to sweep, as far as the budget allowed
    swept: bool = False  # their sweeps were not interrupted
    left_to_others: tuple[str, ...] = ()  # the libraries of the other shards
    libraries: tuple[str, ...] = ()


def write_plan(folder: Path, plan: NightPlan) -> None:
    write_json(folder / PLAN_FILE, plan)


def read_plan(folder: Path) -> NightPlan:
    path = folder / PLAN_FILE
    if not path.is_file():
        raise UsageError(f"{folder} has no {PLAN_FILE}. Name a folder that `leakbench nightly --out` wrote.")
    return read_json(path, NightPlan, FORMAT, "Run that shard again.")


def gaps(plans: Collection[NightPlan]) -> list[str]:
    """A sentence for each part of the work that the shards did not do."""
    missing = missing_shards(plan.shard for plan in plans)
    taken = {name for plan in plans for name in plan.libraries}
    untaken = sorted({name for plan in plans for name in plan.left_to_others} - taken)
    if untaken and not missing:
        missing.append(
            f"No shard took {', '.join(untaken)}, since the shards split the work differently. "
            "Give them all the same arguments and the same cases."
        )
    stopped = [plan.shard for plan in plans if plan.sweeps and not plan.swept]
    return missing + [
        f"Shard {shard.index}/{shard.count} was stopped before its sweeps ended." for shard in stopped
    ]


def merge_shard(history: History, folder: Path, night: date) -> None:
    """Adds a shard's measurements, sweeps and report bundles. Doing so twice changes nothing."""
    shard = History(folder, history.machine)
    for revision in shard.revisions():
        for name in shard.scenario_names(revision):
            source, destination = shard.path(revision, name), history.path(revision, name)
            if destination.exists() and filecmp.cmp(source, destination, shallow=False):
                continue
            ours = history.read(revision, name)
            seen = {_when(result) for result in ours}
            if new := [result for result in shard.read(revision, name) if _when(result) not in seen]:
                both = sorted([*ours, *new], key=_when)
                history.write(revision, name, to_keep(revision, both))
    _merge_sweeps(history, shard, night)
    history.unreadable.update(shard.unreadable)
    for bundle in folder.glob("reports/*/[!.]*"):
        copy_whole(bundle, history.root / bundle.relative_to(folder))


def _merge_sweeps(history: History, shard: History, night: date) -> None:
    for library in swept_libraries(shard):
        ours = {record.night: record for record in read_sweeps(history, library)}
        for record in read_sweeps(shard, library):
            same_night = ours.get(record.night)
            if same_night is None or same_night.duration_s < record.duration_s:
                write_sweep_record(history, record)
            if record.night == night:
                merge_journal(outcomes_path(shard, library), outcomes_path(history, library))


def _when(result: Result) -> tuple[datetime, float]:
    return result.started or datetime.min.replace(tzinfo=timezone.utc), result.duration_s
