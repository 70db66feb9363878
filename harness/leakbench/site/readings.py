"""What has been measured on each release of a library, whether it was pinned or a night resolved it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from msgspec import Struct, structs
from packaging.version import InvalidVersion, Version

from leakbench.catalog.digest import workload_digest
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.results import Result


class Reading(Struct, frozen=True):
    revision: Revision
    result: Result


class Release(Struct, frozen=True):
    name: str
    readings: tuple[Reading, ...]  # runs with a verdict: the pinned one, then the latest nightly one
    undecided: Result | None = None  # the latest run without one

    @property
    def leaks(self) -> bool:
        return any(reading.result.leaks for reading in self.readings)

    @property
    def clean(self) -> bool:
        return bool(self.readings) and not self.leaks

    @property
    def is_confirmed(self) -> bool:
        """False if its readings are so old that they do not say which workload they measured."""
        return all(reading.result.workload_digest for reading in self.readings)

    @property
    def disputed(self) -> bool:
        return self.leaks and any(reading.result.clean for reading in self.readings)


def releases_of(history: History, scenario: Scenario, revisions: Sequence[Revision]) -> list[Release]:
    """Oldest first. 2.1, 2.1.0 and 2.1.0+cpu are one release. Outdated results are left out."""
    names: dict[Version, str] = {}
    decided: dict[Version, dict[bool, Reading]] = defaultdict(dict)
    undecided: dict[Version, Result] = {}
    digest_on = cache(
        lambda release: workload_digest(scenario.target(release))
    )  # many nights share a release
    for revision in revisions:
        if revision.library != scenario.library:
            continue
        for result in history.read(revision, scenario.name):
            name = (revision.release or result.release or "").partition("+")[0]
            try:
                version = Version(name)
            except InvalidVersion:
                continue  # a night that resolved no release
            if result.workload_digest not in (None, digest_on(result.release)):
                continue
            names.setdefault(version, name)
            if result.decided:
                reading = Reading(revision, structs.replace(result, series=None))
                decided[version][revision.night is not None] = reading
            else:
                undecided[version] = result
    return [
        Release(names[version], _best_known(list(decided[version].values())), undecided.get(version))
        for version in sorted(names)
    ]


def _best_known(readings: list[Reading]) -> tuple[Reading, ...]:
    return tuple([reading for reading in readings if reading.result.workload_digest] or readings)
