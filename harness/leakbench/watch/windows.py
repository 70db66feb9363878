"""Traces the leaking processes of a watched job for short windows, to find the line that allocates."""

import linecache
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from leakbench.attribution.growth import find_growth, recurring_pace
from leakbench.attribution.records import Mark, RawSite, Record
from leakbench.measure.containment import INSIDE
from leakbench.measure.series import MAIN, Series
from leakbench.results import Watched
from leakbench.results.attribution import Attribution
from leakbench.units import MIB
from leakbench.verdict.lives import Life
from leakbench.verdict.model import Judgement
from leakbench.verdict.thresholds import BLOCKS, FEWEST_EVENTS, LEAST_SHARE, SAMPLES
from leakbench.verdict.work import size_of
from leakbench.watch.footprint import Footprint
from leakbench.watch.helpers import Helper, Interpreter, start_preparing
from leakbench.watch.line import Line

# All windows together get this long, or this share of the run.
BUDGET_S, BUDGET_SHARE = 30, 0.05
# A window lasts until memory has reached so many new highs. After one that found too little, both double.
SHORTEST_S, FEWEST_HIGHS = 4, 12
CAPTURE_LIMIT_BYTES = 256 * MIB
_PATIENCE_S, _READER_PATIENCE_S = 15, 120
_PROFILED = "it has a profiler of its own, which memray would displace"


class _Window(Struct):
    captures: dict[str, str]  # by process
    longest_s: float
    bytes_per_second: float  # as measured in those processes
    with_handles: bool
    began: float
    # At each sample: the time of day, which is memray's clock, and the handles of each process.
    marks: list[tuple[float, dict[str, Any]]] = []
    sizes: list[int] = []  # of those processes together
    collected: bool = False
    readers: dict[str, Helper] = {}


