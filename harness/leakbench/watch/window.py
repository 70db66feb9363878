"""One stretch in which some processes of a watched job run under memray, and what survives of it."""

import os
import time
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from pathlib import Path

import msgspec
from msgspec import Struct

from leakbench.attribution.records import Mark
from leakbench.measure import procfs
from leakbench.measure.census.inventory import Cells
from leakbench.measure.copies import spare_bytes
from leakbench.measure.protocol import Request
from leakbench.model.attribution import Attribution
from leakbench.model.pools import PYMALLOC
from leakbench.model.series import Reading
from leakbench.model.sizes import size_of
from leakbench.units import MIB
from leakbench.watch import reading
from leakbench.watch.agents import JobAgents
from leakbench.watch.climbs import LEAST_RISE_BYTES, Climbs
from leakbench.watch.helpers import Helper
from leakbench.watch.interpreters import Interpreter, Interpreters

_ARENAS = PYMALLOC.held or ""
_HANDLES = {"threads", "descriptors"}
_WITH_FILE_PAGES = {"rss_file", "rss", "pss", "pss_file"}

# A window lasts at least this long, and until memory has reached this many new highs.
SHORTEST_S, FEWEST_HIGHS = 4, 12
# A high counts if it passes the last by this share of an even step.
_HIGH_SHARE = 0.25
# If the highs do not come, it ends when it is as old as the process was, and the process has run this long.
_GIVING_UP_S = 12
# A climb has ended if it has had no new high for this long.
_LULL_S = 1
# The agent ends a window by itself when the clock shows this many times its budget, and so does the window.
SLOWEST_MACHINE = 20
# What was allocated in this last share of a window may only be in use.
_IN_USE_SHARE = 0.25
# Growth shows in three rises between marks. Reading takes longer with each mark.
_FEWEST_MARKS, _MOST_MARKS = 4, 64
CAPTURE_LIMIT_BYTES = 256 * MIB
# Of the free memory. The temporary folder may be in memory, and the reader shares the job's limit.
_CAPTURE_SHARE, _READING_SHARE = 0.1, 0.7


class BeginWindow(Request[str | None], frozen=True, kw_only=True):
    """The reply is the capture's file, or None where memray would displace the job's own profiler."""

    handler = "window_begin"
    tools: str
    folder: str
    small_objects: bool
    seconds: float  # after which the agent ends it by itself


class EndWindow(Request[None], frozen=True):
    handler = "window_end"


class _ListHandles(Request[Mark], frozen=True):
    handler = "handles"


class _ListCells(Request[Cells], frozen=True):
    handler = "cells"


