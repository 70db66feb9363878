"""How far a watched process has got, in CPU time and in growth. A busy machine changes neither."""

from collections import deque

from msgspec import Struct

from leakbench.model.series import Reading
from leakbench.model.sizes import size_of
from leakbench.units import KIB

# Growth is what passes the highest of this many samples. So noise is not growth, and a spike is forgotten.
_REMEMBERED_SIZES = 16
# A library brings more than this share of new modules. A lazy import in the first steps brings less.
_IMPORT_SHARE = 0.02
# The pace of growth is taken over a stretch with this many rises and bytes, so that the pause between two
# jumps is not taken for a slower pace. It also spans this share of the stage so far, or this long.
_STRETCH_RISES, _STRETCH_BYTES = 4, 64 * KIB
_STRETCH_SHARE, _AMPLE_STRETCH_S = 1 / 16, 4
# Loading is hundreds of times as fast as most leaks. A tracer or a neighbour slows a job by less than this.
_SLOWDOWN = 8
# A process must be this much older before it can slow down again, which keeps the stages of a long run few.
_AGE_FACTOR = 1.25


class Point(Struct, frozen=True):
    """What a process had done by one sample."""

    age_s: float = 0
    work_s: float = 0  # its CPU time, without the agent's
    grown_bytes: int = 0
    rises: int = 0  # the samples at which it grew
    samples: int = 0

    def since(self, earlier: "Point") -> "Point":
        return Point(
            self.age_s - earlier.age_s,
            self.work_s - earlier.work_s,
            self.grown_bytes - earlier.grown_bytes,
            self.rises - earlier.rises,
            self.samples - earlier.samples,
        )


class Progress:
    """A *stage* begins after imports, and when growth becomes much slower, as it does once data is loaded.

    Whatever grew in one stage says little about the next, so each is counted as if the process were new.
    """

    def __init__(self, time_s: float, reading: Reading) -> None:
        self.now = Point()
        self._earlier_work_s = work_s(reading)  # hours, in a job that was running already
        self.stage_start = self.now
        self._stretch = deque([self.now])  # its start, and the later points at which the process grew
        self._born_s = time_s
        self._slowed_at_s = 0.0
        self._modules = reading["modules"]
        self._sizes = deque([size_of(reading)], maxlen=_REMEMBERED_SIZES)

    @property
    def stage(self) -> Point:
        return self.now.since(self.stage_start)

    def note(self, time_s: float, reading: Reading) -> None:
        """Takes a reading that the process's agent has answered."""
        size = size_of(reading)
        gain = max(0, size - max(self._sizes))
        self._sizes.append(size)
        self.now = Point(
            age_s=time_s - self._born_s,
            work_s=max(self.now.work_s, work_s(reading) - self._earlier_work_s),
            grown_bytes=self.now.grown_bytes + gain,
            rises=self.now.rises + (gain > 0),
            samples=self.now.samples + 1,
        )
        # The tracer imports modules of its own.
        if reading["modules"] > (1 + _IMPORT_SHARE) * self._modules and "traced" not in reading:
            self._modules = reading["modules"]
            self.stage_start, self._stretch = self.now, deque([self.now])
        elif gain:
            self._stretch.append(self.now)
            self._compare_paces()

    def _compare_paces(self) -> None:
        """Compares the shortest stretch that ends now with the stage before it."""
        while self._is_a_stretch_since(self._stretch[1]):
            self._stretch.popleft()
        start = self._stretch[0]
        if not self._is_a_stretch_since(start):
            return
        before, stretch = start.since(self.stage_start), self.now.since(start)
        has_slowed = _SLOWDOWN * stretch.grown_bytes * before.age_s < before.grown_bytes * stretch.age_s
        if has_slowed and self.now.age_s >= _AGE_FACTOR * self._slowed_at_s:
            self.stage_start, self._slowed_at_s = start, self.now.age_s

    def _is_a_stretch_since(self, start: Point) -> bool:
        stretch = self.now.since(start)
        shortest_s = min(_STRETCH_SHARE * start.since(self.stage_start).age_s, _AMPLE_STRETCH_S)
        has_grown = stretch.rises >= _STRETCH_RISES and stretch.grown_bytes >= _STRETCH_BYTES
        return has_grown and stretch.age_s >= shortest_s


def work_s(reading: Reading) -> float:
    """The CPU time so far, without the agent's."""
    return (reading.get("cpu_us", 0) - reading.get("agent_cpu_us", 0)) / 1e6