class Windows:
    def __init__(
        self, series: Series, line: Line, folder: Path, collect: Callable[[list[str]], None]
    ) -> None:
        self.spent_s = 0.0
        self._series = series
        self._line = line
        self._folder = folder
        self._collect = collect
        self._described: dict[str, dict[str, Any]] = {}  # by process
        self._preparing: dict[str, Helper] = {}  # by interpreter
        self._open: _Window | None = None
        self._reading: _Window | None = None
        self._patience = 1
        self._traced: dict[str, Footprint] = {}
        self._answers: dict[str, Attribution] = {}  # by process. Those of one window share theirs
        self._explained: set[str] = set()  # their answers account for the leak
        self._refusals: dict[str, str] = {}

    def is_tracing(self, name: str) -> bool:
        return bool(self._open and name in self._open.captures)

    def after_a_sample(self) -> None:
        seen = self._series.samples[-1].seen
        for name in self._traced.keys() & seen.keys():
            self._traced[name].take_off(seen[name], is_open=self._open is not None)
        if self._reading and not any(one.is_running() for one in self._reading.readers.values()):
            self._take_answer()
        if not (window := self._open):
            return
        if not window.captures.keys() <= seen.keys():
            self.end()
            return
        handles = self._ask(window.captures, "handles") if window.with_handles else {}
        window.marks.append((time.time(), handles))
        window.sizes.append(sum(size_of(seen[name]) for name in window.captures))
        written = sum(file.stat().st_blocks * 512 for file in self._folder.glob("*.capture"))
        if window.collected:
            self.end()
        elif self._has_seen_enough(window) or written > CAPTURE_LIMIT_BYTES:
            self._collect(list(window.captures))  # so that garbage does not pass for what survives
            window.collected = True

    def after_a_verdict(self, judgement: Judgement, lives: Sequence[Life], ready: Collection[str]) -> None:
        """`lives` are those that go on, and `ready` those whose censuses can pause."""
        leaks = [one for one in judgement.leaks if not one.span or one.span.until == "now"]
        leaking = {name for one in leaks for name in one.processes.parents}
        seen = self._series.samples[-1].seen
        names = {life.name for life in lives if "modules" in seen.get(life.name, ())}
        self._describe((names - self._described.keys()) | (names & leaking - self._traced.keys()))
        suspects = [
            life
            for life in lives
            if life.name in leaking - self._explained - self._refusals.keys()
            if life.name in ready and self._interpreter(life.name)
        ]
        left_s = max(BUDGET_S, BUDGET_SHARE * self._series.samples[-1].time_s) - self.spent_s
        has_room = shutil.disk_usage(self._folder).free > 4 * CAPTURE_LIMIT_BYTES
        is_due = left_s >= self._patience * SHORTEST_S and not (self._open or self._reading)
        if suspects and is_due and has_room:
            rate = sum(one.rate.value for one in leaks if one.rate and one.unit == "bytes")
            longest_s = min(left_s, max(FEWEST_EVENTS * SHORTEST_S, suspects[0].length_s))
            self._begin(suspects, longest_s, rate, with_handles=any(one.unit != "bytes" for one in leaks))

    def end(self) -> None:
        window, self._open = self._open, None
        if window is None:
            return
        self._ask(window.captures, "window_end")
        self.spent_s += time.monotonic() - window.began
        if len(window.marks) <= 2 * FEWEST_EVENTS:
            return
        # A process that has ended may have freed everything by its last sample.
        end = window.marks[-1 if window.collected else -2][0]
        # What was allocated in the last quarter may only be in use, so the marks end before it.
        last = end - (end - window.marks[0][0]) / BLOCKS
        marks = [mark for mark in window.marks if mark[0] <= last]
        window.marks = marks[:: 1 + len(marks) // (2 * SAMPLES)]
        if len(window.marks) <= FEWEST_EVENTS:
            return
        moments = [moment for moment, _ in window.marks]
        for name, capture in window.captures.items():
            interpreter, out = self._interpreter(name), Path(capture).with_suffix(".sites")
            assert interpreter
            program = [
                self._described[name]["python"],
                str(INSIDE / "leakbench_capture.py"),
                interpreter.tools,
            ]
            times_ms = [str(1000 * moment) for moment in (end, *moments)]
            window.readers[name] = Helper([*program, capture, str(out), *times_ms], out, self._line.tree)
        self._reading = window

    def await_readers(self) -> None:
        if self._reading:
            for reader in self._reading.readers.values():
                reader.wait(_READER_PATIENCE_S)
            self._take_answer()

    def added_to(self, result: Watched) -> Watched:
        leaking = [name for one in result.leak_findings for name in one.processes.parents]
        answers = list({id(one): one for name, one in self._answers.items() if name in leaking}.values())
        notes = [f"{name} was not traced: {why}." for name, why in self._refusals.items() if name in leaking]
        if leaking and not answers and not notes:
            notes.append(_why_no_line(traced=bool(self._traced.keys() & set(leaking))))
        found = Attribution(
            tool="memray" if answers else None,
            notes=tuple(notes),
            **{
                kind: tuple(one for answer in answers for one in getattr(answer, kind))
                for kind in ("sites", "threads", "descriptors", "processes")
            },
        )
        environment = result.environment
        if environment and (known := next(filter(None, map(self._interpreter, [*leaking, MAIN])), None)):
            environment = structs.replace(environment, python=known.version, packages=known.packages)
        return structs.replace(result, attribution=found, environment=environment)

    def close(self) -> None:
        for helper in (*self._preparing.values(), *(self._reading.readers.values() if self._reading else ())):
            helper.close()

    def _has_seen_enough(self, window: _Window) -> bool:
        highs, length_s = list(accumulate(window.sizes, max)), time.monotonic() - window.began
        least = (highs[-1] - highs[0]) / (BLOCKS * self._patience * FEWEST_HIGHS)
        count = sum(after - before > least for before, after in pairwise(highs))
        is_enough = count >= self._patience * FEWEST_HIGHS and length_s >= self._patience * SHORTEST_S
        return is_enough or length_s >= window.longest_s

    def _ask(self, names: Collection[str], request: str, **arguments: object) -> dict[str, Any]:
        """The answers of those in which the request did not fail."""
        replies = self._line.ask_these(names, request, _PATIENCE_S, **arguments)
        self._refusals |= {name: failure for name, (_, failure) in replies.items() if failure}
        return {name: answer for name, (answer, failure) in replies.items() if not failure}

    def _describe(self, names: set[str]) -> None:
        """memray is fetched at once, so that it is there by the time that a short job shows its leak."""
        self._described |= self._ask(names, "describe")
        for python in {one["python"] for one in self._described.values()} - self._preparing.keys():
            out = self._folder / f"{len(self._preparing)}.interpreter"
            self._preparing[python] = start_preparing(python, out, self._line.tree)

    def _interpreter(self, name: str) -> Interpreter | None:
        helper = self._preparing.get(self._described.get(name, {}).get("python", ""))
        ready = helper and helper.out.exists()
        return msgspec.json.decode(helper.out.read_bytes(), type=Interpreter) if helper and ready else None

    def _begin(
        self, suspects: Sequence[Life], longest_s: float, bytes_per_second: float, with_handles: bool
    ) -> None:
        began, interpreter = time.monotonic(), self._interpreter(suspects[0].name)
        assert interpreter
        names = [life.name for life in suspects if self._interpreter(life.name) == interpreter]
        small_objects = any(map(_grows_in_small_objects, suspects))
        captures = self._ask(
            names,
            "window_begin",
            tools=interpreter.tools,
            folder=str(self._folder),
            small_objects=small_objects,
        )
        for name in names:
            if name in self._refusals and interpreter.failure:
                self._refusals[name] = f"memray could not be installed ({interpreter.failure})"
            elif name not in self._refusals and not captures.get(name):
                self._refusals[name] = _PROFILED if name in captures else "it did not answer in time"
        # One that was late may begin all the same, and must be stopped with the others.
        if captures := {name: capture for name, capture in captures.items() if capture}:
            self._open = _Window(captures, longest_s, bytes_per_second, with_handles, began)
            for name in captures:
                self._traced.setdefault(name, Footprint()).begin(self._series.samples[-1].seen[name])

    def _take_answer(self) -> None:
        window, self._reading = self._reading, None
        assert window
        records = []
        for name, reader in window.readers.items():
            if not reader.out.exists():
                self._refusals[name] = "memray could not read what it had recorded"
            with suppress(OSError, msgspec.DecodeError):
                raw = msgspec.json.decode(reader.out.read_bytes(), type=tuple[RawSite, ...])
                marks = msgspec.convert(
                    [handles.get(name, {}) for _, handles in window.marks], tuple[Mark, ...]
                )
                records.append(_record(name, raw, marks, self._described[name]["search_path"]))
            reader.close()
            for file in (reader.out, Path(window.captures[name])):
                file.unlink(missing_ok=True)
        found = find_growth(records, [moment for moment, _ in window.marks], recurring_pace)
        # A window cannot see what a cache frees of its older entries, so one that turns over seems to grow.
        sites = tuple(
            one for one in found.sites if LEAST_SHARE * one.bytes_per_step <= window.bytes_per_second
        )
        handles = found.threads or found.descriptors or found.processes
        if sites or handles:
            self._answers |= dict.fromkeys(window.captures, structs.replace(found, sites=sites))
        if handles or sum(one.bytes_per_step for one in sites) >= LEAST_SHARE * window.bytes_per_second > 0:
            self._explained |= window.captures.keys()
        else:
            self._patience *= 2


def _why_no_line(traced: bool) -> str:
    if traced:
        return "No line allocated steadily while it was traced. A longer run gets longer windows of tracing."
    return "The leak had stopped before it could be traced, so no line is named. Let the job run for longer."


def _grows_in_small_objects(life: Life) -> bool:
    """Tracing Python's own allocator is several times slower, so it is done only where that is much of it."""
    later = [reading for _, reading in life.readings[len(life.readings) // 2 :] if "modules" in reading]

    def growth(counter: str) -> int:
        sizes = [reading.get(counter, 0) for reading in later]
        return min(sizes[-FEWEST_EVENTS:], default=0) - min(sizes[:FEWEST_EVENTS], default=0)

    return growth("python") >= LEAST_SHARE * growth("heap")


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
