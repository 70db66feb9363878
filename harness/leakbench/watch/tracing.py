"""Chooses when to trace which processes of a watched job, and which of the lines that it finds to believe."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from msgspec import structs

from leakbench.measure import procfs
from leakbench.measure.copies import spare_bytes
from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Judgement, Rate
from leakbench.model.peak import PeakSite
from leakbench.model.series import Series
from leakbench.model.sizes import has_unsized_objects
from leakbench.text import trace_notes
from leakbench.units import GIB
from leakbench.verdict.lives import Life
from leakbench.watch.agents import JobAgents
from leakbench.watch.climbs import LEAST_RISE_BYTES, Climbs
from leakbench.watch.helpers import LEAST_FREE_BYTES
from leakbench.watch.interpreters import Interpreters
from leakbench.watch.job import is_interrupted_within
from leakbench.watch.window import (
    SHORTEST_S,
    SLOWEST_MACHINE,
    BeginWindow,
    EndWindow,
    Footprint,
    Stopwatch,
    Window,
)

# All windows together get this long, or this share of the run. Waiting for a core does not count.
BUDGET_S, BUDGET_SHARE = 30, 0.05
_LAST_ANSWER_S = 5  # a short job ends while it is traced, and a short trace is read in a second or two
_LEAST_DISK_BYTES = GIB  # four times what a window may write
# A line's rate may differ from the measured one by this factor, since a window is short and slows the job.
_RATE_FACTOR = 3.3
_LEAST_SHARE = 0.01  # a line with less of the leak would only mislead
# Python's own allocator is traced if it grows by this share of what the heap does.
_SMALL_OBJECTS_SHARE = 0.3
# No sample is taken while processes load memray. Where many leak, a few of them show the line.
_MOST_AT_ONCE = 8
_STEADY_SAMPLES = 3  # the lowest of this many is free of what was in flight
# A steep climb is traced for at most this long, and again when the peak has grown by the first factor. Its
# lines stand for the peak until that has grown by the second.
_PEAK_WINDOW_S = 10
_NEW_PEAK_FACTOR, _SAME_PEAK_FACTOR = 1.5, 3
_MOST_VAIN_PEAK_WINDOWS = 3  # a load that happens once is over before its window begins
_KINDS = ("sites", "threads", "descriptors", "processes")


class Tracing:
    def __init__(
        self,
        series: Series,
        agents: JobAgents,
        folder: Path,
        climbs: Climbs,
        collect: Callable[[list[str]], None],
    ) -> None:
        self.spent_s = 0.0
        self.interpreters = Interpreters(agents, folder)
        self._series = series
        self._agents = agents
        self._folder = folder
        self._climbs = climbs
        self._collect = collect
        self._peak_sites: tuple[PeakSite, ...] = ()
        self._traced_top_bytes = 0  # the job's highest total in the window that found those
        self._vain_peak_windows = 0  # since that one
        self._open: Window | None = None
        self._closing = False  # the open one ends at the next sample
        self._reading: Window | None = None
        self._was_short_of_memory = False
        self._unstopped: set[str] = set()  # the processes that were too busy to hear that a window has ended
        # These are by process.
        self._windows: Counter[str] = Counter()
        self._footprints: dict[str, Footprint] = {}
        self._answers: dict[str, Attribution] = {}
        self._refusals: dict[str, str] = {}  # the note that says why it is not traced

    def is_tracing(self, name: str) -> bool:
        return bool(self._open and name in self._open.captures)

    def after_a_sample(self) -> None:
        seen = self._series.samples[-1].seen
        for name in self._footprints.keys() & seen.keys():
            self._footprints[name].take_off(seen[name], self.is_tracing(name))
        self._stop(self._unstopped & seen.keys())
        self.take_answer()
        if not (window := self._open):
            return
        if all_there := window.captures.keys() <= seen.keys():
            window.note(seen)
        window.note_total(self._climbs)
        if self._closing or not all_there:
            self.end()
        elif window.is_for_a_peak:
            if window.has_seen_the_climb():
                self.end()
        elif window.has_seen_enough():
            self._collect(list(window.captures))  # so that garbage does not pass for what survives
            self._closing = True

    def follow_a_climb(self) -> None:
        """Traces a process that rises or falls steeply, unless a peak of about this height was traced."""
        steepest = self._climbs.steepest()
        is_known = self._climbs.highest_bytes < _NEW_PEAK_FACTOR * self._traced_top_bytes
        if not steepest or is_known or self._vain_peak_windows >= _MOST_VAIN_PEAK_WINDOWS:
            return
        name, change_bytes = steepest
        if name not in self.interpreters.search_paths and self._has_room():
            self.interpreters.look_at([name])
        if name in self._refusals or not (self._can_begin(SHORTEST_S) and self.interpreters.of(name)):
            return
        if window := self._begin([name], min(_PEAK_WINDOW_S, self._left_s), small_objects=False):
            window.is_for_a_peak, window.awaits_a_climb = True, change_bytes < 0
            self._vain_peak_windows += 1
            self._open_window(window)

    def peak_sites(self) -> tuple[PeakSite, ...]:
        """None are given for a much lower peak, which may have had another cause."""
        is_near = self._climbs.highest_bytes <= _SAME_PEAK_FACTOR * self._traced_top_bytes
        return self._peak_sites if is_near else ()

    @property
    def is_tracing_a_leak(self) -> bool:
        return self._open is not None and not self._open.is_for_a_peak

    def make_way_for(self, names: Collection[str]) -> None:
        """Drops a window on processes that have begun a new stage. Its lines would be those of the last."""
        window = self._open
        if window and not window.is_for_a_peak and any(name in names for name in window.captures):
            self._end_window(window)
            self._windows -= Counter(window.captures.keys())
            window.close()
        for name in names:  # windows that found too little in the last stage call for no patience in this one
            self._windows.pop(name, None)

    def after_a_verdict(self, judgement: Judgement, lives: Sequence[Life], ready: Collection[str]) -> None:
        """`lives` are the processes still running. Those in `ready` need no census while they are traced."""
        leaks = [finding for finding in judgement.leaks if not finding.span or finding.span.until == "now"]
        leaking = {name for finding in leaks for name in finding.processes.parents} - self._refusals.keys()
        suspects = [
            life for life in lives if life.name in leaking and not self._is_explained(life.name, judgement)
        ]
        if not self._has_room() or self._agents.job.is_ending:
            return
        seen, known = self._series.samples[-1].seen, self.interpreters.search_paths
        new = [life for life in lives if life.name not in known and "modules" in seen.get(life.name, ())]
        self.interpreters.look_at([life.name for life in new])
        suspects = [life for life in suspects if life.name in ready and self.interpreters.of(life.name)]
        suspects.sort(key=lambda life: (self._windows[life.name], -_rate_of(life.name, judgement)))
        # After a window that found too little, the next is twice as patient.
        patience = 2 ** min((self._windows[life.name] for life in suspects), default=0)
        if not (suspects and self._can_begin(patience * SHORTEST_S)):
            return
        small_objects = any(map(_grows_in_small_objects, suspects))
        if window := self._begin([life.name for life in suspects], self._left_s, small_objects):
            window.age_s, window.patience = suspects[0].length_s, patience
            window.with_handles = any(finding.unit != "bytes" for finding in leaks)
            self._windows.update(window.captures.keys())
            self._open_window(window)

    @property
    def _left_s(self) -> float:
        return max(BUDGET_S, BUDGET_SHARE * self._series.samples[-1].time_s) - self.spent_s

    def _has_room(self) -> bool:
        """The job may have limits of its own, and a trace also takes some of its address space."""
        pids = self._agents.pids_of(self._climbs.sizes)
        free = [spare_bytes(os.getpid()), spare_bytes(self._agents.tree.main)]
        free += [size for pid in pids for size in procfs.free_under_ulimit(pid).values()]
        has_room = min(free) >= LEAST_FREE_BYTES
        self._was_short_of_memory |= not has_room
        return has_room

    def _can_begin(self, length_s: float) -> bool:
        is_busy = self._open or self._reading or self._unstopped or self._agents.job.is_ending
        return not is_busy and self._left_s >= length_s and self._has_room()

    def end(self) -> None:
        if window := self._open:
            cut_short = not self._closing
            self._end_window(window)
            window.read(cut_short, self.interpreters)
            self._reading = window
            if cut_short and not (window.shows_growth or window.is_for_a_peak):
                # It was too short to show that no line allocates.
                self._windows -= Counter(window.captures.keys())

    def take_answer(self) -> None:
        """Takes it if it is there, and never waits."""
        window = self._reading
        if window is None or window.is_being_read():
            return
        answer, self._reading = window.answer(), None
        window.close()
        for name in answer.unread:
            self._refusals[name] = trace_notes.unreadable(name)
        traced_bytes = sum(site.size_bytes for site in answer.at_the_highest)
        if traced_bytes >= LEAST_RISE_BYTES / 2 and window.top_bytes >= self._traced_top_bytes:
            self._peak_sites, self._traced_top_bytes = answer.at_the_highest, window.top_bytes
            self._vain_peak_windows = 0
        if any(getattr(answer.found, kind) for kind in _KINDS):
            self._answers |= dict.fromkeys(window.captures, answer.found)

    def await_answer(self) -> bool:
        """For a job that has ended, and whose verdict is stored. Returns whether an answer came."""
        if self._reading is None:
            return False
        stopwatch = Stopwatch(self._reading.reader_pids())
        while self._reading.is_being_read():
            if stopwatch.read_s(self._reading.reader_pids()) > _LAST_ANSWER_S or is_interrupted_within(0.02):
                return False
        self.take_answer()
        return True

    def attribution(self, judgement: Judgement) -> Attribution:
        leaking = dict.fromkeys(name for finding in judgement.leaks for name in finding.processes.parents)
        answers = dict.fromkeys(filter(None, (self._answer(name, judgement) for name in leaking)))
        notes = [note for name, note in self._refusals.items() if name in leaking]
        if leaking and not answers and not notes:
            notes.append(self._why_no_line(leaking))
        found = {kind: tuple(item for answer in answers for item in getattr(answer, kind)) for kind in _KINDS}
        masked = tuple(sorted({kind for answer in self._answers.values() for kind in answer.masked}))
        whole = Attribution(tool="memray" if answers else None, notes=tuple(notes), masked=masked)
        return structs.replace(whole, **found)

    def close(self) -> None:
        self.interpreters.close()
        if self._reading:
            self._reading.close()

    def _end_window(self, window: Window) -> None:
        self.spent_s += window.stopwatch.read_s(self._agents.pids_of(window.captures))
        self._stop({*self._unstopped, *window.captures})
        self._open, self._closing = None, False

    def _stop(self, names: set[str]) -> None:
        if names:
            answers, failures = self._agents.attempt(names, EndWindow())
            names = names - answers.keys() - failures.keys()
        self._unstopped = names

    def _why_no_line(self, leaking: Collection[str]) -> str:
        readings = (sample.seen.get(name, {}) for sample in self._series.samples for name in leaking)
        if not any("modules" in reading for reading in readings):
            return trace_notes.NO_AGENT
        if self._open or self._reading:
            return trace_notes.STILL_READING
        if any(name in self._windows for name in leaking):
            return trace_notes.NOTHING_FOUND
        if self._was_short_of_memory:
            return trace_notes.no_room(LEAST_FREE_BYTES)
        return trace_notes.TOO_BRIEF

    def _begin(self, names: Sequence[str], budget_s: float, small_objects: bool) -> Window | None:
        """Traces the first of these processes, and others that have the same interpreter."""
        interpreter = self.interpreters.of(names[0])
        names = [name for name in names if self.interpreters.of(name) == interpreter][:_MOST_AT_ONCE]
        if not interpreter or shutil.disk_usage(self._folder).free < _LEAST_DISK_BYTES:
            for name in names:
                self._refusals[name] = trace_notes.no_disk(name, _LEAST_DISK_BYTES)
            return None
        self.interpreters.look_at(names)  # which also has them look for a profiler
        request = BeginWindow(
            tools=interpreter.tools,
            folder=str(self._folder),
            small_objects=small_objects,
            seconds=SLOWEST_MACHINE * budget_s,
        )
        files, failures = self._agents.attempt(names, request)
        for name, why in failures.items():
            if interpreter.failure:
                self._refusals[name] = trace_notes.memray_not_installed(name, interpreter.failure)
            else:
                self._refusals[name] = trace_notes.not_traced(name, why)
        for name, file in files.items():
            if not file:
                self._refusals[name] = trace_notes.has_a_profiler(name)
        if not (captures := {name: file for name, file in files.items() if file}):
            return None
        return Window(
            agents=self._agents,
            interpreter=interpreter,
            folder=self._folder,
            captures=captures,
            stopwatch=Stopwatch(self._agents.pids_of(captures)),
            budget_s=budget_s,
            bottom_bytes=self._climbs.total_bytes,
        )

    def _open_window(self, window: Window) -> None:
        self._open = window
        for name in window.captures:
            footprint = self._footprints.setdefault(name, Footprint())
            readings = (sample.seen.get(name, {}) for sample in reversed(self._series.samples))
            answered = next((reading for reading in readings if "modules" in reading), {})
            footprint.begin(answered, is_for_a_leak=not window.is_for_a_peak)

    def _answer(self, name: str, judgement: Judgement) -> Attribution | None:
        """Drops sites that grow far faster than the process. A cache that replaces old entries looks so."""
        if not (found := self._answers.get(name)):
            return None
        most = sum(rate.high for rate in _rates(name, judgement)) * _RATE_FACTOR
        least = _LEAST_SHARE * _rate_of(name, judgement)
        sites = tuple(site for site in found.sites if least <= site.bytes_per_step <= most)
        found = structs.replace(found, sites=sites)
        return found if any(getattr(found, kind) for kind in _KINDS) else None

    def _is_explained(self, name: str, judgement: Judgement) -> bool:
        found, rate = self._answer(name, judgement), _rate_of(name, judgement)
        return found is not None and (
            bool(found.threads or found.descriptors or found.processes)
            or sum(site.bytes_per_step for site in found.sites) >= rate / _RATE_FACTOR
        )


def _rates(name: str, judgement: Judgement) -> list[Rate]:
    own = [finding for finding in judgement.findings if name in finding.processes.parents]
    return [finding.rate for finding in own if finding.rate and finding.unit == "bytes"]


def _rate_of(name: str, judgement: Judgement) -> float:
    return sum(rate.value for rate in _rates(name, judgement))


def _grows_in_small_objects(life: Life) -> bool:
    """Tracing Python's own allocator is several times slower, so it is done only where that is much of it."""
    later = [reading for _, reading in life.readings[len(life.readings) // 2 :] if "modules" in reading]
    if any(map(has_unsized_objects, later)):
        return True

    def growth(counter: str) -> int:
        sizes = [reading.get(counter, 0) for reading in later]
        return min(sizes[-_STEADY_SAMPLES:], default=0) - min(sizes[:_STEADY_SAMPLES], default=0)

    return growth("python") >= _SMALL_OBJECTS_SHARE * growth("heap")