class Stopwatch:
    """It runs while the processes work or sleep, and stands still while they wait for a core."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._began = time.monotonic()
        self._at_first = _waits_s(pids)
        self._longest_wait_s = 0.0

    @property
    def wall_s(self) -> float:
        return time.monotonic() - self._began

    def read_s(self, pids: Iterable[int]) -> float:
        """Threads wait side by side, so only the one that has waited longest counts."""
        for thread, waited_s in _waits_s(pids).items():
            self._longest_wait_s = max(self._longest_wait_s, waited_s - self._at_first.get(thread, 0))
        return max(0, self.wall_s - self._longest_wait_s)


def _waits_s(pids: Iterable[int]) -> dict[int, float]:
    return {thread: waited_s for pid in pids for thread, waited_s in procfs.waits_for_a_core_s(pid).items()}


class Footprint:
    """memray adds a thread and some descriptors, maps its capture file, and stays loaded afterwards."""

    def __init__(self) -> None:
        self._before: Reading = {}  # the last sample before the window, until the first after it
        self._handles: Reading = {}
        self._file_pages = 0
        self._was_for_a_leak = False

    def begin(self, reading: Reading, is_for_a_leak: bool) -> None:
        self._before, self._handles = reading, {}
        self._was_for_a_leak |= is_for_a_leak

    def take_off(self, reading: Reading, is_open: bool) -> None:
        before = self._before
        if "rss_file" in reading.keys() & before.keys():
            self._file_pages = max(0, reading["rss_file"] - before["rss_file"])
        for counter in _WITH_FILE_PAGES & reading.keys():
            reading[counter] -= self._file_pages
        for counter in _HANDLES & reading.keys():
            if counter in before:
                added = max(0, reading[counter] - before[counter])
                first = self._handles.setdefault(counter, added)
                self._handles[counter] = first if is_open else min(first, added)
            reading[counter] = max(0, reading[counter] - self._handles.get(counter, 0))
        if reading.get(_ARENAS) == 0 and before.get(_ARENAS) and "mapped" in reading.keys() & before.keys():
            # Python gives no sizes while its allocator is traced. New arenas still show as mappings.
            gained = max(0, _own_mappings(reading) - _own_mappings(before))
            reading |= {counter: before[counter] + gained for counter in (PYMALLOC.live, _ARENAS)}
        if before and not is_open:
            self._before = {}
            reading.pop("spike", None)  # the capture's pages have just been unmapped
        if self._was_for_a_leak:
            reading["traced"] = 1


def _own_mappings(reading: Reading) -> int:
    return reading["mapped"] - reading.get("heap_mapped", 0)


class Window(Struct, kw_only=True):
    agents: JobAgents
    interpreter: Interpreter
    folder: Path
    captures: dict[str, str]  # the files, by process
    stopwatch: Stopwatch
    budget_s: float  # by the stopwatch
    age_s: float = 0  # of its first process, when it began
    patience: int = 1  # multiplies its least length and its highs
    with_handles: bool = False
    is_for_a_peak: bool = False
    awaits_a_climb: bool = False  # it began after a fall, and waits for the peak to come again
    shows_growth: bool = False  # it was long enough to be read for a leak
    # Of the whole job's total: the lowest and the highest so far, and the largest rise.
    bottom_bytes: int
    top_bytes: int = 0
    rise_bytes: int = 0
    last_rise_s: float = 0  # by the stopwatch
    length_s: float = 0  # by the stopwatch
    # At each sample: the time of day, which is memray's clock, and the handles of each process.
    marks: list[tuple[float, dict[str, Mark]]] = []
    sizes: list[int] = []  # of its processes together
    reader: Helper | None = None

    def note(self, seen: Mapping[str, Reading]) -> None:
        self.length_s = self.stopwatch.read_s(self.agents.pids_of(self.captures))
        handles = self.agents.attempt(self.captures, _ListHandles())[0] if self.with_handles else {}
        self.marks.append((time.time(), handles))
        self.sizes.append(sum(size_of(seen[name]) for name in self.captures))

    def note_total(self, climbs: Climbs) -> None:
        if climbs.top_bytes - self.bottom_bytes > self.rise_bytes + MIB:
            self.rise_bytes, self.last_rise_s = climbs.top_bytes - self.bottom_bytes, self.length_s
        self.top_bytes = max(self.top_bytes, climbs.top_bytes)
        self.bottom_bytes = min(self.bottom_bytes, climbs.total_bytes)

    def has_seen_the_climb(self) -> bool:
        has_risen = self.rise_bytes >= LEAST_RISE_BYTES
        has_ended = self.length_s - self.last_rise_s >= _LULL_S and (has_risen or not self.awaits_a_climb)
        is_enough = has_risen and self.length_s >= SHORTEST_S and not self.awaits_a_climb
        return has_ended or is_enough or self._is_over_budget()

    def _spare_bytes(self) -> int:
        return min(spare_bytes(os.getpid()), spare_bytes(self.agents.tree.main))

    def _is_over_budget(self) -> bool:
        written = sum(
            file.stat().st_blocks * 512 for file in map(Path, self.captures.values()) if file.exists()
        )
        limit_bytes = min(CAPTURE_LIMIT_BYTES, _CAPTURE_SHARE * self._spare_bytes())
        is_late = self.length_s >= self.budget_s or self.stopwatch.wall_s >= SLOWEST_MACHINE * self.budget_s
        return is_late or written > limit_bytes

    def has_seen_enough(self) -> bool:
        highs, wall_s = list(accumulate(self.sizes, max)), self.stopwatch.wall_s
        wanted = self.patience * FEWEST_HIGHS
        least_rise = _HIGH_SHARE * (highs[-1] - highs[0]) / wanted
        count = sum(after - before > least_rise for before, after in pairwise(highs))
        is_enough = count >= wanted and wall_s >= self.patience * SHORTEST_S
        is_in_vain = self.length_s >= _GIVING_UP_S and wall_s >= self.age_s
        return is_enough or is_in_vain or self._is_over_budget()

    def read(self, cut_short: bool, interpreters: Interpreters) -> None:
        """Starts to read the captures. The tracing must have been stopped."""
        marks = self._marks_to_judge(cut_short)
        self.shows_growth = bool(marks)
        if not (marks or self.rise_bytes >= LEAST_RISE_BYTES):
            return
        cells = self.agents.attempt(self.captures, _ListCells())[0]
        captures = []
        for name, file in self.captures.items():
            own_marks = tuple(handles.get(name, Mark()) for _, handles in marks)
            search_path = interpreters.search_paths[name]
            captures.append(reading.Capture(name, file, search_path, own_marks, cells.get(name, {})))
        task_file, out = self.folder / "task", self.folder / "answer"
        reading.Task(
            python=self.interpreter.python,
            tools=self.interpreter.tools,
            captures=captures,
            moments=[moment for moment, _ in marks],
            scripts=sorted(interpreters.scripts),
            end=self._usable_marks(cut_short)[-1][0] if marks else time.time(),
            allowance_bytes=int(_READING_SHARE * self._spare_bytes()),
        ).save(task_file)
        self.reader = Helper(reading.main, [str(task_file), str(out)], out, self.agents.tree)

    def _usable_marks(self, cut_short: bool) -> list[tuple[float, dict[str, Mark]]]:
        """A process that is ending may have freed everything by its last sample."""
        return self.marks[:-1] if cut_short else self.marks

    def _marks_to_judge(self, cut_short: bool) -> list[tuple[float, dict[str, Mark]]]:
        """None if the window was not about a leak, or was too short to show one."""
        marks = self._usable_marks(cut_short)
        if self.is_for_a_peak or not marks:
            return []
        start, end = marks[0][0], marks[-1][0]
        marks = [mark for mark in marks if mark[0] <= end - _IN_USE_SHARE * (end - start)]
        marks = marks[:: 1 + len(marks) // _MOST_MARKS]
        return marks if len(marks) >= _FEWEST_MARKS else []

    def is_being_read(self) -> bool:
        return self.reader is not None and self.reader.is_running()

    def reader_pids(self) -> list[int]:
        return self.reader.pids() if self.reader else []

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
