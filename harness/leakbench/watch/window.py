"""One stretch in which some processes of a watched job run under memray, and what survives of it."""

import os
import time
from collections.abc import Mapping
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from leakbench.attribution.records import Mark
from leakbench.measure.copies import spare_bytes
from leakbench.measure.series import Reading
from leakbench.results.attribution import Attribution
from leakbench.units import MIB
from leakbench.verdict.thresholds import BLOCKS, FEWEST_EVENTS, SAMPLES
from leakbench.verdict.work import size_of
from leakbench.watch import reading
from leakbench.watch.helpers import Helper
from leakbench.watch.interpreters import Interpreter
from leakbench.watch.line import Line

# A window lasts at least this long, and until memory has reached this many new highs.
SHORTEST_S, FEWEST_HIGHS = 4, 12
CAPTURE_LIMIT_BYTES = 256 * MIB
# Of the free memory. The temporary folder may be in memory, and the reader shares the job's limit.
_CAPTURE_SHARE, _READING_SHARE = 0.1, 0.7


class Window(Struct, kw_only=True):
    line: Line
    interpreter: Interpreter
    folder: Path
    captures: dict[str, str]  # the files, by process
    longest_s: float
    patience: int  # multiplies its least length and its highs
    with_handles: bool
    began: float = field(default_factory=time.monotonic)
    # At each sample: the time of day, which is memray's clock, and the handles of each process.
    marks: list[tuple[float, dict[str, Any]]] = []
    sizes: list[int] = []  # of its processes together
    reader: Helper | None = None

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
        limit_bytes = min(CAPTURE_LIMIT_BYTES, _CAPTURE_SHARE * spare_bytes(os.getpid()))
        return is_enough or length_s >= self.longest_s or written > limit_bytes

    def end(self, cut_short: bool, search_paths: Mapping[str, list[str]]) -> None:
        """Stops the tracing, and starts to read the captures if it was long enough."""
        self.line.attempt(self.captures, "window_end")
        # A process that is ending may have freed everything by its last sample.
        if not (marks := self.marks[:-1] if cut_short else self.marks):
            return
        # What was allocated in the last quarter may only be in use, so the marks end before it.
        start, end = marks[0][0], marks[-1][0]
        marks = [mark for mark in marks if mark[0] <= end - (end - start) / BLOCKS]
        marks = marks[:: 1 + len(marks) // (2 * SAMPLES)]
        if len(marks) <= FEWEST_EVENTS:
            return
        captures = []
        for name, file in self.captures.items():
            own_marks = msgspec.convert([handles.get(name, {}) for _, handles in marks], tuple[Mark, ...])
            captures.append(reading.Capture(name, file, search_paths[name], own_marks))
        task_file, out = self.folder / "task", self.folder / "answer"
        reading.Task(
            python=self.interpreter.python,
            tools=self.interpreter.tools,
            captures=captures,
            moments=[moment for moment, _ in marks],
            end=end,
            allowance_bytes=int(_READING_SHARE * spare_bytes(os.getpid())),
        ).save(task_file)
        self.reader = Helper(reading.main, [str(task_file), str(out)], out, self.line.tree)

    def is_being_read(self) -> bool:
        return self.reader is not None and self.reader.is_running()

    def answer(self) -> reading.Answer:
        if self.reader is None:
            return reading.Answer(Attribution(), unread=[])
        try:
            return msgspec.json.decode(self.reader.out.read_bytes(), type=reading.Answer)
        except (OSError, msgspec.DecodeError):
            return reading.Answer(Attribution(), unread=list(self.captures))

    def close(self) -> None:
        if self.reader:
            self.reader.kill()
            self.reader.out.unlink(missing_ok=True)
        for capture in self.captures.values():
            Path(capture).unlink(missing_ok=True)
