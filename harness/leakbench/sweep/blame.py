"""Says whose growth a test shows: a library's, the test's own, a registry's or pytest's. No I/O."""

import re
from itertools import takewhile

from leakbench.results import Result
from leakbench.results.attribution import Attribution, Frames, Site, culprit
from leakbench.results.signature import PYTESTS, blamed_handles, blamed_sites, is_pytests
from leakbench.sweep.model import Keeper
from leakbench.verdict.model import Holder

# Packages whose containers only record things for a test.
_FOR_TESTS = ("unittest", "mock", "doctest")
_REGISTERS = re.compile(r"regist(er|r)|subscribe|add_?\w*(hook|handler|listener|callback)", re.I)
_DEFINES = re.compile(r"(class|def|async def) |@")


def keeper_of(result: Result) -> Keeper:
    """Who is responsible for a result's growth. It is the library if any part of the growth is its."""
    assert result.judgement
    sites = blamed_sites(result.attribution or Attribution())
    containers = [one for one in result.judgement.holders if one.accused and one.path]
    keepers = [_of_container(one, sites) for one in containers]
    if any(one.kind == "lost" for one in result.judgement.holders):
        keepers += [Keeper.PYTEST if is_pytests(site.python) else Keeper.LIBRARY for site in sites]
    elif not keepers:  # a container's entries own whatever else grows with them
        keepers = [_of_handles(one.started) for _, one in blamed_handles(result)]
        keepers = keepers or list(map(_of_site, sites[:1]))
    return min(keepers, key=list(Keeper).index, default=Keeper.LIBRARY)


def _of_container(holder: Holder, sites: list[Site]) -> Keeper:
    if holder.package is None or holder.package in _FOR_TESTS:
        return Keeper.TEST
    if PYTESTS.match(holder.package):
        return Keeper.PYTEST
    if _REGISTERS.search(holder.path or "") or (sites and _is_registered(sites[0])):
        return Keeper.REGISTRY
    # Python's own containers, such as logging's, are filled by whoever calls it.
    caller = culprit(sites[0].python) if sites else None
    is_pythons = any(frame.standard and frame.file.startswith(holder.package) for frame in _frames(sites))
    is_pythons = is_pythons or holder.package == "Python"
    return Keeper.TEST if is_pythons and caller and caller.own else Keeper.LIBRARY


def _frames(sites: list[Site]) -> Frames:
    return tuple(frame for site in sites for frame in site.python)


def _of_site(site: Site) -> Keeper:
    if is_pytests(site.python):
        return Keeper.PYTEST
    return Keeper.REGISTRY if _is_registered(site) else Keeper.LIBRARY


def _of_handles(started: Frames) -> Keeper:
    if is_pytests(started):
        return Keeper.PYTEST
    starter = culprit(started)
    return Keeper.TEST if starter and starter.own else Keeper.LIBRARY


def _is_registered(site: Site) -> bool:
    """The test asked for something to be registered, or defined a class or a function that is then kept."""
    called = list(takewhile(lambda frame: not frame.own, site.python))
    own = site.own_frame
    line = own.code.removeprefix("async ").removeprefix(f"def {own.function}(") if own else ""
    names = [frame.function for frame in called[-1:] or site.native[-2:]]
    return bool(
        _DEFINES.match(line) or any(map(_REGISTERS.search, [*re.findall(r"\w+(?=\()", line), *names]))
    )
