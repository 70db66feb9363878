"""When a large process gets a full count, in a run that is too short to afford the usual ones.

Once torch is imported, a full count takes about a second in each process. That is as long as all the steps of
many a case. So such a process is counted only when its counters say that a count could find something new.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from leakbench.measure.census.schedule import SPARE_SHARE, STEPS_FACTOR
from leakbench.model.pools import POOLS, live_bytes
from leakbench.model.series import Container, Reading, Series
from leakbench.units import KIB, MIB

# A full count takes about this long for each of Python's blocks. With fewer blocks than that, it is cheap.
_SECONDS_PER_BLOCK, _LARGE_BLOCKS = 2e-6, 150_000
# Until the first collection, the counters include garbage. This is well under the 1 MiB that gets reported.
_UNCOLLECTED_BYTES = 256 * KIB
# Entries may own memory that no counter shows. Resident memory moves by less for no reason.
_RESIDENT_BYTES = 4 * MIB
# After a collection, a move counts from under the detection floor of 12 B, unless free lists explain it.
_COLLECTED_BYTES_PER_STEP, _COLLECTED_BYTES = 8, 4 * KIB
# A cache can be full soon after the warm-up. It shows in the warm-up's last steps, by this much in each.
_FILLING_STEPS, _FILLING_BYTES_PER_STEP = 3, 4 * KIB
# Growth is new if its pace has changed by more than this factor, and by more than this per step.
_OTHER_PACE_FACTOR, _OTHER_PACE_BYTES = 1.25, 4
# A smaller change of pace may mean that a container's new entries have another weight.
_OTHER_WEIGHT_FACTOR = 1.05


class _Moment(NamedTuple):
    step: int
    seen: Reading
    live: Reading | None


class Thrift:
    def __init__(self, series: Series) -> None:
        self._series = series
        self._first_step: int | None = None  # of the first sample at which counts were wanted
        self._counted_at: dict[str, list[int]] = defaultdict(list)  # by process: the steps of its full counts
        self._spent_s = 0.0

    def large_processes(self) -> set[str]:
        seen = self._series.samples[-1].seen
        return {name for name in seen if seen[name].get("python_blocks", 0) >= _LARGE_BLOCKS}

    def due(self, is_the_end: bool, level_processes: Callable[[], Collection[str]]) -> set[str]:
        """The large processes that need a full count at the latest sample."""
        series = self._series
        if self._first_step is None:
            self._first_step = series.steps
        waiting = {name for name in self.large_processes() if series.steps not in self._counted_at[name]}
        if self._spent_s + self._cost_s(waiting) < SPARE_SHARE * series.stepping_s:
            return waiting
        opened = {name for name in waiting if len(self._counted_at[name]) >= 2}
        due = {name for name in waiting - opened if self._needs_an_opening_count(name, is_the_end)}
        if further := {name for name in opened if self._needs_a_further_count(name, is_the_end)}:
            due |= further.difference(level_processes())
        return due

    def note_full_counts(self, names: Collection[str]) -> None:
        self._spent_s += self._cost_s(names)
        for name in names:
            self._counted_at[name].append(self._series.steps)

    def _cost_s(self, names: Collection[str]) -> float:
        """An estimate, so that a busy machine affords as many counts."""
        seen = self._series.samples[-1].seen
        return _SECONDS_PER_BLOCK * sum(seen.get(name, {}).get("python_blocks", 0) for name in names)

    def _moments(self, name: str, since: int) -> list[_Moment]:
        return [
            _Moment(sample.step, sample.seen[name], (sample.live or {}).get(name))
            for sample in self._series.samples
            if sample.step >= since and name in sample.seen
        ]

    def _needs_an_opening_count(self, name: str, is_the_end: bool) -> bool:
        """The first notes every length, and the second finds what has changed."""
        if self._counted_at[name]:
            is_live = self._series.samples[-1].live is not None
            return is_live and _has_moved(self._moments(name, since=self._counted_at[name][0]))
        if is_the_end:
            return False
        if self._series.steps == self._first_step:
            return _is_filling(self._moments(name, since=0))
        return _has_moved(self._moments(name, since=self._first_step or 0))

    def _needs_a_further_count(self, name: str, is_the_end: bool) -> bool:
        *_, before_last, last = self._counted_at[name]
        if not (is_the_end or self._series.steps >= STEPS_FACTOR * last):
            return False
        moments = self._moments(name, since=before_last)
        growing = self._growing_containers(name, since=last) if is_the_end else []
        if any(
            container.limit for container in growing
        ):  # only its exact weight can rule out a leak beside it
            return True
        # New entries are weighed again, unless the pace says that they are like the earlier ones.
        return _has_new_growth(moments, last, _OTHER_WEIGHT_FACTOR if growing else _OTHER_PACE_FACTOR)

    def _growing_containers(self, name: str, since: int) -> list[Container]:
        growing = []
        for container in self._series.containers:
            entries = [count.entries for count in container.counts if count.step >= since]
            if container.process != name or len(entries) < 2:
                continue
            # A queue that varies in length comes back to where it has been.
            earlier = [count for count in entries[: len(entries) // 2] if count is not None]
            if entries[-1] is None or entries[-1] > max(earlier, default=0):
                growing.append(container)
        return growing


def _is_filling(moments: Sequence[_Moment]) -> bool:
    latest = moments[-_FILLING_STEPS - 1 :]
    gains = [
        max(live_bytes(after.seen) - live_bytes(before.seen), _resident(after.seen) - _resident(before.seen))
        for before, after in pairwise(latest)
    ]
    return min(gains, default=0) >= _FILLING_BYTES_PER_STEP


def _has_moved(moments: Sequence[_Moment]) -> bool:
    """A fall counts too, and so does noise, since either can hide a container that grows."""
    if abs(live_bytes(moments[-1].seen) - live_bytes(moments[0].seen)) >= _UNCOLLECTED_BYTES:
        return True
    if _resident(moments[-1].seen) - _resident(moments[0].seen) >= _RESIDENT_BYTES:
        return True
    collected = [(moment.step, moment.live) for moment in moments if moment.live]
    if not collected:
        return False
    least = max(_COLLECTED_BYTES, _COLLECTED_BYTES_PER_STEP * (collected[-1][0] - collected[0][0]))
    for pool in POOLS:
        sizes = [reading.get(pool.live, 0) for _, reading in collected]
        if max(sizes) - min(sizes) >= least:
            return True
    return False


def _has_new_growth(moments: Sequence[_Moment], counted_at: int, factor: float) -> bool:
    """Growth that was already under way before the last count would have shown its holder then."""
    before = [(moment.step, live_bytes(moment.seen)) for moment in moments if moment.step <= counted_at]
    since = [
        (moment.step, live_bytes(moment.live))
        for moment in moments
        if moment.live and moment.step >= counted_at
    ]
    if len(before) < 2 or len(since) < 4:
        return True
    middle = len(since) // 2
    # The readings before the count include garbage, so those just after it must show the same pace too.
    paces = _pace(before), _pace(since[: middle + 1]), _pace(since[middle:])
    # A slower pace is new too: a cache may have filled, and left a leak that began meanwhile.
    return max(paces) > factor * max(0, min(paces)) + _OTHER_PACE_BYTES


def _pace(sizes: Sequence[tuple[int, int]]) -> float:
    (first_step, first_bytes), (last_step, last_bytes) = sizes[0], sizes[-1]
    return (last_bytes - first_bytes) / (last_step - first_step)


def _resident(reading: Reading) -> int:
    return reading.get("rss_anonymous", 0)
