"""Splits a night over several machines, and joins what they measured."""

import filecmp
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timezone
from pathlib import Path

from msgspec import Struct, field

from leakbench.errors import UsageError
from leakbench.files import read_json, write_json
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History, to_keep
from leakbench.results import Result
from leakbench.sharding import Shard, copy_whole

FORMAT = 1
PLAN_FILE = "night.json"


def share_of(shard: Shard, scenarios: Sequence[Scenario]) -> list[Scenario]:
    """Whole libraries, as a stack belongs to one: the largest first, each to the lightest shard."""
    sizes: Counter[str] = Counter(scenario.library for scenario in scenarios)
    loads, mine = [0] * shard.count, set()
    for library in sorted(sizes, key=lambda name: (-sizes[name], name)):
        lightest = loads.index(min(loads))
        loads[lightest] += sizes[library]
        if lightest + 1 == shard.index:
            mine.add(library)
    return [scenario for scenario in scenarios if scenario.library in mine]


class NightPlan(Struct, frozen=True, kw_only=True):
    """What the last run in a folder set out to do, which tells a merge what to expect."""

    format: int = FORMAT
    night: date
    machine: str
    shard: Shard
    scenarios: tuple[str, ...] = field(name="tracks")
    problems: tuple[str, ...] = ()


def write_plan(folder: Path, plan: NightPlan) -> None:
    write_json(folder / PLAN_FILE, plan)


def read_plan(folder: Path) -> NightPlan:
    path = folder / PLAN_FILE
    if not path.is_file():
        raise UsageError(f"{folder} has no {PLAN_FILE}. Name a folder that `leakbench nightly --out` wrote.")
    return read_json(path, NightPlan, FORMAT, "Run that shard again.")


def merge_shard(history: History, folder: Path) -> None:
    """Adds a shard's measurements and report bundles. Doing so twice changes nothing."""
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
    history.unreadable.update(shard.unreadable)
    for bundle in folder.glob("reports/*/[!.]*"):
        copy_whole(bundle, history.root / bundle.relative_to(folder))


def _when(result: Result) -> tuple[datetime, float]:
    return result.started or datetime.min.replace(tzinfo=timezone.utc), result.duration_s
