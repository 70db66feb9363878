"""The progress of a workload or a job, against which growth is judged."""

from collections.abc import Sequence

from leakbench.verdict.trend import Point, interpolate


class Clock:
    """Maps the moments of a run, which are steps or seconds, to the progress made by then.

    A workload progresses with every step. A watched job's clock stands still while it is idle.
    """

    def __init__(self, progress: Sequence[Point]) -> None:
        self._progress = progress
        self._moments = [(done, moment) for moment, done in progress]
        self.length = progress[-1][1]
        self.last_work = self.moment_at(self.length)
        self.idle_time = progress[-1][0] - self.last_work  # since it last worked
        self.rested_first = len(progress) > 1 and progress[1][1] == 0

    @classmethod
    def of_steps(cls, steps: float) -> "Clock":
        return cls([(0, 0), (steps, steps)])

    def done_by(self, moment: float) -> float:
        return interpolate(self._progress, moment)

    def moment_at(self, done: float, latest: bool = False) -> float:
        """An idle stretch has one reading on this clock. `latest` asks for the end of that stretch."""
        moments = [moment for other, moment in self._moments if other == done]
        if not moments:
            return interpolate(self._moments, done)
        return moments[-1] if latest else moments[0]

    def convert(self, points: Sequence[Point]) -> list[Point]:
        """Of the points in one idle stretch, the lowest stays."""
        lowest: dict[float, float] = {}
        for moment, size in points:
            done = round(self.done_by(moment), 9)
            lowest[done] = min(size, lowest.get(done, size))
        return list(lowest.items())
