"""Traces the leaking processes of a watched job for short windows, to find the line that allocates."""

import linecache
import shutil
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from leakbench.attribution.growth import find_growth
from leakbench.attribution.records import Mark, RawSite, Record
from leakbench.measure.containment import INSIDE
from leakbench.measure.series import MAIN, Series
from leakbench.results import Watched
from leakbench.results.attribution import Attribution
from leakbench.units import MIB
from leakbench.verdict.lives import Life
from leakbench.verdict.model import Judgement
from leakbench.verdict.thresholds import FEWEST_EVENTS, LEAST_SHARE
from leakbench.watch.helpers import Helper, Interpreter
from leakbench.watch.line import Line

# All windows together get this long, or this share of the run. One that finds nothing is tried twice as long.
BUDGET_S, BUDGET_SHARE = 30, 0.05
FIRST_WINDOW_S = 8
CAPTURE_LIMIT_BYTES = 256 * MIB
_PATIENCE_S, _READER_PATIENCE_S = 15, 120
_PROFILED = "it has a profiler of its own, which memray would displace"


class _Window(Struct):
    captures: dict[str, str]  # by process
    length_s: float
    bytes_per_second: float  # as measured in those processes
    with_handles: bool
    began: float
    # At each sample: the time of day, which is memray's clock, and the handles of each process.
    marks: list[tuple[float, dict[str, Any]]] = []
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
        self._next_length_s: float = FIRST_WINDOW_S
        self._traced: set[str] = set()
        self._answers: dict[str, Attribution] = {}  # by process. Those of one window share theirs
        self._refusals: dict[str, str] = {}

    def after_a_sample(self) -> None:
        seen = self._series.samples[-1].seen
        for name in self._traced & seen.keys():
            seen[name]["traced"] = 1
        if self._reading and not any(one.is_running() for one in self._reading.readers.values()):
            self._take_answer()
        if not (window := self._open):
            return
        if not window.captures.keys() <= seen.keys():
            self.end()
            return
        handles = self._ask(window.captures, "handles") if window.with_handles else {}
        window.marks.append((time.time(), handles))
        written = sum(file.stat().st_blocks * 512 for file in self._folder.glob("*.capture"))
        if window.collected:
            self.end()
        elif time.monotonic() - window.began >= window.length_s or written > CAPTURE_LIMIT_BYTES:
            self._collect(list(window.captures))  # so that garbage does not pass for what survives
            window.collected = True

    def after_a_verdict(self, judgement: Judgement, lives: Sequence[Life]) -> None:
        """`lives` are those that go on."""
        leaks = [one for one in judgement.leaks if not one.span or one.span.until == "now"]
        leaking = {name for one in leaks for name in one.processes.parents}
        seen = self._series.samples[-1].seen
        names = {life.name for life in lives if "modules" in seen.get(life.name, ())}
        self._describe((names - self._described.keys()) | (names & leaking - self._traced))
        suspects = [
            life
            for life in lives
            if life.name in leaking - self._answers.keys() - self._refusals.keys()
            if self._interpreter(life.name)
        ]
        left_s = max(BUDGET_S, BUDGET_SHARE * self._series.samples[-1].time_s) - self.spent_s
        has_room = shutil.disk_usage(self._folder).free > 4 * CAPTURE_LIMIT_BYTES
        if suspects and not (self._open or self._reading) and left_s >= self._next_length_s and has_room:
            rate = sum(one.rate.value for one in leaks if one.rate and one.unit == "bytes")
            self._begin(suspects, rate, with_handles=any(one.unit != "bytes" for one in leaks))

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
        start, parts = window.marks[0][0], FEWEST_EVENTS + 1
        moments = [start + (end - start) * part / parts for part in range(parts)]
        window.marks = [(at, min(window.marks, key=lambda mark: abs(mark[0] - at))[1]) for at in moments]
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
            notes.append(_why_no_line(traced=bool(self._traced.intersection(leaking))))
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
            argv = [sys.executable, "-m", "leakbench.watch.helpers", python, str(out)]
            self._preparing[python] = Helper(argv, out, self._line.tree)

    def _interpreter(self, name: str) -> Interpreter | None:
        helper = self._preparing.get(self._described.get(name, {}).get("python", ""))
        ready = helper and helper.out.exists()
        return msgspec.json.decode(helper.out.read_bytes(), type=Interpreter) if helper and ready else None

    def _begin(self, suspects: Sequence[Life], bytes_per_second: float, with_handles: bool) -> None:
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
            self._open = _Window(captures, self._next_length_s, bytes_per_second, with_handles, began)
            self._traced |= captures.keys()

    def _take_answer(self) -> None:
        window, self._reading = self._reading, None
        assert window
        records = []
        for name, reader in window.readers.items():
            with suppress(OSError, msgspec.DecodeError):
                raw = msgspec.json.decode(reader.out.read_bytes(), type=tuple[RawSite, ...])
                marks = msgspec.convert(
                    [handles.get(name, {}) for _, handles in window.marks], tuple[Mark, ...]
                )
                records.append(_record(name, raw, marks, self._described[name]["search_path"]))
            reader.close()
            for file in (reader.out, Path(window.captures[name])):
                file.unlink(missing_ok=True)
        found = find_growth(records, [moment for moment, _ in window.marks])
        # A window cannot see what a cache frees of its older entries, so one that turns over seems to grow.
        sites = tuple(
            one for one in found.sites if LEAST_SHARE * one.bytes_per_step <= window.bytes_per_second
        )
        accounts = sum(one.bytes_per_step for one in sites) >= LEAST_SHARE**2 * window.bytes_per_second > 0
        if accounts or found.threads or found.descriptors or found.processes:
            self._answers |= dict.fromkeys(window.captures, structs.replace(found, sites=sites))
            self._next_length_s = FIRST_WINDOW_S
        else:
            self._next_length_s *= 2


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
