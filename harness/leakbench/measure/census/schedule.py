"""When to count the containers of each process.

A *full count* walks every object to find the containers that changed, and is the slowest part of a run. A
*recount* only reads the lengths of those that are known. Both are due when the process has got further by
some share, and a budget limits what the full ones may cost. So a busy machine never affords fewer counts.

A workload's progress is its steps, and it is paused for every count. A job's progress is its CPU time and its
growth, and it runs on meanwhile.
"""

from collections.abc import Collection, Mapping
from enum import Enum, auto

from msgspec import Struct

from leakbench.measure.census.progress import Point, Progress
from leakbench.model.series import Reading, Series
from leakbench.units import KIB

# In a workload, a full count is due when the steps have multiplied by this.
STEPS_FACTOR = 2
# Further ones get this share of the time spent in steps.
SPARE_SHARE = 0.1

# The rest is for a job.
# Half of the least growth that is judged, so that counts have begun when a verdict needs them.
_GROWN_BYTES = 512 * KIB
# Where only the job as a whole has grown that much, a process needs this share of the mean growth.
_SHARE_OF_THE_MEAN = 0.25
# Imports pause for a sample or two. A pool's worker waits for longer, since most end with their epoch.
_SETTLING_SAMPLES, _WORKER_SAMPLES = 3, 16
# Less than this since the last count is the noise of an idle process.
_LEAST_WORK_S, _LEAST_GROWTH_BYTES = 0.001, 4 * KIB

# The first full count of a stage notes every length, and the second finds what changed.
_OPENING_COUNTS = 2
# The next are due when progress has multiplied by this, or by less while a leak has no holder.
_FULL_FACTOR, _UNEXPLAINED_FACTOR = 1.5, 1.2
# Full counts may take this share of the run. They also get a larger share of its first seconds, up to a cap.
_FULL_SHARE, _YOUNG_SHARE, _YOUNG_CAP_S = 0.02, 0.3, 10

# A trend needs six counts in its later half, so one is due after each twelfth of a stage.
_NEEDED_SHARE = 1 / 12
# Finer counts are taken while they cost less than this share of the time between them.
_FINE_SHARE, _FINE_COST_SHARE = 1 / 32, 0.01
# A young stage would be counted at every sample. It rests for this long, and for this many times the cost.
_SHORTEST_REST_S, _REST_FACTOR = 0.4, 20


class Extent(Enum):
    RECOUNT = auto()
    WHERE_IT_GREW = auto()  # a full count of the processes that are not level, and a recount of the others
    EVERYWHERE = auto()  # a full count of every process


class StepSchedule:
    """For a workload."""

    def __init__(self) -> None:
        self._last_full_step: int | None = None
        self._last_was_live = False
        self._full_counts = 0
        self._spent_s = 0.0

    def due(self, series: Series, is_the_end: bool) -> Extent | None:
        """None if the latest sample has had its full count."""
        is_live = series.samples[-1].live is not None
        if self._last_full_step is None:
            return Extent.EVERYWHERE
        if series.steps == self._last_full_step:
            return None
        if is_live != self._last_was_live or self._spent_s < SPARE_SHARE * series.stepping_s:
            return Extent.EVERYWHERE
        if self._full_counts == 1 and self._spent_s < series.stepping_s:  # the first is of no use without it
            return Extent.EVERYWHERE
        if is_the_end or (is_live and series.steps >= STEPS_FACTOR * self._last_full_step):
            return Extent.WHERE_IT_GREW
        return Extent.RECOUNT

    def note_full_count(self, series: Series, cost_s: float) -> None:
        self._last_full_step = series.steps
        self._last_was_live = series.samples[-1].live is not None
        self._full_counts += 1
        self._spent_s += cost_s


class _Subject(Struct):
    """A process, and how it has been counted."""

    progress: Progress
    last: Point = Point()
    stage_of_last: Point | None = None  # the start of the stage that the last count began in
    last_full: Point = Point()
    full_counts: int = 0
    counted_stage: Point | None = None  # the start of the stage that `stage_full_counts` is about
    stage_full_counts: int = 0
    recount_cost_s: float = 0

    @property
    def openings_left(self) -> int:
        if self.counted_stage is not self.progress.stage_start:
            return _OPENING_COUNTS
        return max(0, _OPENING_COUNTS - self.stage_full_counts)


class Due(Struct, frozen=True):
    """Those that have waited longest come first."""

    full: list[str]
    recount: list[str]  # only the containers that are known


