"""Names the reference cycles that keep a run's garbage."""

from leakbench.measure.series import MAIN, Cycle, Link, Series

# A cycle is named if it keeps this share of what the largest keeps. Breaking a smaller one changes little.
_NOTABLE_SHARE = 0.2
_MOST_NAMED = 3
_MOST_LINKS_SHOWN = 8


def cycle_text(series: Series) -> str | None:
    """A line for each cycle that keeps much of the garbage, or None if no cycle was found."""
    found = [(process, cycle) for process, cycles in series.cycles.items() for cycle in cycles]
    found.sort(key=lambda pair: -pair[1].kept_bytes)
    lines: dict[tuple[Link, ...], str] = {}  # the workers of a pool all have the same cycles
    for process, cycle in found:
        if cycle.kept_bytes >= _NOTABLE_SHARE * found[0][1].kept_bytes:
            lines.setdefault(cycle.links, _line(process, cycle))
    return "\n".join(list(lines.values())[:_MOST_NAMED]) or None


def _line(process: str, cycle: Cycle) -> str:
    share = cycle.kept_bytes / max(1, cycle.garbage_bytes)
    where = "" if process == MAIN else f" in {process}"
    return (
        f"{_way_round(cycle.links)}{_whose(cycle.links)}. "
        f"It keeps {share:.0%} of the garbage that could be weighed{where}."
    )


def _way_round(links: tuple[Link, ...]) -> str:
    steps = [_step(link) for link in links[:_MOST_LINKS_SHOWN]]
    if len(links) > _MOST_LINKS_SHOWN:
        steps.append("...")
    return " -> ".join([*steps, links[0].type])


def _step(link: Link) -> str:
    if not link.attribute or link.attribute.startswith("["):
        return link.type + link.attribute
    return f"{link.type}.{link.attribute}"


def _whose(links: tuple[Link, ...]) -> str:
    owners = dict.fromkeys(link.package or "your code" for link in links if link.package != "Python")
    return f", in {' and '.join(owners)}" if owners else ""
