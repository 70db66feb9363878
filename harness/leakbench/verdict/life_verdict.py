"""Judges one process of a watched job. There are no live readings, and working time stands in for steps."""

from collections.abc import Collection, Sequence
from math import inf

from msgspec import structs

from leakbench.measure.series import Series
from leakbench.terms import Cause, Verdict
from leakbench.units import HOUR_S, format_bytes
from leakbench.verdict import garbage
from leakbench.verdict.assessment import Assessed, assess
from leakbench.verdict.beside import KEPT, UNREAD
from leakbench.verdict.conclusion import conclude
from leakbench.verdict.containers import Growth, Yardstick, judge_containers
from leakbench.verdict.course import Course
from leakbench.verdict.leaks import name_processes
from leakbench.verdict.lives import Life
from leakbench.verdict.lookalikes import Phases
from leakbench.verdict.model import Finding, Judgement, Rate
from leakbench.verdict.signals import HEAP, IN_POOLS, MAPPED, OBJECTS, PROCESSES, SHARED, SIGNALS, Signal
from leakbench.verdict.thresholds import (
    FEWEST_EVENTS,
    LEAST_SHARE,
    MATTERS_BYTES,
    MATTERS_SHARE,
    MOST,
    NOISE_MARGIN,
    PAGES_BYTES,
    START_UP_SHARE,
)
from leakbench.verdict.timing import Timing
from leakbench.verdict.tracks import View, points_of
from leakbench.verdict.trend import Shape
from leakbench.verdict.work import WorkClock

OF_THE_TREE = (SHARED, PROCESSES)
_OF_A_PROCESS = [signal for signal in SIGNALS if signal not in (*OF_THE_TREE, OBJECTS)]
_AWAITS_COLLECTION = (
    "{} makes reference cycles, so its growth may be garbage that no full collection has freed yet. "
    "With --explain, leakbench triggers a collection to find out."
)
_UNREAD = (
    "{} gains {} per hour of memory that leakbench has no counter for. It may belong to a library's own "
    "allocator, or to a large array that is being filled. To find out, run one step with `leakbench check`."
)
_ONLY_STARTED = "{} grew as it started, and has been idle ever since. Watch it while it is working."
_TOO_NOISY = "The memory of {} swings so much that a leak of {} per hour would not have shown."


def _least_growth(signal: Signal, seconds: float) -> float:
    """Uncollected garbage and work in flight make small growth meaningless."""
    least_bytes = PAGES_BYTES if signal is MAPPED else MATTERS_BYTES
    return max(signal.least, least_bytes) if signal.unit == "bytes" else signal.least


def judge_life(series: Series, life: Life, views: Sequence[View], family: Collection[str]) -> Judgement:
    """`views` cover the whole job. `family` names the process and all its descendants."""
    own = [(time_s, {life.name: {**reading, SHARED.name: 0}}) for time_s, reading in life.readings]
    readings = dict(life.readings)
    with_family = [(at, view | {life.name: readings[at]}) for at, view in views if at in readings]
    return _Examination(series, life, own, WorkClock(with_family, life.name, family)).judge(_OF_A_PROCESS)


def judge_tree(series: Series, life: Life, views: Sequence[View]) -> Judgement:
    """Judges what belongs to no single process, such as shared memory, over the main process's life."""
    views = [view for view in views if life.readings[0][0] <= view[0] <= life.readings[-1][0]]
    clock = WorkClock(views, None, {name for _, view in views for name in view})
    judgement = _Examination(series, life, views, clock).judge(OF_THE_TREE)
    signals = {"pss_anonymous", *(signal.name for signal in OF_THE_TREE)}
    findings = tuple(one for one in judgement.findings if one.signal in signals)
    return structs.replace(
        judgement, verdict=findings[0].verdict if findings else Verdict.FLAT, findings=findings
    )


