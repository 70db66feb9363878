"""What it takes to split work over several machines, and to join their folders."""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from leakbench.errors import MachineError, UsageError


class Shard(Struct, frozen=True):
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"{text!r} is not a shard. Write I/N, with I from 1 to N: --shard 2/4")
        return cls(int(match[1]), int(match[2]))


def shard_folders(paths: Sequence[Path], file: str) -> list[Path]:
    """A path is a shard, a folder of shards, or one of a shard's entries that a shell's `*` has listed.

    GitHub downloads several artifacts into a folder each, but a single one straight into the destination.
    A shard is known by its `file`.
    """
    listed = {path.parent for path in paths if path.name == file}
    folders = []
    for path in paths:
        if path.parent in listed:
            folders.append(path.parent)
        elif not (path / file).exists() and any(path.glob(f"*/{file}")):
            folders += sorted(entry for entry in path.iterdir() if entry.is_dir())
        else:
            folders.append(path)
    return list(dict.fromkeys(folders))


def missing_shards(shards: Iterable[Shard]) -> list[str]:
    """A message for each shard that is missing."""
    arrived = set(shards)
    counts = sorted({shard.count for shard in arrived})
    expected = [Shard(index + 1, count) for count in counts for index in range(count)]
    return [f"Shard {shard.index}/{shard.count} is missing." for shard in expected if shard not in arrived]


def copy_whole(source: Path, destination: Path) -> None:
    """Copies a folder so that a kill never leaves half of it. An existing destination is left alone."""
    if destination.exists():
        return
    partial = destination.with_name(f".{destination.name}.partial")
    try:
        shutil.copytree(source, partial, dirs_exist_ok=True)
        partial.rename(destination)
    except OSError as error:
        raise MachineError(f"Cannot copy {source} ({error}). Free some space, and run it again.") from None
