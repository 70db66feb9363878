"""The time and disk that each library takes, as the last nights measured them: `costs/MACHINE.json`."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.nightly.disk import estimated_bytes
from leakbench.terms import DEFAULT_BUDGET_S
from leakbench.units import GIB, MIB

FORMAT = 1
_REMEDY = "Remove it. The next nightly run measures the costs again."
_SWEEP_STACK_BYTES = 2 * GIB
# Loads are rounded up to these, so that a night's noise seldom moves a library to another shard.
_GRAIN_S, _GRAIN_BYTES = 120, 256 * MIB


class Load(Struct, frozen=True):
    duration_s: float = 0
    disk_bytes: int = 0

    def __add__(self, other: "Load") -> "Load":
        return Load(self.duration_s + other.duration_s, self.disk_bytes + other.disk_bytes)


class _Timed(Struct, frozen=True):
    duration_s: Annotated[float, Meta(ge=0)]  # of one measurement, with the building of its stack
    pinned: tuple[str, ...] = ()  # the releases that have their verdict


class Costs(Struct, frozen=True):
    format: int = FORMAT
    scenarios: dict[str, _Timed] = {}
    disk_bytes: dict[str, Annotated[int, Meta(ge=0)]] = {}  # by library


def loads_of(scenarios: Sequence[Scenario], costs: Costs) -> dict[str, Load]:
    """By library. A measurement that has never been timed is taken to use its whole budget."""
    loads = {}
    for library in sorted({scenario.library for scenario in scenarios}):
        duration_s, newest, unbuilt = 0.0, [], []
        for scenario in (candidate for candidate in scenarios if candidate.library == library):
            timed = costs.scenarios.get(scenario.name, _Timed(DEFAULT_BUDGET_S))
            to_fill = [
                revision.release for revision in scenario.pinned if revision.release not in timed.pinned
            ]
            duration_s += timed.duration_s * (1 + len(to_fill))
            newest.append(scenario.target().stack)
            unbuilt += [scenario.target(release).stack for release in to_fill]
        estimate = estimated_bytes(filter(None, [*newest, *unbuilt]))
        measured = costs.disk_bytes.get(library)
        size = estimate if measured is None else max(measured, estimate if unbuilt else 0)
        loads[library] = Load(_rounded_up(duration_s, _GRAIN_S), _rounded_up(size, _GRAIN_BYTES))
    return loads


def load_of_sweeps(budget_s: float) -> Load:
    return Load(budget_s, _SWEEP_STACK_BYTES)


def read_costs(history: History) -> Costs:
    return history.read_document(_path(history), Costs, FORMAT, _REMEDY) or Costs()


def update_costs(
    history: History, night: date, scenarios: Sequence[Scenario], disk_bytes: Mapping[str, int]
) -> None:
    costs, timed = read_costs(history), {}
    for scenario in scenarios:
        results = history.read(Revision(scenario.library, night), scenario.name)
        # A measurement that failed early says nothing of how long it takes.
        if durations := [result.duration_s for result in results if not result.failed or result.judgement]:
            stored = {
                revision.release: history.latest(revision, scenario.name) for revision in scenario.pinned
            }
            pinned = tuple(str(release) for release, result in stored.items() if result and result.decided)
            timed[scenario.name] = _Timed(max(durations), pinned)
    if timed or disk_bytes:
        updated = Costs(FORMAT, costs.scenarios | timed, costs.disk_bytes | dict(disk_bytes))
        history.write_document(_path(history), updated)


def _rounded_up(value: float, grain: int) -> int:
    return max(1, math.ceil(value / grain)) * grain


def _path(history: History) -> Path:
    return history.root / "costs" / f"{history.machine}.json"
