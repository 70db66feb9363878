"""What an answer rests on, read in one way from a result of any release."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple

from msgspec import structs

from leakbench.model.attribution import Frame, Site
from leakbench.model.judgement import Grounds, Holder
from leakbench.results.runs import Run, Watched
from leakbench.results.signature import native_function

# A library is taken for the maker of the memory if this share of the bytes is allocated beneath it.
_MAKERS_SHARE = 0.5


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


def package_of(frame: Frame) -> str:
    """The top-level name under which a Python frame's file is imported."""
    return re.split(r"[/.]", frame.file)[0].lstrip("_")


def called_from_own_line(site: Site) -> list[Frame]:
    """The Python frames between the allocation and the nearest line of the user's, innermost first."""
    return list(takewhile(lambda frame: not frame.own, site.python))


def is_a_direct_c_call(site: Site) -> bool:
    """Whether the user's own line calls C through ctypes or cffi, which free nothing for their caller."""
    is_own_line = bool(site.python) and site.python[0].own
    return is_own_line and any(frame.function.startswith("ffi_call") for frame in site.native)


def is_made_by(package: str, sites: Sequence[Site]) -> bool:
    """Whether the package allocates most of the memory, itself or through what it calls.

    What a callback of the user's allocates is the user's, although the package called it.
    """
    made_bytes = sum(site.bytes_per_step for site in sites if _passes_through(package, site))
    return made_bytes >= _MAKERS_SHARE * sum(site.bytes_per_step for site in sites)


def _passes_through(package: str, site: Site) -> bool:
    if any(package_of(frame) == package for frame in called_from_own_line(site)):
        return True
    # A compiled module has no Python frames.
    return any(package in frame.file or package in frame.function for frame in site.native)
