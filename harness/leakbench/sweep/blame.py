"""Says whose growth a test shows: a library's, the test's own, a registry's or pytest's. No I/O."""

import re
import sys
from collections.abc import Collection, Sequence
from itertools import takewhile

from msgspec import structs

from leakbench.model.attribution import Attribution, Frame, Frames, Site, culprit
from leakbench.model.judgement import Holder
from leakbench.results import Judged, Result
from leakbench.results.signature import blamed_handles
from leakbench.results.sweeps import Keeper
from leakbench.sweep.kept_by_design import KEPT_BY_DESIGN, KeptByDesign

# Below this share of a plugin's containers, the weighing cannot say whether some bytes are inside them.
_WEIGHABLE_SHARE = 0.1
# Tests import these in order to be run by them. Hypothesis even gives its wrapper the test's file and line.
_RUN_THE_TESTS = ("pytest", "hypothesis")

# Tracing sees less than is measured, since it lacks the allocator's overhead.
_TRACED_SHARE = 0.3


def package_of(frame: Frame) -> str:
    """As a holder states it, without a leading underscore."""
    return re.split(r"[/.]", frame.file)[0].lstrip("_")


class PluginGrowth:
    """Tells what pytest and its plugins keep of each run from the growth of the test.

    `plugins` are the top-level names of pytest's packages, and of all with a `pytest11` entry point.
    """

    def __init__(self, result: Result, plugins: Collection[str]) -> None:
        self._result = result
        self._found = result.attribution or Attribution()
        self._sites = [*self._found.sites, *self._found.minor_sites]
        holders = result.judgement.holders if result.judgement else ()
        self._containers = [holder for holder in holders if holder.accused and holder.path]
        names = {name.lstrip("_") for name in plugins}
        self._plugins = {name for name in names if not self._is_under_test(name)}

    def has_holder(self, holder: Holder) -> bool:
        return holder.package in self._plugins

    def has_stack(self, frames: Frames) -> bool:
        """A plugin's own line, or code that a plugin runs with no test or fixture of the user's between."""
        # Generated code, such as a dataclass's `__init__`, belongs to whoever calls it.
        blamed = culprit(tuple(frame for frame in frames if frame.own or not frame.file.startswith("<")))
        if blamed is None or blamed.own:
            return False
        if self._is_plugins(blamed):
            return True
        return not any(frame.own for frame in frames) and any(map(self._is_plugins, frames))

    def other_sites(self) -> list[Site]:
        """Those that the plugins do not account for. Lost memory is never theirs, whoever made it."""
        others = [site for site in self._sites if site.lost or not self.has_stack(site.python)]
        weighed = sum(holder.bytes_per_step for holder in self._containers if self.has_holder(holder))
        if not weighed:
            return others
        # A plugin's record of a run can hold what the test made, and what a library returned.
        others = [site for site in others if site.lost or not _is_made_by_the_test(site)]
        kept_bytes = sum(site.bytes_per_step for site in others if not site.lost)
        room_bytes = weighed - sum(site.bytes_per_step for site in self._sites if site not in others)
        if _WEIGHABLE_SHARE * weighed <= kept_bytes <= room_bytes + _WEIGHABLE_SHARE * weighed:
            return [site for site in others if site.lost]
        return others

    def _is_plugins(self, frame: Frame) -> bool:
        return not (frame.own or frame.standard) and package_of(frame) in self._plugins

    def _is_under_test(self, package: str) -> bool:
        """A library may have an entry point too. It is then the tests that make it grow, and not pytest."""
        if self._result.case.partition("/")[0].lstrip("_") == package:  # the tests are a part of it
            return True
        if package in _RUN_THE_TESTS or package not in {name.lstrip("_") for name in self._found.imported}:
            return False
        inside = [site for site in self._sites if any(package_of(frame) == package for frame in site.python)]
        if not any(site.own_frame is None for site in inside):
            return True
        # It does keep records for pytest. A test reaches those through a fixture, and a library by its name.
        by_name = re.compile(rf"(?<![\w.])_?{re.escape(package)}\.")
        return any(site.own_frame and by_name.search(site.own_frame.code) for site in inside)


def _is_made_by_the_test(site: Site) -> bool:
    blamed = culprit(site.python)
    return bool(blamed and blamed.own) and all(frame.standard for frame in site.native)


def without_plugins(result: Result, plugins: Collection[str]) -> Result:
    """The result without their holders and sites, so that none is named as the culprit of another's leak."""
    if not (result.judgement and result.attribution):
        return result
    growth, found = PluginGrowth(result, plugins), result.attribution
    holders = tuple(holder for holder in result.judgement.holders if not growth.has_holder(holder))
    others = growth.other_sites()
    if len(holders) == len(result.judgement.holders) and all(site in others for site in found.sites):
        return result
    major = [site for site in others if site in found.sites]
    minor = [site for site in others if site not in found.sites]
    sites, minor_sites = (major, minor) if major else (minor, [])
    return structs.replace(
        result,
        outcome=Judged(structs.replace(result.judgement, holders=holders), result.reason),
        attribution=structs.replace(found, sites=tuple(sites), minor_sites=tuple(minor_sites)),
    )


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
