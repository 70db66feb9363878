"""Splits a night over several machines, and joins what they measured."""

import filecmp
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timezone
from pathlib import Path

from msgspec import Struct, field

from leakbench.errors import MachineError, UsageError
from leakbench.files import read_json, write_json
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History, to_keep
from leakbench.results import Result

FORMAT = 1
_PLAN_FILE = "night.json"


class Shard(Struct, frozen=True):
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"{text!r} is not a shard. Write I/N, with I from 1 to N: --shard 2/4")
        return cls(int(match[1]), int(match[2]))

    def share_of(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        """Whole libraries, as a stack belongs to one: the largest first, each to the lightest shard."""
        sizes: Counter[str] = Counter(scenario.library for scenario in scenarios)
        loads, mine = [0] * self.count, set()
        for library in sorted(sizes, key=lambda name: (-sizes[name], name)):
            lightest = loads.index(min(loads))
            loads[lightest] += sizes[library]
            if lightest + 1 == self.index:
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
    write_json(folder / _PLAN_FILE, plan)


def read_plan(folder: Path) -> NightPlan:
    path = folder / _PLAN_FILE
    if not path.is_file():
        raise UsageError(f"{folder} has no {_PLAN_FILE}. Name a folder that `leakbench nightly --out` wrote.")
    return read_json(path, NightPlan, FORMAT, "Run that shard again.")


def shard_folders(paths: Sequence[Path]) -> list[Path]:
    """A path is a shard, a folder of shards, or one of a shard's entries that a shell's `*` has listed.

    GitHub downloads several artifacts into a folder each, but a single one straight into the destination.
    """
    listed = {path.parent for path in paths if path.name == _PLAN_FILE}
    folders = []
    for path in paths:
        if path.parent in listed:
            folders.append(path.parent)
        elif not (path / _PLAN_FILE).exists() and any(path.glob(f"*/{_PLAN_FILE}")):
            folders += sorted(entry for entry in path.iterdir() if entry.is_dir())
        else:
            folders.append(path)
    return list(dict.fromkeys(folders))


def missing_shards(plans: Sequence[NightPlan]) -> list[str]:
    arrived = {plan.shard for plan in plans}
    counts = sorted({shard.count for shard in arrived})
    expected = [Shard(index + 1, count) for count in counts for index in range(count)]
    return [f"{shard.index}/{shard.count}" for shard in expected if shard not in arrived]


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
        _copy_whole(bundle, history.root / bundle.relative_to(folder))


def _when(result: Result) -> tuple[datetime, float]:
    return result.started or datetime.min.replace(tzinfo=timezone.utc), result.duration_s


def _copy_whole(source: Path, destination: Path) -> None:
    if destination.exists():
        return
    partial = destination.with_name(f".{destination.name}.partial")
    try:
        shutil.copytree(source, partial, dirs_exist_ok=True)
        partial.rename(destination)
    except OSError as error:
        raise MachineError(f"Cannot copy {source} ({error}). Free some space, and merge again.") from None
