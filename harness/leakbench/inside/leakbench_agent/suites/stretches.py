"""Measures a test in a fork, over stretches of many runs. It sees rare leaks, and leaks of references alone.

As in CPython's own hunt for leaks, a counter leaks only if it rises in every stretch.
"""

from __future__ import annotations

from array import array
from time import perf_counter

from leakbench_agent.suites import rounds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from leakbench_agent.suites.references import References

_STRETCHES = 3
_PER_RUN = ("bytes", "pages")  # the floor of these is a rate. The others count whole things
_MOST_OBJECTS = 8


class Measured:
    def __init__(self) -> None:
        self.runs = 0  # in one stretch
        self.growth: dict[str, float] = {}  # per run, of the counters that rose in every stretch
        self.references: list[tuple[object, float]] = []  # each object, and what it gains in a run


def _run(step: Callable[[], object], most_runs: int, fewest_runs: int, seconds: float) -> int:
    deadline = perf_counter() + seconds
    for done in range(most_runs):
        if done >= fewest_runs and perf_counter() > deadline:
            return done
        step()
    return most_runs


def measure(
    step: Callable[[], object],
    references: References,
    least: dict[str, float],
    most_runs: int,
    events: int,
    seconds: float,
    is_level: bool,
) -> Measured:
    """`events` is how often a leak must happen in a stretch to count. `seconds` limits the first one.

    `is_level` says that a longer run has found the memory flat, so that any growth here is only warm-up.
    """
    measured = Measured()
    before, after = rounds.new_reading(), rounds.new_reading()
    rising, has_fallen = set(rounds.COUNTERS), set()
    objects: set[int] | None = None
    for _ in range(_STRETCHES):
        rounds.settle()
        counts = references.counts()
        rounds.read(before)
        measured.runs = _run(step, measured.runs or most_runs, measured.runs or events, seconds)
        rounds.read(after)
        rounds.settle()  # the reading has left references to names in Python's caches
        gained = references.gains(counts, references.counts(), events).keys()
        objects = set(gained) if objects is None else objects & gained
        for index, name in enumerate(rounds.COUNTERS):
            gain = after[index] - before[index]
            floor = least[name] * measured.runs if name in _PER_RUN else events
            measured.growth[name] = gain / measured.runs
            if gain <= -floor and name not in has_fallen:
                has_fallen.add(name)  # something old that was freed may have hidden a leak
            elif gain < floor:
                rising.discard(name)
        if not rising and not objects:
            break
    measured.growth = {name: measured.growth[name] for name in rising if measured.growth[name] > 0}
    # Memory that grows holds references too, so they say something only where it does not.
    if objects and (is_level or not measured.growth):
        measured.references = _unexplained(
            step, references, references.distinct(objects), measured.runs, events
        )
    return measured


def _unexplained(
    step: Callable[[], object], references: References, numbers: list[int], runs: int, events: int
) -> list[tuple[object, float]]:
    """Leaves out the objects whose new references are in a container, such as a ring that is filling."""
    readings: list[array[int]] = []
    for stretch_runs in (0, runs):
        for _ in range(stretch_runs):
            step()
        rounds.settle()
        readings.append(references.unexplained(numbers))
    gains = [(later - earlier, number) for number, earlier, later in zip(numbers, *readings)]
    largest = sorted((pair for pair in gains if pair[0] >= events), reverse=True)[:_MOST_OBJECTS]
    return [(references.object_at(number), gain / runs) for gain, number in largest]
