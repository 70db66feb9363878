"""Shares a night's work among shards, by library. The same cases always give the same split. No I/O."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from leakbench.catalog import StackSpec
from leakbench.history.scenarios import Scenario
from leakbench.nightly.disk import estimated_bytes
from leakbench.units import GIB, HOUR_S
from leakbench.wording import digest


class Load(Struct, frozen=True):
    duration_s: float = 0
    disk_bytes: int = 0

    def __add__(self, other: "Load") -> "Load":
        return Load(self.duration_s + other.duration_s, self.disk_bytes + other.disk_bytes)


SWEEPS = "the sweeps"  # they all go to one shard, as if they were a library, since they share one budget
# A hosted runner has 14 GB, which must also hold the history, the workloads' files and a cache's archive.
SHARD = Load(duration_s=HOUR_S, disk_bytes=9 * GIB)
CACHED_BYTES = 9 * GIB  # GitHub keeps 10 GB of caches for a repository, and stacks compress to far less
MOST_SHARDS = 256  # GitHub's limit on the jobs in a matrix
# Ample for the mean measurement of the corpus, with its share of building the stack.
_MEASUREMENT_S = 30
_SWEEP_STACK_BYTES = 2 * GIB


class Share(Struct, frozen=True):
    names: tuple[str, ...] = ()  # whole libraries, so that each stack is built once
    load: Load = Load()


def loads_of(scenarios: Sequence[Scenario]) -> dict[str, Load]:
    """By library, for a night that measures every pinned release as well as the newest."""
    stacks: dict[str, list[StackSpec | None]] = defaultdict(list)  # one for each measurement
    for scenario in scenarios:
        stacks[scenario.library].append(scenario.target().stack)
        for revision in scenario.pinned:
            stacks[scenario.library].append(scenario.target(revision.release).stack)
    return {
        library: Load(_MEASUREMENT_S * len(specs), estimated_bytes(filter(None, specs)))
        for library, specs in sorted(stacks.items())
    }


def load_of_sweeps(budget_s: float) -> Load:
    return Load(budget_s, _SWEEP_STACK_BYTES)


def split(work: Mapping[str, Load], count: int) -> list[Share]:
    """Assigns the largest load first, each to the shard that is least full once it has been added."""
    shares = [Share()] * count
    for name in sorted(work, key=lambda name: (-_fullness(work[name]), name)):
        place = min(
            range(count),
            key=lambda place: (_fullness(shares[place].load + work[name]), len(shares[place].names)),
        )
        shares[place] = Share(tuple(sorted([*shares[place].names, name])), shares[place].load + work[name])
    return shares


def fewest_shares(work: Mapping[str, Load]) -> list[Share]:
    """A library that is too much for any shard gets one to itself."""
    for count in range(1, MOST_SHARDS + 1):
        shares = split(work, count)
        if all(len(share.names) < 2 or _fullness(share.load) <= 1 for share in shares):
            break
    return shares


def matrix_text(shares: Sequence[Share]) -> str:
    """One line of JSON, in the shape of a matrix of GitHub Actions."""
    cached, room = set(), CACHED_BYTES
    for share in sorted(shares, key=lambda share: share.load.disk_bytes):
        if (room := room - share.load.disk_bytes) >= 0:
            cached.add(share)
    rows = [
        {
            "shard": f"{index}/{len(shares)}",
            "index": index,
            "work": ", ".join(share.names),
            "minutes": math.ceil(share.load.duration_s / 60),
            "disk_bytes": share.load.disk_bytes,
            "cache": digest(share.names) if share in cached else "",
        }
        for index, share in enumerate(shares, start=1)
    ]
    return json.dumps({"include": rows})


def _fullness(load: Load) -> float:
    return max(load.duration_s / SHARD.duration_s, load.disk_bytes / SHARD.disk_bytes)
