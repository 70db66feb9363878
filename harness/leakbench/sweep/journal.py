"""Writes each outcome down as it comes, so that an interrupted sweep goes on where it was."""

import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from leakbench.files import write_atomically
from leakbench.masking.data import mask_data
from leakbench.results.sweeps import Leak, Outcome, Status

JOURNAL_FILE = "unfinished.jsonl"


class _Line(msgspec.Struct, omit_defaults=True):
    plan: str | None = None
    outcome: Outcome | None = None
    leak: Leak | None = None
    loaded: dict[str, int] = {}  # files that tests loaded only when they ran, with their mtimes


class Journal:
    """`plan` is a digest of the code and the options. A journal written under another plan is discarded.

    So is one whose tests loaded a file that has changed since.
    """

    def __init__(self, path: Path, plan: str) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.leaks: dict[tuple[str, ...], Leak] = {}  # by their tests
        self.loaded: dict[str, int] = {}
        self._path = path
        self._lock = threading.Lock()
        lines = _lines(path)
        # The test that was noted last before this run, under any plan.
        self.left_off = next((line.outcome.id for line in reversed(lines) if line.outcome), None)
        if lines[:1] != [_Line(plan)] or any(map(_has_changed, lines)):
            lines = [_Line(plan)]
        write_atomically(self._path, b"".join(msgspec.json.encode(line) + b"\n" for line in lines))
        for line in lines:
            self._take(line)

    def note(
        self, outcome: Outcome | None = None, leak: Leak | None = None, loaded: Mapping[str, int] = {}
    ) -> None:
        new = {file: changed_ns for file, changed_ns in loaded.items() if file not in self.loaded}
        line = _Line(outcome=outcome, leak=leak, loaded=new)
        with self._lock, self._path.open("ab") as file:
            file.write(msgspec.json.encode(mask_data(line)) + b"\n")
            self._take(line)

    def keep_only(self, tests: Collection[str]) -> None:
        """An id is stored differently if a part of it was found to be a secret after the run had begun."""
        self.outcomes = {test: outcome for test, outcome in self.outcomes.items() if test in tests}

    def having(self, status: Status) -> list[Outcome]:
        with self._lock:
            return sorted(
                (outcome for outcome in self.outcomes.values() if outcome.status is status),
                key=lambda outcome: outcome.id,
            )

    def _take(self, line: _Line) -> None:
        self.loaded |= line.loaded
        if line.outcome:
            self.outcomes[line.outcome.id] = line.outcome
        if line.leak:
            self.leaks[line.leak.tests] = line.leak


def _has_changed(line: _Line) -> bool:
    """A file that has gone may have been a temporary one of a test's."""
    for file, changed_ns in line.loaded.items():
        with suppress(OSError):
            if Path(file).stat().st_mtime_ns != changed_ns:
                return True
    return False


def merge_journal(source: Path, destination: Path) -> None:
    """Adds the source's outcomes. If the plans differ, they replace those of the destination."""
    lines = _lines(source)
    if lines and lines[0].plan:
        journal = Journal(destination, lines[0].plan)
        for line in lines:
            if line.outcome and line.outcome.id not in journal.outcomes:
                journal.note(line.outcome)


def _lines(path: Path) -> list[_Line]:
    if not path.exists():
        return []
    lines = []
    for text in path.read_bytes().splitlines():
        with suppress(msgspec.DecodeError):  # the last one may have been cut off
            lines.append(msgspec.json.decode(text, type=_Line))
    # An earlier release also noted the tests that were waiting for a long run.
    return mask_data(
        [line for line in lines if not line.outcome or line.outcome.status is not Status.UNPROVED]
    )
