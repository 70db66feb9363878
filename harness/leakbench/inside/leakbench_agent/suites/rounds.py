"""A cheap look at whether steps leave anything behind. It only picks suspects, and gives no verdict.

The steps run in rounds that double in length. A counter is cleared by a round in which it stands still.
"""

from __future__ import annotations

import gc
import os
from array import array
from time import perf_counter

from leakbench_agent.readers import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

COUNTERS = ("bytes", "blocks", "pages", "threads", "descriptors", "processes")
_FIRST_ROUND_S, _LONGEST_FIRST_ROUND = 0.004, 8
_RISING_ROUNDS, _MOST_ROUNDS = 3, 9
# A suspect's last round is this long, or took this long, so that small caches have settled.
_ENOUGH_STEPS, _ENOUGH_S = 32, 0.5
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class TooSlow(Exception):
    pass


def new_reading() -> array[int]:
    return array("q", bytes(8 * len(COUNTERS)))


def settle() -> None:
    gc.collect()
    memory.clear_type_cache()


def read(into: array[int]) -> None:
    """Into an array that is there already, so that a reading does not count the one before it."""
    settle()
    reading = memory.read_pools(wait=True)
    into[0] = sum(reading.get(pool["live"], 0) for pool in memory.pools)
    into[1] = 0 if "python" in reading else reading.get("python_blocks", 0)
    with open("/proc/self/statm", "rb") as statm:
        size, resident, of_files = map(int, statm.read().split()[:3])
    into[2] = (size + resident - of_files) * _PAGE_BYTES  # for mappings, and allocators with no counter
    into[3], into[4] = len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as children:
            into[5] = len(children.read().split())


def _round(step: Callable[[], object], count: int, before: array[int], after: array[int]) -> float:
    read(before)
    started = perf_counter()
    for _ in range(count):
        step()
    seconds = perf_counter() - started
    read(after)
    return seconds


def _rate(earlier: int, gain: int, count: int) -> float:
    """A table that grows in one round and shrinks in the next hides nothing if both are taken together."""
    return (earlier + gain) / (count + count // 2) if gain < 0 < earlier else gain / count


def growth_of(
    step: Callable[[], object], least: dict[str, float], slowest_s: float, freeze: Callable[[], None]
) -> dict[str, float]:
    """The growth per step of each counter that kept rising by at least its `least`."""
    freeze()  # so that a collection looks only at what these steps make
    step()
    before, after = new_reading(), new_reading()
    freeze()
    seconds = _round(step, 1, before, after)
    if seconds > slowest_s:
        raise TooSlow(seconds)
    count = max(1, min(_LONGEST_FIRST_ROUND, int(_FIRST_ROUND_S / max(seconds, 1e-9))))
    rises, falls = dict.fromkeys(COUNTERS, 0), dict.fromkeys(COUNTERS, 0)
    gains = dict.fromkeys(COUNTERS, 0)
    for _ in range(_MOST_ROUNDS):
        seconds, earlier = _round(step, count, before, after), gains
        gains = {name: after[index] - before[index] for index, name in enumerate(COUNTERS)}
        rates = {name: _rate(earlier[name], gains[name], count) for name in COUNTERS}
        for name in list(rises):
            rises[name] = rises[name] + 1 if rates[name] >= least[name] else 0
            falls[name] += not rises[name]
            # Something old that was freed may have hidden a leak, so a fall gets a second round.
            if not rises[name] and (rates[name] > -least[name] or falls[name] > 1):
                del rises[name]
        is_long = count >= _ENOUGH_STEPS or seconds >= _ENOUGH_S
        if not rises or (is_long and max(rises.values()) >= _RISING_ROUNDS):
            break
        count *= 2
    return {name: rates[name] for name in rises if rises[name]}
