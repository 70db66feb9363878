"""What nights' sweeps of libraries' own tests have found: `sweeps/MACHINE/LIBRARY@NIGHT.json`."""

from datetime import date
from pathlib import Path

from msgspec import Struct

from leakbench.errors import UsageError
from leakbench.files import read_json, write_json
from leakbench.history.revisions import Revision
from leakbench.history.store import History

FORMAT = 1
_REMEDY = "Restore it from a copy, or remove it. A night then sweeps that release again if it has to."


class SweptLeak(Struct, frozen=True, kw_only=True):
    title: str
    bytes_per_run: float  # of its first test
    evidence: str  # the holder, or the line that allocates
    tests: tuple[str, ...]
    culprits: tuple[str, ...] = ()  # its signature
    found: date  # the first night that showed it, in this release or an earlier one
    known: bool = False  # the list of libraries has it, so it was never a finding
    link: str | None = None  # where the list says that it is reported
    report: str | None = None  # the bundle's folder, within the history's. A known leak has none
    script: str | None = None  # the short loop, if one shows it
    call: str | None = None  # the one that the title names


class SweepRecord(Struct, frozen=True, kw_only=True):
    """How far the sweep of one release had come when a night ended. It includes the nights before."""

    format: int = FORMAT
    library: str
    release: str  # empty if the newest could not be found
    night: date
    whole: bool = False  # every test has its outcome, and every new leak its report
    tests: int = 0  # all that were collected
    clean: int = 0
    leaking: int = 0
    held: int = 0  # with growth that is no library's fault
    not_judged: int = 0
    leaks: tuple[SweptLeak, ...] = ()
    duration_s: float = 0  # on this night alone
    problem: str | None = None  # why it could not go on
    entry: str = ""  # stands for how the list said to run the tests

    @property
    def done(self) -> int:
        """The tests that have their outcome."""
        return self.clean + self.leaking + self.held + self.not_judged


def sweeps_folder(history: History) -> Path:
    return history.root / "sweeps" / history.machine


def swept_libraries(history: History) -> list[str]:
    return sorted({revision.library for revision in _revisions(history, "*")})


def read_sweeps(history: History, library: str) -> list[SweepRecord]:
    """Oldest first. A file that cannot be read is passed over, and noted in `history.unreadable`."""
    records = []
    for revision in _revisions(history, library):
        path = _path(history, revision)
        try:
            records.append(read_json(path, SweepRecord, FORMAT, _REMEDY))
        except UsageError as error:
            history.unreadable[path] = str(error)
    return records


def latest_sweeps(history: History) -> list[SweepRecord]:
    """For each library, the last record of a sweep that came as far as its tests, or else its last."""
    every = filter(None, (read_sweeps(history, library) for library in swept_libraries(history)))
    return [([one for one in records if one.tests] or records)[-1] for records in every]


def write_sweep_record(history: History, record: SweepRecord) -> None:
    path = _path(history, Revision(record.library, record.night))
    history.keep_if_unreadable(path)
    write_json(path, record)


def outcomes_path(history: History, library: str) -> Path:
    """One line for each test of the release that was swept last. The next night goes on from it."""
    return sweeps_folder(history) / f"{library}.tests.jsonl"


def _revisions(history: History, library: str) -> list[Revision]:
    names = (file.stem for file in sweeps_folder(history).glob(f"{library}@*.json"))
    return sorted(filter(None, map(Revision.parse, names)))


def _path(history: History, revision: Revision) -> Path:
    return sweeps_folder(history) / f"{revision.name}.json"
