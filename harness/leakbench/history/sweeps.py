"""What nightly sweeps of libraries' own tests have found: `sweeps/MACHINE/LIBRARY@NIGHT.json`."""

from datetime import date
from math import inf
from pathlib import Path

from msgspec import Struct

from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.results.sameness import Origin, Sighting, named
from leakbench.wording import digest

FORMAT = 1
_REMEDY = "Restore it from a copy, or remove it. The nightly job then sweeps that release again if needed."


class SweptLeak(Struct, frozen=True, kw_only=True):
    title: str
    bytes_per_run: float  # of its first test
    evidence: str  # the holder, or the line that allocates
    tests: tuple[str, ...]
    culprits: tuple[str, ...] = ()  # its signature
    found: date  # the first night that showed it, in this release or an earlier one
    known: bool = False  # the sweep list names it as known, so it was never a finding
    link: str | None = None  # its upstream report, from the sweep list
    report: str | None = None  # the bundle's folder, within the history's. A known leak has none
    script: str | None = None  # the short loop, if one shows it
    call: str | None = None  # the leaking call that the title names
    sightings: tuple[Sighting, ...] = ()  # what each of its tests showed of it

    @property
    def key(self) -> tuple[date, str, str | None]:
        """It stays the same from release to release. A leak that was gone and has returned gets another."""
        return self.found, self.title, self.report

    @property
    def origins(self) -> tuple[Origin, ...]:
        return self.sightings[0].origins if self.sightings else ()

    @property
    def all_sightings(self) -> list[Sighting]:
        """An old record has only the culprits' names, and the size in the first test."""
        found = {sighting.test: sighting for sighting in self.sightings}
        for place, test in enumerate(self.tests):
            if test not in found and self.culprits:
                size = self.bytes_per_run if place == 0 else inf
                found[test] = Sighting(test=test, bytes_per_run=size, origins=named(self.culprits))
        return list(found.values())


class SweepRecord(Struct, frozen=True, kw_only=True):
    """How far the sweep of one release had come when a night ended. It includes the nights before."""

    format: int = FORMAT
    library: str
    release: str  # empty if the newest could not be found
    night: date
    whole: bool = False  # every test has its outcome, enough were judged, and new leaks have reports
    tests: int = 0  # all that were collected
    clean: int = 0
    leaking: int = 0
    held: int = 0  # tests that grow, but that is not a library's fault
    not_judged: int = 0
    leaks: tuple[SweptLeak, ...] = ()
    duration_s: float = 0  # on this night alone
    problem: str | None = None  # why it could not go on
    entry: str = ""  # a digest of how the sweep list said to run the tests
    # By `digest_of_test`. They tell whether a leak is gone, and whether a later one is new.
    clean_tests: tuple[str, ...] = ()
    unjudged_tests: tuple[str, ...] = ()

    @property
    def done(self) -> int:
        """The tests that have their outcome."""
        return self.clean + self.leaking + self.held + self.not_judged


def digest_of_test(test_id: str) -> str:
    """Shorter than an id, since a record lists thousands. The id has been masked, so this hides no secret."""
    return digest(test_id)[:10]


def _folder(history: History) -> Path:
    return history.root / "sweeps" / history.machine


def swept_libraries(history: History) -> list[str]:
    return sorted({revision.library for revision in _revisions(history, "*")})


def read_sweeps(history: History, library: str) -> list[SweepRecord]:
    """Oldest first. A file that cannot be read is passed over, and noted in `history.unreadable`."""
    paths = (_path(history, revision) for revision in _revisions(history, library))
    return [record for path in paths if (record := history.read_document(path, SweepRecord, FORMAT, _REMEDY))]


def write_sweep_record(history: History, record: SweepRecord) -> None:
    history.write_document(_path(history, Revision(record.library, record.night)), record)


def outcomes_path(history: History, library: str) -> Path:
    """One line for each test of the release that was swept last. The next night goes on from it."""
    return _folder(history) / f"{library}.tests.jsonl"


def _revisions(history: History, library: str) -> list[Revision]:
    names = (file.stem for file in _folder(history).glob(f"{library}@*.json"))
    return sorted(filter(None, map(Revision.parse, names)))


def _path(history: History, revision: Revision) -> Path:
    return _folder(history) / f"{revision.name}.json"
