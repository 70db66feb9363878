"""Says whose growth a test shows: a library's, the test's own, a registry's or pytest's. No I/O."""

import re
import sys
from collections.abc import Collection, Sequence
from itertools import takewhile

from leakbench.model.attribution import Attribution, Frames, Site, culprit
from leakbench.model.judgement import Holder
from leakbench.results import Result
from leakbench.results.signature import blamed_handles
from leakbench.results.sweeps import Keeper
from leakbench.sweep.kept_by_design import KEPT_BY_DESIGN, KeptByDesign
from leakbench.sweep.plugin_growth import PluginGrowth

# Tracing sees less than is measured, since it lacks the allocator's overhead.
_TRACED_SHARE = 0.3


def keeper_of(result: Result, plugins: Collection[str]) -> Keeper:
    """It is the library if any part of the growth is its, and pytest only if plugins account for all.

    `plugins` are the top-level names of pytest's packages, and of all with a `pytest11` entry point.
    """
    assert result.judgement
    found, of_plugins = result.attribution or Attribution(), PluginGrowth(result, plugins)
    accused = [holder for holder in result.judgement.holders if holder.accused]
    sites = of_plugins.other_sites()
    if any(holder.kind == "lost" for holder in accused) or any(site.lost for site in sites):
        return Keeper.LIBRARY
    keepers = [_of_handles(handles.started, of_plugins) for _, handles in blamed_handles(result)]
    has_handles = bool(keepers)
    for holder in accused:
        is_pythons_list_of_them = has_handles and holder.package in ("threading", "subprocess")
        if holder.path and not is_pythons_list_of_them:
            keepers.append(_of_container(holder, sites, found, of_plugins))
    # The entries of any other container own whatever grows with them, and so does a thread or a descriptor.
    if set(keepers) <= {Keeper.PYTEST}:
        keepers += [_of_site(site, sites) for site in sites]
        keepers.append(Keeper.PYTEST if _is_all_seen(result, accused) else Keeper.LIBRARY)
    return min(keepers, key=list(Keeper).index)


def _is_all_seen(result: Result, accused: Sequence[Holder]) -> bool:
    """Growth that neither a count nor the trace has seen can be anyone's."""
    found = result.attribution or Attribution()
    traced_units = {unit for unit, _ in blamed_handles(result)}
    if any(finding.unit not in ("bytes", *traced_units) for finding in result.leak_findings):
        return False
    if traced_units or (accused and all(holder.path for holder in accused)):
        return found.tool is not None or bool(traced_units)
    return sum(site.bytes_per_step for site in found.sites) >= _TRACED_SHARE * result.bytes_per_step > 0


def _of_container(
    holder: Holder, sites: Sequence[Site], found: Attribution, of_plugins: PluginGrowth
) -> Keeper:
    if holder.package is None:
        return Keeper.TEST
    if of_plugins.has_holder(holder):
        return Keeper.PYTEST
    entry = _entry_for_container(holder)
    if entry and entry.filled_by_anyone:
        return entry.keeper
    if holder.package != "Python" and holder.package not in sys.stdlib_module_names:
        # A library's generic function has a registry of Python's inside it.
        called = [_registry_of(site, sites) for site in sites]
        is_registered = all(entry and _attribute(holder) in entry.containers for entry in called)
        return Keeper.REGISTRY if called and is_registered else Keeper.LIBRARY
    # Python's own containers are filled by whoever calls it.
    if not sites:
        return Keeper.PYTEST if found.sites else Keeper.LIBRARY
    if not all(_is_the_tests(site.python) for site in sites):
        return Keeper.LIBRARY
    return entry.keeper if entry else Keeper.TEST


def _attribute(holder: Holder) -> str:
    return (holder.path or "").replace("[...]", "").rpartition(".")[2]


def _entry_for_container(holder: Holder) -> KeptByDesign | None:
    for entry in KEPT_BY_DESIGN:
        if entry.package == holder.package and _attribute(holder) in entry.containers:
            return entry
    return None


def _of_site(site: Site, sites: Sequence[Site]) -> Keeper:
    entry = _registry_of(site, sites)
    return entry.keeper if entry else Keeper.LIBRARY


def _registry_of(site: Site, sites: Sequence[Site]) -> KeptByDesign | None:
    """The registry that the test calls, if this site is made on that line or by the test's own code."""
    for calling in sites:
        entry = _entry_for_call(calling)
        if entry and (site.own_line == calling.own_line or _is_plainly_the_tests(site)):
            return entry
    return None


def _entry_for_call(site: Site) -> KeptByDesign | None:
    if not (site.own_frame and _is_the_tests(site.python)):
        return None
    pythons = takewhile(lambda frame: frame.standard, site.python)
    functions = {(frame.file, frame.function) for frame in pythons}
    functions |= {("", frame.function) for frame in site.native}
    # A stripped interpreter has no names for its native functions, so the line's own text counts too.
    words = set(re.findall(r"[\w.]+", site.own_frame.code.partition("#")[0]))
    for entry in KEPT_BY_DESIGN:
        if functions & set(entry.functions) or words & set(entry.calls):
            return entry
    return None


def _is_plainly_the_tests(site: Site) -> bool:
    return _is_the_tests(site.python) and all(frame.standard for frame in site.native)


def _is_the_tests(frames: Frames) -> bool:
    blamed = culprit(frames)
    return bool(blamed and blamed.own)


def _of_handles(started: Frames, of_plugins: PluginGrowth) -> Keeper:
    if of_plugins.has_stack(started):
        return Keeper.PYTEST
    return Keeper.TEST if _is_the_tests(started) else Keeper.LIBRARY
