"""One stretch in which some processes of a watched job run under memray, and what survives of it."""

import linecache
import time
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from leakbench.attribution.growth import find_growth, recurring_pace
from leakbench.attribution.records import Mark, RawSite, Record
from leakbench.measure.containment import INSIDE
from leakbench.measure.series import MAIN, Reading
from leakbench.results.attribution import Attribution
from leakbench.units import MIB
from leakbench.verdict.thresholds import BLOCKS, FEWEST_EVENTS, SAMPLES
from leakbench.verdict.work import size_of
from leakbench.watch.helpers import Helper
from leakbench.watch.interpreters import Interpreter
from leakbench.watch.line import Line

# A window lasts at least this long, and until memory has reached this many new highs.
SHORTEST_S, FEWEST_HIGHS = 4, 12
CAPTURE_LIMIT_BYTES = 256 * MIB
_READER = str(INSIDE / "leakbench_capture.py")


class Window(Struct, kw_only=True):
    line: Line
    interpreter: Interpreter
    captures: dict[str, str]  # the files, by process
    longest_s: float
    patience: int  # multiplies its least length and its highs
    with_handles: bool
    began: float = field(default_factory=time.monotonic)
    # At each sample: the time of day, which is memray's clock, and the handles of each process.
    marks: list[tuple[float, dict[str, Any]]] = []
    sizes: list[int] = []  # of its processes together
    readers: dict[str, Helper] = {}

    def note(self, seen: Mapping[str, Reading]) -> None:
        handles = self.line.attempt(self.captures, "handles")[0] if self.with_handles else {}
        self.marks.append((time.time(), handles))
        self.sizes.append(sum(size_of(seen[name]) for name in self.captures))

    def has_seen_enough(self) -> bool:
        highs, length_s = list(accumulate(self.sizes, max)), time.monotonic() - self.began
        wanted = self.patience * FEWEST_HIGHS
        count = sum(
            after - before > (highs[-1] - highs[0]) / (BLOCKS * wanted) for before, after in pairwise(highs)
        )
        written = sum(
            file.stat().st_blocks * 512 for file in map(Path, self.captures.values()) if file.exists()
        )
        is_enough = count >= wanted and length_s >= self.patience * SHORTEST_S
        return is_enough or length_s >= self.longest_s or written > CAPTURE_LIMIT_BYTES

    def end(self, cut_short: bool) -> None:
        """Stops the tracing, and starts to read the captures if it was long enough."""
        self.line.attempt(self.captures, "window_end")
        # A process that is ending may have freed everything by its last sample.
        if not (marks := self.marks[:-1] if cut_short else self.marks):
            return
        # What was allocated in the last quarter may only be in use, so the marks end before it.
        start, end = marks[0][0], marks[-1][0]
        marks = [mark for mark in marks if mark[0] <= end - (end - start) / BLOCKS]
        self.marks = marks[:: 1 + len(marks) // (2 * SAMPLES)]
        times_ms = [str(1000 * moment) for moment in (end, *(moment for moment, _ in self.marks))]
        for name, capture in self.captures.items() if len(self.marks) > FEWEST_EVENTS else ():
            out = Path(capture).with_suffix(".sites")
            argv = [self.interpreter.python, _READER, self.interpreter.tools, capture, str(out), *times_ms]
            self.readers[name] = Helper(argv, out, self.line.tree)

    def survivors(self, search_paths: Mapping[str, list[str]]) -> tuple[Attribution, list[str]]:
        """What its readers have found, and the processes whose captures they could not read."""
        records, unread = [], []
        for name, reader in self.readers.items():
            try:
                sites = msgspec.json.decode(reader.out.read_bytes(), type=tuple[RawSite, ...])
            except (OSError, msgspec.DecodeError):
                unread.append(name)
                continue
            marks = msgspec.convert([handles.get(name, {}) for _, handles in self.marks], tuple[Mark, ...])
            records.append(_record(name, sites, marks, search_paths[name]))
        moments = [moment for moment, _ in self.marks]
        return find_growth(records, moments, recurring_pace) if records else Attribution(), unread

    def close(self) -> None:
        for reader in self.readers.values():
            reader.close()
            reader.out.unlink(missing_ok=True)
        for capture in self.captures.values():
            Path(capture).unlink(missing_ok=True)


def _record(name: str, sites: Sequence[RawSite], marks: tuple[Mark, ...], search_path: list[str]) -> Record:
    def found(file: str) -> str:
        """Before Python 3.9 a script's own path is as it was typed."""
        beside = Path(search_path[0], Path(file).name)
        return str(beside) if not file.startswith(("/", "<")) and beside.is_file() else file

    sites = [
        structs.replace(
            one, python=tuple((function, found(file), line) for function, file, line in one.python)
        )
        for one in sites
    ]
    stacks = [*(one.python for one in sites), *(one.blocked for mark in marks for one in mark.threads)]
    places = {(file, line) for stack in stacks for _, file, line in stack}
    return Record(
        main=name == MAIN,
        marks=marks,
        tool="memray",
        sites=tuple(sites),
        search_path=tuple(search_path),
        code={f"{file}:{line}": linecache.getline(file, line).strip() for file, line in places},
    )
