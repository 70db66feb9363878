"""The balance of a run, as sums that a reader can check."""

from collections.abc import Mapping, Sequence

from leakbench.model.judgement import Balance
from leakbench.results.runs import Result, Run
from leakbench.text.processes import title_of
from leakbench.units import GIB, KIB, MIB, format_duration

_UNITS = {"GiB": GIB, "MiB": MIB, "KiB": KIB}
_NAMED_PROCESSES = 3


def balance_text(run: Run) -> str:
    """Empty if the result has no balance. All figures have one unit, and are rounded so that they add up."""
    if not (run.judgement and run.judgement.balance):
        return ""
    tree, *processes = run.judgement.balance
    accounts = {
        "live": tree.live,
        "pages first written" if tree.unwritten > 0 else "not yet written": tree.unwritten,
        "garbage": tree.garbage,
        "allocators' reserve": tree.reserve,
        "remainder": tree.remainder,
    }
    unit = _unit_for(max(abs(size) for size in (tree.own, *accounts.values())))
    tenth = _UNITS[unit] / 10
    own = round(tree.own / tenth)
    shown = _rounded(accounts, own, tenth)
    lines = [f"growth {_period(run, tree)}, in {unit}:", _sum_text("own memory", own, shown)]

    in_use = shown["live"] + shown["remainder"]
    if run.judgement.holders and in_use > 0:
        keepers = {"holders": tree.holders, "lost": tree.lost, "no holder found": tree.no_holder}
        name = "live and remainder" if shown["remainder"] else "live"
        lines.append(_sum_text(name, in_use, _rounded(keepers, in_use, tenth)))
    if processes and own:
        lines.append(_sum_text("own memory", own, _rounded(_by_process(processes, run), own, tenth)))
    return "\n".join(lines)


def _unit_for(size: int) -> str:
    return next((unit for unit, unit_bytes in _UNITS.items() if size >= 2 * unit_bytes), "KiB")


def _period(run: Run, balance: Balance) -> str:
    if isinstance(run, Result):
        return f"from {run.step.name} {balance.since:,.0f} to {balance.until:,.0f}"
    return f"in the {format_duration(balance.until - balance.since)} that were judged"


def _by_process(balances: Sequence[Balance], run: Run) -> dict[str, int]:
    largest_first = sorted(balances, key=lambda balance: -abs(balance.own))
    named = _NAMED_PROCESSES if len(balances) > _NAMED_PROCESSES + 1 else len(balances)
    sizes = {f"{title_of(balance.process, run.series)}:": balance.own for balance in largest_first[:named]}
    if others := largest_first[named:]:
        sizes[f"{len(others)} other processes:"] = sum(balance.own for balance in others)
    return sizes


def _rounded(sizes: Mapping[str, int], total: int, tenth: float) -> dict[str, int]:
    """In tenths of the unit. The largest takes up the rounding, so that they add up to `total`."""
    rounded = {name: round(size / tenth) for name, size in sizes.items()}
    largest = max(sizes, key=lambda name: abs(sizes[name]))
    rounded[largest] += total - sum(rounded.values())
    return rounded


def _sum_text(name: str, total: int, parts: Mapping[str, int]) -> str:
    terms = [f"{part} {size / 10:+,.1f}" for part, size in parts.items() if size]
    whole = f"{name} {total / 10:+,.1f}"
    return f"{whole} = {', '.join(terms)}" if terms else whole
