"""How much a run may grow before it is ended, and how much of that a series has used."""

from collections.abc import Sequence

from leakbench.model.series import Budgets, Ending
from leakbench.verdict.signals import DESCRIPTORS, MAPPED, PROCESSES, REMAINDER, SIGNALS, THREADS
from leakbench.verdict.thresholds import BLOCKS
from leakbench.verdict.trend import Point, is_steady
from leakbench.verdict.views import View, growth_of_tree

OUT_OF_ROOM = (Ending.GROWTH_BUDGET, Ending.HANDLE_BUDGET, Ending.MAX_MEMORY)


def host_and_device_growth(views: Sequence[View]) -> list[Point]:
    growth = {s: growth_of_tree(s, views) for s in SIGNALS if s.unit == "bytes"}
    # Two measures of the same mappings: reserved and touched.
    mapped, touched = growth.pop(MAPPED), growth.pop(REMAINDER)
    return [
        (step, max(size, touched[index][1]) + sum(points[index][1] for points in growth.values()))
        for index, (step, size) in enumerate(mapped)
    ]


def shares_used(views: Sequence[View], budgets: Budgets) -> dict[str, list[Point]]:
    """For each unit, growth since the first view as a share of its budget."""
    growth = {signal.unit: growth_of_tree(signal, views) for signal in (THREADS, DESCRIPTORS, PROCESSES)}
    growth["bytes"] = host_and_device_growth(views)
    return {
        unit: [(step, (value - points[0][1]) / getattr(budgets, unit)) for step, value in points]
        for unit, points in growth.items()
    }


def steady_since(views: Sequence[View], budgets: Budgets, fewest: int = BLOCKS) -> float | None:
    """The step at which the second half of the growth began, or None if that half was not steady."""
    if len(views) < fewest:
        return None
    used = max(shares_used(views, budgets).values(), key=lambda points: points[-1][1])
    under_half = [index for index, (_, share) in enumerate(used) if share <= used[-1][1] / 2]
    later = used[min(under_half[-1] if under_half else 0, len(used) - fewest) :]
    return later[0][0] if is_steady(later) else None
