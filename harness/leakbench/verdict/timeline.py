"""What the judge is given. `stepped.py` prepares it for a workload, and `watched.py` for a job."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from leakbench.model.judgement import Note
from leakbench.model.series import Series
from leakbench.units import KIB, MIB
from leakbench.verdict.growth import Window
from leakbench.verdict.lives import Life
from leakbench.verdict.signals import MAPPED, OF_THE_TREE, Signal
from leakbench.verdict.thresholds import MATTERS_BYTES, MATTERS_SHARE, PAGES_BYTES, SMALLEST_LEAK_BYTES
from leakbench.verdict.trend import Point
from leakbench.verdict.views import Readings, View, by_process, growth_of_tree, points_of

# Free lists, malloc's caches and specialised bytecode settle with the number of steps, so a short run must
# show more: this divided by its steps, which is 340 KiB over 12 steps and 10 KiB over 400.
_SETTLING_BYTE_STEPS = 4 * MIB
# The steps of a watched job are not known, so each further process is allowed this much for settling.
_SETTLING_BYTES = 64 * KIB


@dataclass(frozen=True, kw_only=True, eq=False)
class Subject:
    """One process, or several that are judged as one."""

    name: str
    processes: Sequence[str]
    views: Sequence[View]
    window: Window
    signals: Sequence[Signal]
    is_single: bool = False  # it is one process that lasts, so its containers are judged too
    life: Life | None = None  # of a watched process

    @cached_property
    def readings(self) -> Readings:
        """Those of a single process."""
        return by_process(self.views).get(self.name, [])

    @cached_property
    def least_jump_bytes(self) -> float:
        """Growth that is not steady must be this much to matter."""
        footprint = max(
            sum(view[name].get("rss_anonymous", 0) for name in self.processes if name in view)
            for _, view in self.views
        )
        return max(PAGES_BYTES, MATTERS_SHARE * footprint)

    def points(self, signal: Signal) -> list[Point]:
        if self.is_single and signal not in OF_THE_TREE:
            return points_of(signal, self.readings)
        return growth_of_tree(signal, self.views, self.processes)

    def includes(self, other: "Subject") -> bool:
        return set(other.processes) <= set(self.processes)

    def ran_beside(self, other: "Subject") -> bool:
        """Whether they shared most of the shorter life. Only then do their rates add up."""
        if self.life is None or other.life is None:
            return True
        return self.life.shared_s(other.life) >= min(self.life.length_s, other.life.length_s) / 2


@dataclass(frozen=True, kw_only=True)
class Phases:
    """The parts of a run on which growth that is no leak is judged."""

    warm_up: Sequence[View]  # start-up, whose growth does not count
    undisturbed: Sequence[View]  # from the end of start-up until the first collection
    seen: Sequence[View]  # from the end of start-up to the end
    live: Sequence[View]  # none where nothing was ever collected
    window: Sequence[View]  # the part in which trends are judged
    neighbours: float = 1  # how far apart two samples can be for a fall between them to be noise

    @property
    def footprint_bytes(self) -> float:
        views = [view.values() for _, view in self.seen]
        exact = max(sum(reading.get("pss_anonymous", 0) for reading in view) for view in views)
        return exact or max(sum(reading.get("rss_anonymous", 0) for reading in view) for view in views)

    @property
    def least_bytes(self) -> float:
        return max(MATTERS_BYTES, MATTERS_SHARE * self.footprint_bytes)

    def jitter(self, points: Sequence[Point]) -> float:
        """The largest fall between steps. Start-up and caches only rise; random sizes also fall."""
        falls = [y1 - y2 for (x1, y1), (x2, y2) in pairwise(points) if x2 - x1 <= self.neighbours]
        return max([0, *falls])


@dataclass(frozen=True, kw_only=True)
class Timeline:
    series: Series
    # Its moments are steps, and each reading was taken between two of them, after a collection. Otherwise
    # they are seconds, and the readings include garbage and work in flight.
    stepped: bool
    subjects: Sequence[Subject] = ()  # none if the run was too short for a verdict
    groups: Sequence[Subject] = ()  # the processes that ran side by side, whose total is judged too
    phases: Sequence[Phases] = ()  # each process is in one of them
    tree_phases: Sequence[Phases] = ()  # of all processes together
    doubts: Sequence[Note] = ()  # about what could not be made part of it
    remarks: Sequence[Note] = ()
    resident_growth: float | None = None
    seconds_per_step: float | None = None
    lives: Sequence[Life] = ()  # of all the processes of a watched job

    def least_growth(self, signal: Signal, span: float, processes: int = 1) -> float:
        """The growth over that many steps or seconds that is more than settling down."""
        if signal.unit not in ("bytes", "objects"):
            return signal.least
        if self.stepped:
            # Over very many steps, less than a block for each can still add up.
            least = max(
                min(SMALLEST_LEAK_BYTES * span, MATTERS_BYTES), processes * _SETTLING_BYTE_STEPS / span
            )
        else:
            # Garbage and work in flight make small growth meaningless.
            least = PAGES_BYTES if signal is MAPPED else MATTERS_BYTES
            least += (processes - 1) * _SETTLING_BYTES
        return least / SMALLEST_LEAK_BYTES if signal.unit == "objects" else max(signal.least, least)

    def phases_of(self, process: str) -> Phases:
        return next(phases for phases in self.phases if any(process in view for _, view in phases.seen))
