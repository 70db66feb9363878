"""Names the reference cycles that keep a run's garbage, and says who can break them."""

from leakbench.model.series import MAIN, Cycle, Link
from leakbench.model.terms import Cause
from leakbench.results.runs import Run
from leakbench.text.processes import title_of

# A cycle is named if it keeps this share of the garbage. Breaking a smaller one changes little.
_NOTABLE_SHARE = 0.1
# Breaking a cycle is advised if it keeps this share of the garbage.
_WORTH_BREAKING_SHARE = 0.5
_MOST_NAMED = 3
_MOST_LINKS_SHOWN = 8


def cycle_lines(run: Run) -> list[str]:
    """One for each cycle that keeps much of the garbage. There are none unless garbage was reported."""
    return [_line(title_of(process, run.series), cycle) for process, cycle in _notable_cycles(run)]


def cycle_advice(run: Run) -> str:
    """Nothing unless one cycle keeps most of the garbage."""
    cycles = [cycle for _, cycle in _notable_cycles(run)]
    if not cycles or _share(cycles[0]) < _WORTH_BREAKING_SHARE:
        return ""
    links = cycles[0].links
    own_links = [link for link in links if link.package is None]
    if any(link.attribute.startswith("__mro__") for link in own_links):
        return "Every class is a cycle, so define this one once, outside the loop."
    if own_links:
        # The cycle starts at the object that most others refer to, so its last link is a reference back.
        attributes = [link for link in own_links if _is_an_attribute(link)]
        if not attributes:
            return f"Or break the cycle at {_step(own_links[-1])}. The memory is then freed at once."
        return (
            f"Or break the cycle: clear {_step(attributes[-1])} when you are done with the object, or make "
            "it a weak reference. The memory is then freed at once."
        )
    if libraries := _owners(links):
        return f"The cycle is among objects of {libraries}, so making fewer of those leaves less garbage."
    return ""


def _notable_cycles(run: Run) -> list[tuple[str, Cycle]]:
    """Each with its process, the largest first."""
    if not (run.judgement and run.series):
        return []
    found = [
        (process, cycle)
        for finding in run.judgement.findings
        if finding.cause is Cause.GARBAGE
        for process in finding.processes.parents
        for cycle in run.series.cycles.get(process, [])
    ]
    found.sort(key=lambda pair: -pair[1].kept_bytes)
    distinct: dict[tuple[Link, ...], tuple[str, Cycle]] = {}  # the workers of a pool all have the same cycles
    for process, cycle in found:
        if _share(cycle) >= _NOTABLE_SHARE:
            distinct.setdefault(cycle.links, (process, cycle))
    return list(distinct.values())[:_MOST_NAMED]


def _share(cycle: Cycle) -> float:
    return cycle.kept_bytes / max(1, cycle.garbage_bytes)


def _line(process: str, cycle: Cycle) -> str:
    owners = _owners(cycle.links)
    whose = f", in {owners}" if owners else ""
    where = "" if process == MAIN else f" in {process}"
    return (
        f"{_way_round(cycle.links)}{whose}. "
        f"It keeps {_share(cycle):.0%} of the garbage that could be weighed{where}."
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


def _is_an_attribute(link: Link) -> bool:
    """Of an instance. What a function, a frame or a class refers to cannot simply be assigned."""
    return link.type.isidentifier() and link.attribute.isidentifier()


def _owners(links: tuple[Link, ...]) -> str:
    owners = dict.fromkeys(link.package or "your code" for link in links if link.package != "Python")
    return " and ".join(owners)
