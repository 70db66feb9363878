"""What the rules work on: every track and container of a timeline, and what has been decided about each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from msgspec import Struct, structs

from leakbench.model.judgement import Note, Rate, Span, Traced
from leakbench.model.series import MAIN
from leakbench.model.terms import Cause, Unit, Verdict
from leakbench.verdict.containers import Counted, containers_of
from leakbench.verdict.growth import trend_of
from leakbench.verdict.signals import MAPPED, OF_THE_TREE, SHARED, Signal
from leakbench.verdict.thresholds import MATTERS_BYTES, MATTERS_HANDLES, SHUTDOWN_SHARE
from leakbench.verdict.timeline import Subject, Timeline
from leakbench.verdict.trend import Point, Shape, Trend


class State(Enum):
    LEVEL = auto()
    EXPLAINED = auto()  # it may rise, but by something that is no leak
    OFFSET = auto()  # it rises, but something else falls as fast
    OPEN = auto()  # it rises, and may yet level off
    LEAK = auto()


@dataclass(kw_only=True, eq=False)
class Track:
    """One signal of one subject. Only `Books` changes it."""

    subject: Subject
    signal: Signal
    process: str  # the one to name
    # In a workload they are by step, from the first collection on. In a job they are by second.
    points: list[Point]
    trend: Trend
    state: State
    margin: float = 0  # the error of what was subtracted from it
    unreduced: "Track | None" = None  # as it was before harmless containers were subtracted
    total: "Track | None" = None  # the total of several processes, if only that showed its growth

    @property
    def leaks(self) -> bool:
        return self.state is State.LEAK

    @property
    def rises(self) -> bool:
        return self.state in (State.LEAK, State.OPEN)

    @property
    def is_offset(self) -> bool:
        return self.state is State.OFFSET

    @property
    def in_bytes(self) -> bool:
        return self.signal.unit == "bytes"

    @property
    def span(self) -> Span | None:
        """When it grew, in a watched job."""
        life, clock, trend = self.subject.life, self.subject.window.clock, self.trend
        if life is None:
            return None
        if trend.shape is Shape.LEVEL:
            return Span(round(min(trend.began, trend.stopped), 1), round(trend.stopped, 1), "level")
        if clock.idle_time >= SHUTDOWN_SHARE * life.length_s:
            return Span(round(min(trend.began, clock.last_work), 1), round(clock.last_work, 1), "idle")
        return Span(round(trend.began, 1), round(life.last_s, 1), "ended" if life.ended else "now")


class Amount(Struct, frozen=True):
    """Growth that is no leak."""

    cause: Cause
    signal: str
    process: str
    size: float
    unit: Unit = "bytes"
    foreseen: bool = False  # the size has not been reached yet
    span: Span | None = None

    @property
    def verdict(self) -> Verdict:
        return Verdict.BOUNDED if self.cause in (Cause.CACHE, Cause.COPY_ON_WRITE) else Verdict.RECLAIMABLE


class Books:
    """They open with the trend of each track. Each later change is an entry: a sign that a rule applied."""

    def __init__(self, timeline: Timeline, traced: Traced) -> None:
        self.timeline = timeline
        self.series = timeline.series
        self.traced = traced
        self.entries = 0
        self.tracks: list[Track] = []
        self.containers: list[Counted] = []
        self.totals: list[Track] = []  # of the level tracks of each group of processes
        self.amounts: list[Amount] = []
        self.doubts = list(timeline.doubts)
        self.remarks = list(timeline.remarks)
        self.proof = Traced()  # the part of `traced` that the rules have accepted
        for subject in timeline.subjects:
            for signal in subject.signals:
                if track := self.new_track(subject, signal, subject.points(signal)):
                    self.tracks.append(track)
            if subject.is_single:  # the containers of a worker that is restarted go with it
                self.containers += containers_of(subject, timeline)

    def new_track(
        self, subject: Subject, signal: Signal, points: list[Point], margin: float = 0, processes: int = 1
    ) -> Track | None:
        """None if the points are too few. It is not entered yet."""
        if not points or subject.window.span <= 0:
            return None
        least = self.timeline.least_growth(signal, subject.window.span, processes) + margin
        least_in_jumps = max(least, MATTERS_BYTES) if signal.unit == "bytes" else least
        trend = trend_of(points, subject.window, least, least_in_jumps)
        if trend is None:
            return None
        return Track(
            subject=subject,
            signal=signal,
            process=_process_to_name(subject, signal),
            points=points,
            trend=trend,
            state=_state_of(signal, trend),
            margin=margin,
        )

    def tracks_in(self, process: str) -> list[Track]:
        return [track for track in self.tracks if track.process == process]

    def containers_in(self, process: str) -> list[Counted]:
        return [counted for counted in self.containers if counted.process == process]

    @property
    def leaks(self) -> list[Track]:
        return [track for track in self.tracks if track.leaks]

    @property
    def rising(self) -> list[Track]:
        """The tracks that a verdict is about: those that leak, or if there are none, those that may."""
        return self.leaks or [track for track in self.tracks if track.rises]

    def accuse(self, track: Track, trend: Trend, total: Track | None = None) -> None:
        track.state, track.trend, track.total = State.LEAK, trend, total
        self.entries += 1

    def leave_open(self, track: Track, doubt: Note | None = None) -> None:
        track.state = State.OPEN
        self.entries += 1
        if doubt:
            self.doubt(doubt)

    def explain(self, track: Track, hidden: float) -> None:
        """`hidden` is the rate of a leak that the explanation could hide."""
        track.state = State.EXPLAINED
        track.trend = structs.replace(track.trend, rate=Rate(0, 0, hidden), floor=hidden)
        self.entries += 1

    def offset(self, track: Track) -> None:
        """A leak of its own rate could be hidden behind the fall."""
        self.explain(track, hidden=track.trend.rate.high)
        track.state = State.OFFSET

    def call_level(self, track: Track) -> None:
        floor = max(track.trend.floor, track.trend.rate.high)
        track.state, track.trend = State.LEVEL, structs.replace(track.trend, floor=floor)
        self.entries += 1

    def exchange(self, old: Sequence[Track], new: Sequence[Track] = ()) -> None:
        self.tracks = [*(track for track in self.tracks if track not in old), *new]
        self.entries += 1

    def revise(self, counted: Counted, *, fits: bool, inferred_bytes: float = 0) -> None:
        self.containers[self.containers.index(counted)] = replace(
            counted, fits=fits, inferred_bytes=inferred_bytes
        )
        self.entries += 1

    def accept(self, proof: Traced) -> None:
        self.proof = proof
        self.entries += 1

    def record(self, amounts: Iterable[Amount], instead_of: Sequence[Amount] = ()) -> None:
        amounts = list(amounts)
        self.amounts = [*(amount for amount in self.amounts if amount not in instead_of), *amounts]
        self.entries += len(amounts) + len(instead_of)

    def doubt(self, note: Note) -> None:
        if note not in self.doubts:
            self.doubts.append(note)
            self.entries += 1

    def dismiss(self, note: Note) -> None:
        self.doubts.remove(note)
        self.entries += 1

    def remark(self, note: Note) -> None:
        if note not in self.remarks:
            self.remarks.append(note)
            self.entries += 1


def growing_bytes(tracks: Iterable[Track], rising: Sequence[Track]) -> list[Track]:
    """The tracks whose rates make up the growth. One that is not `rising` counts only if it surely grows."""
    return [
        track
        for track in tracks
        if track.in_bytes and (track in rising or (track.signal.exact and track.trend.rate.low > 0))
    ]


def _state_of(signal: Signal, trend: Trend) -> State:
    if trend.shape is Shape.RISING:
        return State.LEAK
    if trend.shape is Shape.SLOWING:
        return State.OPEN
    # A jump in address space does not matter. If its pages are touched, the remainder shows them.
    if trend.shape is Shape.LEVEL or signal is MAPPED or signal.unit == "objects":
        return State.LEVEL
    least = MATTERS_BYTES if signal.unit == "bytes" else MATTERS_HANDLES
    return State.OPEN if trend.height >= least else State.LEVEL


def _process_to_name(subject: Subject, signal: Signal) -> str:
    if signal not in OF_THE_TREE:
        return subject.name
    if signal is not SHARED:
        return MAIN
    first, last = subject.views[0][1], subject.views[-1][1]
    growth = {name: last[name].get(SHARED.name, 0) - first.get(name, {}).get(SHARED.name, 0) for name in last}
    return max(growth, key=growth.__getitem__)
