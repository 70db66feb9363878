"""How far each sweep has come, and which leaks have been reported: `findings/MACHINE/sweeps/LIBRARY.json`."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from msgspec import Struct

from leakbench.history.store import History
from leakbench.history.sweeps import SweepRecord, SweptLeak, read_sweeps
from leakbench.nightly.ledger import FORMAT, RECENT, REMEDY
from leakbench.results.sameness import is_same_leak, origins_of
from leakbench.results.sweeps import without_parameters
from leakbench.wording import counted

_LONGEST_TITLE, _LONGEST_NAME = 160, 80  # GitHub takes 256 characters


class SweepFinding(Struct, frozen=True, kw_only=True):
    library: str
    release: str
    night: date  # on which it was reported
    leak: SweptLeak

    @property
    def title(self) -> str:
        """Includes a test's name, since two leaks can have the same title and each needs its own issue."""
        name = without_parameters(self.leak.tests[0]).partition("::")[2]
        return f"{self.leak.title[:_LONGEST_TITLE]}, found by {name[-_LONGEST_NAME:]}"


class Standing(Struct, frozen=True):
    """How far a library's sweep has come."""

    library: str
    record: SweepRecord | None  # the latest
    was_tonight: bool

    @property
    def state(self) -> str:
        if self.record is None:
            return "has not started yet"
        when = "tonight" if self.was_tonight else f"on {self.record.night}"
        if self.record.problem and not self.record.whole:
            return f"failed {when}"
        return f"finished {when}" if self.record.whole else f"paused {when}, and continues in a later run"

    @property
    def tally(self) -> str:
        record = self.record
        if not (record and record.tests):
            return ""
        known = sum(leak.known for leak in record.leaks)
        leaks = counted(len(record.leaks), "distinct leak") + (f", {known} already known" if known else "")
        counts = {
            "clean": record.clean,
            f"with a leak ({leaks})": record.leaking,
            "with growth that is not a library's fault": record.held,
            "not judged": record.not_judged,
        }
        parts = ", ".join(f"{count:,} {text}" for text, count in counts.items() if count)
        progress = f"{record.done:,} of {counted(record.tests, 'test')}"
        return f"{progress}: {parts}" if parts else progress

    @property
    def text(self) -> str:
        name = f"{self.library} {self.record.release if self.record else ''}".strip()
        text = f"The sweep of {name} {self.state}."
        if self.tally:
            text += f" It has run {self.tally}."
        return text


class SweepReview(Struct, frozen=True):
    findings: tuple[SweepFinding, ...] = ()  # new in this run
    earlier: tuple[SweepFinding, ...] = ()  # of the last few nights
    standings: tuple[Standing, ...] = ()


class _Ledger(Struct, frozen=True):
    format: int = FORMAT
    findings: tuple[SweepFinding, ...] = ()


def review_sweeps(history: History, night: date, libraries: Sequence[str]) -> SweepReview:
    """Every night's record counts, since a night that was killed has not reported its leaks."""
    findings, standings = [], []
    for library in libraries:
        records = read_sweeps(history, library)
        told = [finding.leak for finding in _read_reported(history, library)]
        for record in records:
            unlisted = [leak for leak in record.leaks if not leak.known]
            findings += [
                SweepFinding(library=library, release=record.release, night=night, leak=leak)
                for leak in unlisted
                if not any(_was_told(leak, earlier) for earlier in told)
            ]
            told += unlisted
        # Skip earlier nights on which the package index did not answer: they say nothing about the sweep.
        last = next((record for record in reversed(records) if record.release or record.night == night), None)
        standings.append(Standing(library, last, was_tonight=bool(last and last.night == night)))
    return SweepReview(tuple(findings), tuple(leaks_since(history, night - RECENT)), tuple(standings))


def _was_told(leak: SweptLeak, earlier: SweptLeak) -> bool:
    if leak.key == earlier.key:
        return True
    if leak.sightings:
        return False
    # An old release of leakbench kept quiet about these, and they must not turn into findings now.
    shared = set(map(without_parameters, leak.tests)) & set(map(without_parameters, earlier.tests))
    return bool(shared) or is_same_leak(origins_of(leak), origins_of(earlier))


def mark_reported(history: History, findings: Sequence[SweepFinding]) -> None:
    for library in {finding.library for finding in findings}:
        every = (
            *_read_reported(history, library),
            *(finding for finding in findings if finding.library == library),
        )
        history.write_document(_path(history, library), _Ledger(FORMAT, every))


def leaks_since(history: History, first_night: date) -> list[SweepFinding]:
    libraries = sorted(path.stem for path in _path(history, "*").parent.glob("*.json"))
    return [
        finding
        for library in libraries
        for finding in _read_reported(history, library)
        if finding.night >= first_night
    ]


def _read_reported(history: History, library: str) -> tuple[SweepFinding, ...]:
    ledger = history.read_document(_path(history, library), _Ledger, FORMAT, REMEDY)
    return ledger.findings if ledger else ()


def _path(history: History, library: str) -> Path:
    return history.root / "findings" / history.machine / "sweeps" / f"{library}.json"
