"""Tests the tracks of a watched process against its working time, and gives results in wall-clock time."""

from collections.abc import Sequence
from typing import Literal

from msgspec import structs

from leakbench.verdict.course import Course, course_of
from leakbench.verdict.lives import Life
from leakbench.verdict.model import Rate, Span
from leakbench.verdict.thresholds import FEWEST_SAMPLES, SHUTDOWN_SHARE
from leakbench.verdict.trend import Point, Shape, Trend
from leakbench.verdict.work import WorkClock


def _scaled(trend: Trend, scale: float) -> Trend:
    rate = Rate(*(scale * value for value in structs.astuple(trend.rate)))
    return structs.replace(trend, rate=rate, floor=scale * trend.floor)


class Timing:
    def __init__(self, life: Life, clock: WorkClock) -> None:
        self._life = life
        self._clock = clock
        self._courses: dict[int, Course] = {}  # by the id of the trend that was made of each
        self._trends: list[Trend] = []  # which keeps those ids in use

    def course_behind(self, trend: Trend | None) -> Course | None:
        return self._courses.get(id(trend))

    def trend_of(self, points: Sequence[Point], least: float, in_jumps: float) -> Trend | None:
        """The trend, with rates per second of wall-clock time up to the end of the work."""
        clock = self._clock
        points = [point for point in points if point[0] >= self._life.readings[0][0]]
        working = clock.convert(points)
        traced = any(reading.get("traced") for _, reading in self._life.readings)
        course = course_of(working, least, in_jumps, traced) if len(working) >= FEWEST_SAMPLES else None
        if course is None:
            return None
        if course.trend.shape in (Shape.SLOWING, Shape.JUMPED):
            course = self._by_the_wall(points, least, in_jumps, traced) or course
        start, end = course.since, working[-1][0]
        scale = (end - start) / (clock.time_at(end) - clock.time_at(start, latest=True))
        self._trends.append(_scaled(course.trend, scale))
        self._courses[id(self._trends[-1])] = course
        return self._trends[-1]

    def _by_the_wall(
        self, points: Sequence[Point], least: float, in_jumps: float, traced: bool
    ) -> Course | None:
        """Short bursts of work cannot be timed well, so a steady rise in wall-clock time counts too."""
        clock, first = self._clock, points[0][0]
        points = [(at - first, size) for at, size in points if at <= clock.time_at(clock.length_s)]
        course = course_of(points, least, in_jumps, traced) if len(points) >= FEWEST_SAMPLES else None
        if not (course and course.trend.shape is Shape.RISING):
            return None
        since, began, stopped = (
            clock.worked_by(first + at) for at in (course.since, course.began, course.stopped)
        )
        if stopped <= since:
            return None
        scale = (clock.time_at(stopped) - clock.time_at(since, latest=True)) / (stopped - since)
        trend = _scaled(course.trend, scale)
        return structs.replace(course, trend=trend, since=since, began=began, stopped=stopped)

    def span(self, course: Course) -> Span:
        clock, life = self._clock, self._life
        began_s = clock.time_at(course.began, latest=True)
        until: Literal["level", "idle", "ended", "now"] = "ended" if life.ended else "now"
        stopped_s = life.last_s
        if course.trend.shape is Shape.LEVEL:
            until, stopped_s = "level", clock.time_at(course.stopped)
        elif clock.idle_s >= SHUTDOWN_SHARE * life.length_s:
            until, stopped_s = "idle", clock.time_at(clock.length_s)
        return Span(round(min(began_s, stopped_s), 1), round(stopped_s, 1), until)
