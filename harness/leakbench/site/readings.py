"""What has been measured on each release of a library, whether it was pinned or a night resolved it."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct, structs
from packaging.version import InvalidVersion, Version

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
    def disputed(self) -> bool:
        return self.leaks and any(reading.result.clean for reading in self.readings)


def releases_of(history: History, scenario: Scenario, revisions: Sequence[Revision]) -> list[Release]:
    """Oldest first. 2.1, 2.1.0 and 2.1.0+cpu are one release."""
    names: dict[Version, str] = {}
    decided: dict[Version, dict[bool, Reading]] = defaultdict(dict)
    undecided: dict[Version, Result] = {}
    for revision in revisions:
        if revision.library != scenario.library:
            continue
        for result in history.read(revision, scenario.name):
            name = (revision.release or result.release or "").partition("+")[0]
            try:
                version = Version(name)
            except InvalidVersion:
                continue  # a night that resolved no release
            names.setdefault(version, name)
            if result.decided:
                reading = Reading(revision, structs.replace(result, series=None))
                decided[version][revision.night is not None] = reading
            else:
                undecided[version] = result
    return [
        Release(names[version], tuple(decided[version].values()), undecided.get(version))
        for version in sorted(names)
    ]