class _Examination:
    def __init__(self, series: Series, life: Life, views: Sequence[View], clock: WorkClock) -> None:
        self._series = series
        self._life = life
        self._views = views
        self._clock = clock
        self._timing = Timing(life, clock)
        self._doubts: list[str] = []
        self._collections = garbage.full_collections(life.readings)
        self._garbage_bytes = 0.0
        self._garbage_signals: set[str] = set()  # their ups and downs are neither noise nor a plateau

    def judge(self, signals: Sequence[Signal]) -> Judgement:
        views, clock, name = self._views, self._clock, self._life.name
        since, end = clock.time_at(MOST * clock.length_s), clock.time_at(clock.length_s)
        yardstick = Yardstick(
            since=since, end=end, trend_of=self._timing.trend_of, least_growth=_least_growth
        )
        # Counts from the start-up are left out, since they say nothing about the job's work.
        counted = [
            structs.replace(one, counts=[count for count in one.counts if count.step >= views[0][0]])
            for one in self._series.containers
        ]
        series = structs.replace(self._series, containers=counted)
        containers = judge_containers(series, [name] * (HEAP in signals), yardstick)
        # A container that fills and is emptied is counted too rarely to be subtracted. Judging the track by
        # its lows has the same effect.
        accounted = [one for one in containers if one.limit or not one.harmless]
        assessed = assess(views, yardstick, accounted, signals)
        if not assessed:
            return conclude(self._series, [], None, [_ONLY_STARTED.format(name)])
        courses = [self._timing.course_behind(one.trend) for one in assessed]
        assessed = [self._weighed(*pair, containers) for pair in zip(assessed, courses, strict=True)]
        known = [(one, course) for one, course in zip(assessed, courses, strict=True) if course]
        warmed = max(1, sum(at <= clock.time_at(START_UP_SHARE * clock.length_s) for at, _ in views))
        phases = Phases(
            warm_up=views[:warmed],
            undisturbed=views[warmed - 1 :],
            seen=views,
            live=[],
            window=[view for view in views if since <= view[0] <= end] or views[-1:],
            neighbours=inf,
        )
        self._doubt_a_high_floor(known, phases)
        beside = self._beside_the_live(phases) if HEAP in signals else []
        judgement = conclude(self._series, assessed, phases, self._doubts, containers)
        findings = self._dated([*judgement.findings, *beside], known, phases)
        in_doubt = self._doubts and judgement.verdict is not Verdict.LEAK
        verdict = Verdict.INCONCLUSIVE if in_doubt else findings[0].verdict if findings else Verdict.FLAT
        # Without a census, nothing is known about who holds it.
        holders = judgement.holders if name in self._series.counted else ()
        return structs.replace(judgement, verdict=verdict, findings=tuple(findings), holders=holders)

    def _weighed(self, one: Assessed, course: Course | None, containers: Sequence[Growth]) -> Assessed:
        """Downgrades a rise that is garbage, or start-up, or too small to leave the verdict open."""
        trend, signal, clock = one.trend, one.track.signal, self._clock
        held = sum(growth.bytes_per_step for growth in containers if growth.leaks) >= MOST * trend.rate.value
        shape = trend.shape
        if signal in IN_POOLS:
            freed = [
                garbage.given_back(one.track.points, at) for at, found in self._collections.items() if found
            ]
            self._garbage_bytes += max(freed, default=0)
            share = garbage.share_of_garbage(one.track.points, self._collections, MATTERS_BYTES)
            shown_by_lows = course and course.by_lows and sum(map(bool, freed)) >= FEWEST_EVENTS
            if share is not None and share >= MOST and not held:
                self._garbage_signals.add(signal.name)
            if shape is Shape.LEVEL or held or shown_by_lows:
                pass
            elif share is not None and share >= MOST:
                unseen = max(trend.floor * (shape is Shape.RISING), (1 - share) * trend.rate.high)
                trend = structs.replace(
                    trend, rate=Rate(0, 0, unseen), floor=max(unseen, MATTERS_BYTES / clock.length_s)
                )
                shape = Shape.LEVEL
            elif share is None and garbage.leaves_cycles_behind(self._life.readings):
                self._doubts.append(_AWAITS_COLLECTION.format(self._life.name))
                shape = Shape.SLOWING
            elif share is not None and share >= LEAST_SHARE:
                shape = Shape.SLOWING
        busy_s = clock.time_at(clock.length_s) - self._life.born_s
        from_its_start = not (clock.rested_first or self._series.attached)
        if shape is Shape.RISING and from_its_start and busy_s < START_UP_SHARE * self._life.length_s:
            self._doubts.append(_ONLY_STARTED.format(self._life.name))
            shape = Shape.SLOWING
        footprint = max(reading.get("rss_anonymous", 0) for _, reading in self._life.readings)
        is_small = signal.unit == "bytes" and trend.height < MATTERS_SHARE * footprint
        # Libraries reserve a little more address space now and then, and mostly leave it unused.
        is_unsteady = trend.shape in (Shape.SLOWING, Shape.JUMPED) or (signal is MAPPED and trend.in_jumps)
        if is_unsteady and is_small:
            trend, shape = structs.replace(trend, floor=max(trend.floor, trend.rate.high)), Shape.LEVEL
        return Assessed(one.track, structs.replace(trend, shape=shape))

    def _doubt_a_high_floor(self, known: Sequence[tuple[Assessed, Course]], phases: Phases) -> None:
        """Adds a doubt if noise could hide a leak that doubles the process in an hour and is large by now."""
        footprint = phases.footprint_bytes
        for one, course in known:
            hidden = course.trend.floor * (self._clock.length_s - course.since)
            shows = hidden > max(NOISE_MARGIN * PAGES_BYTES, START_UP_SHARE * footprint)
            is_open = one.track.signal in IN_POOLS and one.trend.shape is course.trend.shape is Shape.LEVEL
            is_open = is_open and one.track.signal.name not in self._garbage_signals
            if is_open and shows and one.trend.floor * HOUR_S > footprint:
                self._doubts.append(
                    _TOO_NOISY.format(self._life.name, format_bytes(one.trend.floor * HOUR_S))
                )
                return

    def _beside_the_live(self, phases: Phases) -> list[Finding]:
        """Looks at RSS outside the pools. If that climbs, the verdict is not `flat`."""
        name, timing, readings = self._life.name, self._timing, self._life.readings
        least = max(NOISE_MARGIN * PAGES_BYTES, START_UP_SHARE * phases.footprint_bytes)
        unread, kept = (timing.trend_of(points_of(one, readings), one.least, least) for one in (UNREAD, KEPT))
        course = timing.course_behind(unread)
        if unread and course and unread.shape is Shape.RISING and course.height > least:
            self._doubts.append(_UNREAD.format(name, format_bytes(unread.rate.value * HOUR_S)))
        course = timing.course_behind(kept)
        if not course or course.height <= least:
            return []
        return [self._finding(Verdict.RECLAIMABLE, Cause.ALLOCATOR, KEPT.name, name, course.height, course)]

    def _dated(
        self, findings: Sequence[Finding], known: Sequence[tuple[Assessed, Course]], phases: Phases
    ) -> list[Finding]:
        """Adds to each finding when it grew. Plateaus are worked out again from the courses, for that."""
        spans = {one.track.signal.name: self._timing.span(course) for one, course in known}
        dated = [
            structs.replace(one, span=spans.get(one.signal)) if one.rate else one
            for one in findings
            if not (
                one.cause is Cause.CACHE and one.signal in spans and one.unit == "bytes" and not one.foreseen
            )
        ]
        plateaus = [
            (one.track, course)
            for one, course in known
            if course.trend.shape is Shape.LEVEL and one.track.signal.unit == "bytes"
            if one.track.signal is not MAPPED and course.stopped > START_UP_SHARE * self._clock.length_s
            if one.track.signal.name not in self._garbage_signals
            if course.height >= max(phases.least_bytes, one.track.signal.least)
        ]
        if plateaus and not any(one.foreseen for one in dated):
            track, course = max(plateaus, key=lambda pair: pair[1].height)
            amount = sum(course.height for _, course in plateaus)
            dated.append(
                self._finding(Verdict.BOUNDED, Cause.CACHE, track.signal.name, track.process, amount, course)
            )
        if self._garbage_bytes >= phases.least_bytes:
            name = self._life.name
            dated.append(
                self._finding(Verdict.RECLAIMABLE, Cause.GARBAGE, "garbage", name, self._garbage_bytes)
            )
        return sorted(dated, key=lambda one: (one.verdict.rank, one.cause is not Cause.GARBAGE))

    def _finding(
        self,
        verdict: Verdict,
        cause: Cause,
        signal: str,
        process: str,
        amount: float,
        course: Course | None = None,
    ) -> Finding:
        return Finding(
            verdict=verdict,
            cause=cause,
            signal=signal,
            processes=name_processes([process], self._series.processes),
            amount=amount,
            span=self._timing.span(course) if course else None,
        )