class JobSchedule:
    def __init__(self) -> None:
        self.unexplained: Collection[str] = ()  # the processes that leak, and have no holder yet
        self._subjects: dict[str, _Subject] = {}
        self._answered: list[str] = []
        self._time_s = 0.0
        self._full_cost_s = 0.0
        # Opening counts have a budget of their own, or a long load would use up that of the work after it.
        self._opening_cost_s = 0.0

    def note(self, time_s: float, seen: Mapping[str, Reading]) -> None:
        self._time_s = time_s
        self._subjects = {name: subject for name, subject in self._subjects.items() if name in seen}
        self._answered = [name for name, reading in seen.items() if "modules" in reading]
        for name in self._answered:
            if name in self._subjects:
                self._subjects[name].progress.note(time_s, seen[name])
            else:
                self._subjects[name] = _Subject(Progress(time_s, seen[name]))

    def due(self, names: Collection[str], pooled: Collection[str], most: int) -> Due:
        """Which of these processes to count at the latest sample, with at most `most` counts of each kind."""
        grown = self._grown()
        due = Due(full=[], recount=[])
        for name in sorted(self._answered, key=self._waited_s, reverse=True):
            subject = self._subjects[name]
            if name not in names or not _may_be_counted(subject, is_pooled=name in pooled):
                continue
            if self._needs_a_full_count(name, has_grown=name in grown):
                due.full.append(name)
            elif subject.full_counts >= _OPENING_COUNTS and _needs_a_recount(subject):
                due.recount.append(name)
        return Due(due.full[:most], due.recount[:most])

    def note_start(self, name: str) -> None:
        """A count is of the moment at which it starts, however long it takes."""
        subject = self._subjects[name]
        subject.last, subject.stage_of_last = subject.progress.now, subject.progress.stage_start

    def note_count(self, name: str, full: bool, cost_s: float, succeeded: bool = True) -> None:
        if (subject := self._subjects.get(name)) is None:  # it has ended meanwhile
            return
        if not full:
            subject.recount_cost_s = cost_s
            return
        self._full_cost_s += cost_s
        if subject.openings_left:
            self._opening_cost_s += cost_s
        if not succeeded:
            return
        if subject.counted_stage is not subject.stage_of_last:
            subject.counted_stage, subject.stage_full_counts = subject.stage_of_last, 0
        subject.last_full = subject.last
        subject.full_counts += 1
        subject.stage_full_counts += 1

    def full_counts(self, name: str) -> int:
        return self._subjects[name].full_counts if name in self._subjects else 0

    def in_a_new_stage(self) -> set[str]:
        """The processes that have grown in a stage whose opening counts are still to come."""
        return {name for name in self._grown() if self._awaits_openings(self._subjects[name])}

    @property
    def _budget_s(self) -> float:
        return _FULL_SHARE * self._time_s + min(_YOUNG_CAP_S, _YOUNG_SHARE * self._time_s)

    def _awaits_openings(self, subject: _Subject) -> bool:
        if subject.openings_left == _OPENING_COUNTS:
            return self._opening_cost_s <= self._budget_s
        return subject.openings_left > 0

    def _waited_s(self, name: str) -> float:
        subject = self._subjects[name]
        return subject.progress.now.age_s - subject.last.age_s

    def _grown(self) -> set[str]:
        growth = {name: subject.progress.stage.grown_bytes for name, subject in self._subjects.items()}
        total_bytes = sum(growth.values())
        if total_bytes < _GROWN_BYTES:
            return set()
        least_bytes = min(_GROWN_BYTES, _SHARE_OF_THE_MEAN * total_bytes / len(growth))
        return {name for name, size in growth.items() if size >= least_bytes}

    def _needs_a_full_count(self, name: str, has_grown: bool) -> bool:
        subject = self._subjects[name]
        progress, last = subject.progress, subject.last_full
        if subject.openings_left == 1:  # the first is of no use without it
            return _has_moved(progress.now.since(last), progress.stage, _NEEDED_SHARE)
        if has_grown and self._awaits_openings(subject):
            return True
        if not subject.full_counts or self._full_cost_s > self._budget_s:
            return False
        factor = _UNEXPLAINED_FACTOR if name in self.unexplained else _FULL_FACTOR
        grown_then = last.since(progress.stage_start).grown_bytes
        has_grown_on = has_grown and progress.stage.grown_bytes >= factor * grown_then
        return has_grown_on or _has_worked_on(subject, factor)


def _has_worked_on(subject: _Subject, factor: float) -> bool:
    return subject.progress.now.work_s > factor * subject.last_full.work_s


def _may_be_counted(subject: _Subject, is_pooled: bool) -> bool:
    progress = subject.progress
    if progress.stage.samples < _SETTLING_SAMPLES or (is_pooled and progress.now.samples < _WORKER_SAMPLES):
        return False
    # However much a count costs, the process must get those that a trend over its whole life needs.
    rest_s = min(_REST_FACTOR * subject.recount_cost_s, _NEEDED_SHARE * progress.now.age_s)
    return progress.now.since(subject.last).age_s >= max(_SHORTEST_REST_S, rest_s)


def _needs_a_recount(subject: _Subject) -> bool:
    stage, recent = subject.progress.stage, subject.progress.now.since(subject.last)
    is_cheap = subject.recount_cost_s <= _FINE_COST_SHARE * recent.age_s
    return _has_moved(recent, stage, _FINE_SHARE if is_cheap else _NEEDED_SHARE)


def _has_moved(recent: Point, stage: Point, share: float) -> bool:
    if recent.work_s >= max(_LEAST_WORK_S, share * stage.work_s):
        return True
    return recent.grown_bytes >= max(_LEAST_GROWTH_BYTES, share * stage.grown_bytes)
