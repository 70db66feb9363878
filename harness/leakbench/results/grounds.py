"""What an answer rests on, read in one way from a result of any release."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import structs

from leakbench.results.attribution import Site
from leakbench.results.model import Run, Watched
from leakbench.results.signature import native_function
from leakbench.verdict.model import Grounds, Holder


class Search(Enum):
    """How the search for a holder went."""

    DONE = auto()
    PARTIAL = auto()
    FAILED = auto()
    NOT_MADE = auto()


class Clues(NamedTuple):
    """What a run knows about memory that is in no container."""

    search: Search = Search.DONE
    native_function: str | None = None  # that allocates what native code keeps


def holders_of(run: Run) -> list[Holder]:
    """Those that are blamed come first."""
    if run.judgement is None:
        return []
    is_proved_native = any(site.kept_by == "native" for site in sites_of(run))
    holders = []
    for holder in run.judgement.holders:
        # Earlier releases gave this kind to all that they found no holder for.
        if holder.kind == "native" and not is_proved_native:
            holder = structs.replace(holder, kind="unknown")
        holders.append(holder)
    return sorted(holders, key=lambda holder: not holder.accused)


def main_holder(run: Run) -> Holder | None:
    """The largest holder that is blamed."""
    return next((holder for holder in holders_of(run) if holder.accused), None)


def blamed_container(run: Run) -> Holder | None:
    """The largest container that is blamed."""
    return next((holder for holder in holders_of(run) if holder.accused and holder.path), None)


def grounds_of(run: Run) -> Grounds | None:
    """None if it is no leak. For a result of an earlier release, it follows from the holders."""
    if not (run.judgement and run.leaks):
        return None
    if run.judgement.evidence:
        return run.judgement.evidence
    holder = main_holder(run)
    if holder and holder.kind == "lost":
        return "lost"
    return "holder" if holder and holder.kind == "container" else "trend"


def sites_of(run: Run) -> Sequence[Site]:
    return run.attribution.sites if run.attribution else ()


def clues_about(holder: Holder, run: Run) -> Clues:
    functions = [native_function(site) for site in sites_of(run) if site.kept_by == "native"]
    return Clues(_search(holder, run), next(filter(None, functions), None))


def _search(holder: Holder, run: Run) -> Search:
    if run.series and run.series.uncounted.keys() & holder.processes.parents.keys():
        return Search.FAILED
    if isinstance(run, Watched) and not (run.series and run.series.counted):
        return Search.NOT_MADE
    if run.series and run.series.census_gaps.keys() & holder.processes.parents.keys():
        return Search.PARTIAL
    return Search.DONE
