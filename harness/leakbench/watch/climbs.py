"""Follows the job's total from sample to sample, and says when its peak is worth a closer look. No I/O."""

from collections import deque
from collections.abc import Collection, Mapping

from leakbench.model.series import Reading
from leakbench.model.sizes import size_of
from leakbench.units import MIB
from leakbench.verdict import accounts

LEAST_RISE_BYTES = 32 * MIB  # a smaller peak troubles nobody
_MODULE_BYTES = MIB  # no more than this is put down to each module that is imported
# An inventory is due when the total has passed that of the last one by a factor. It is smaller once the
# climb has ended, or if memory is about to run out, and larger if a leak's holder is known to be the cause.
_FACTOR, _FINE_FACTOR, _EXPLAINED_FACTOR = 1.2, 1.05, 1.5
# The job has fallen back if it is under this share of the highest total.
_FALLEN_SHARE = 0.75
# A change is steep if it is this share of the total within this time.
_STEEP_SHARE, _STEEP_S = 0.02, 1


class Climbs:
    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}  # by process, without what a fork has inherited
        self._spikes: dict[str, int] = {}  # by process: how much higher it was between the last two samples
        self.highest_bytes = 0
        self._counted_bytes = 0  # the total at the last inventory, and what imports have added since
        self._counted_before_bytes = 0
        self._has_fallen = False  # since then
        self._inherited: dict[str, int] = {}
        self._modules: dict[str, int] = {}
        self._recent: deque[tuple[float, dict[str, int]]] = deque()
        self._import_bytes = 0  # of the last sample's growth

    @property
    def total_bytes(self) -> int:
        return sum(self.sizes.values())

    @property
    def top_bytes(self) -> int:
        """The highest total since the sample before the last."""
        return self.total_bytes + max(self._spikes.values(), default=0)

    def note(self, time_s: float, seen: Mapping[str, Reading], forks: Collection[str]) -> None:
        earlier, self.sizes, self._import_bytes = self.sizes, {}, 0
        self._inherited = {name: size for name, size in self._inherited.items() if name in seen}
        for name, reading in seen.items():
            if "modules" not in reading:  # it has no agent, or that was late
                if name in earlier:
                    self.sizes[name] = earlier[name]
                continue
            size = _size(reading)
            self.sizes[name] = max(0, size - self._inherited.setdefault(name, size if name in forks else 0))
            imported = max(0, reading["modules"] - self._modules.get(name, 0))
            gain = max(0, self.sizes[name] - earlier.get(name, 0))
            self._import_bytes += min(gain, imported * _MODULE_BYTES)
        self._modules = {name: seen[name].get("modules", self._modules.get(name, 0)) for name in self.sizes}
        self._counted_bytes += min(self._import_bytes, max(0, self.total_bytes - self._counted_bytes))
        self._spikes = {name: seen[name].get("spike", 0) for name in self.sizes}
        self.highest_bytes = max(self.highest_bytes, self.top_bytes)
        self._has_fallen |= self.total_bytes < _FALLEN_SHARE * self._counted_bytes
        if self._import_bytes >= LEAST_RISE_BYTES / 4:
            self._recent.clear()
        self._recent.append((time_s, self.sizes))
        while len(self._recent) > 2 and self._recent[1][0] <= time_s - _STEEP_S:
            self._recent.popleft()

    def needs_an_inventory(self, is_explained: bool, is_short_of_memory: bool, can_spare_time: bool) -> bool:
        total_bytes = self.total_bytes
        if total_bytes < self._counted_bytes + LEAST_RISE_BYTES:
            return False
        has_ended = len(self._recent) > 1 and total_bytes <= sum(self._recent[0][1].values())
        if is_short_of_memory:
            factor = _FINE_FACTOR
        elif is_explained and not self.steepest():
            factor = _EXPLAINED_FACTOR
        elif can_spare_time and (has_ended or self._has_fallen):
            factor = _FINE_FACTOR
        else:
            factor = _FACTOR
        return total_bytes >= factor * self._counted_bytes

    def would_be_a_new_peak(self, rise_bytes: int) -> bool:
        return (
            rise_bytes >= LEAST_RISE_BYTES and self.total_bytes + rise_bytes >= _FACTOR * self._counted_bytes
        )

    def note_inventory(self) -> None:
        self._counted_before_bytes = self._counted_bytes
        self._counted_bytes, self._has_fallen = self.total_bytes, False

    def forget_inventory(self) -> None:
        """The next peak of this height then gets one again."""
        self._counted_bytes = self._counted_before_bytes

    def steepest(self) -> tuple[str, int] | None:
        """The process that has just changed most, and by how much, if that was steep."""
        earlier = self._recent[0][1] if self._recent else {}
        changes = {name: self.sizes[name] - earlier[name] for name in self.sizes.keys() & earlier.keys()}
        for name, spike_bytes in self._spikes.items():
            if spike_bytes > abs(changes.get(name, 0)):
                changes[name] = -spike_bytes
        name, change = max(changes.items(), key=lambda pair: abs(pair[1]), default=("", 0))
        is_steep = abs(change) >= max(LEAST_RISE_BYTES, _STEEP_SHARE * self.total_bytes)
        return (name, change) if is_steep else None


def _size(reading: Reading) -> int:
    """What is in use: in the pools, and in libraries' own allocators. Freed memory holds nothing."""
    if not accounts.counts_both_allocators(reading):
        return size_of(reading)
    return size_of(reading) + max(0, accounts.remainder_bytes(accounts.without_pages(reading)))
