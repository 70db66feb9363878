"""Splits a night over several machines, and joins what they measured."""

import filecmp
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timezone
from pathlib import Path

from msgspec import Struct

from leakbench.asv.history import History, to_keep
from leakbench.asv.tracks import Track
from leakbench.errors import MachineError, UsageError
from leakbench.files import read_json, write_json
from leakbench.results import Result

FORMAT = 1
_RECEIPT = "night.json"


class Shard(Struct, frozen=True):
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"{text!r} is not a shard. Write I/N, with I from 1 to N: --shard 2/4")
        return cls(int(match[1]), int(match[2]))

    def share_of(self, tracks: Sequence[Track]) -> list[Track]:
        """Whole libraries, as a stack belongs to one: the largest first, each to the lightest shard."""
        sizes: Counter[str] = Counter(track.library for track in tracks)
        loads, mine = [0] * self.count, set()
        for library in sorted(sizes, key=lambda name: (-sizes[name], name)):
            lightest = loads.index(min(loads))
            loads[lightest] += sizes[library]
            if lightest + 1 == self.index:
                mine.add(library)
        return [track for track in tracks if track.library in mine]


class Receipt(Struct, frozen=True, kw_only=True):
    """What the last run in a folder set out to do, which tells a merge what to expect."""

    format: int = FORMAT
    night: date
    machine: str
    shard: Shard
    tracks: tuple[str, ...]
    problems: tuple[str, ...] = ()


def write_receipt(folder: Path, receipt: Receipt) -> None:
    write_json(folder / _RECEIPT, receipt)


def read_receipt(folder: Path) -> Receipt:
    path = folder / _RECEIPT
    if not path.is_file():
        raise UsageError(f"{folder} has no {_RECEIPT}. Name a folder that `leakbench nightly --out` wrote.")
    return read_json(path, Receipt, FORMAT, "Run that shard again.")


def shard_folders(paths: Sequence[Path]) -> list[Path]:
    """A path is a shard, a folder of shards, or one of a shard's entries that a shell's `*` has listed.

    GitHub downloads several artifacts into a folder each, but a single one straight into the destination.
    """
    listed = {path.parent for path in paths if path.name == _RECEIPT}
    folders = []
    for path in paths:
        if path.parent in listed:
            folders.append(path.parent)
        elif not (path / _RECEIPT).exists() and any(path.glob(f"*/{_RECEIPT}")):
            folders += sorted(entry for entry in path.iterdir() if entry.is_dir())
        else:
            folders.append(path)
    return list(dict.fromkeys(folders))


def missing_shards(receipts: Sequence[Receipt]) -> list[str]:
    arrived = {receipt.shard for receipt in receipts}
    counts = sorted({shard.count for shard in arrived})
    expected = [Shard(index + 1, count) for count in counts for index in range(count)]
    return [f"{shard.index}/{shard.count}" for shard in expected if shard not in arrived]


def absorb(history: History, folder: Path) -> None:
    """Adds a shard's measurements and report bundles. Doing so twice changes nothing."""
    shard = History(folder, history.machine)
    for revision in shard.revisions():
        for name in shard.track_names(revision):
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
    return result.started or datetime.min.replace(tzinfo=timezone.utc), result.duration_s or 0


def _copy_whole(source: Path, destination: Path) -> None:
    if destination.exists():
        return
    partial = destination.with_name(f".{destination.name}.partial")
    try:
        shutil.copytree(source, partial, dirs_exist_ok=True)
        partial.rename(destination)
    except OSError as error:
        raise MachineError(f"Cannot copy {source} ({error}). Free some space, and merge again.") from None
