"""Tells what pytest and its plugins keep of each run from the growth of the code under test. No I/O."""

import re
from collections.abc import Collection

from msgspec import structs

from leakbench.model.attribution import Attribution, Frame, Frames, Site, culprit
from leakbench.model.judgement import Holder
from leakbench.results import Judged, Result

# Below this share of a plugin's containers, the weighing cannot say whether some bytes are inside them.
_WEIGHABLE_SHARE = 0.1
# Tests import these in order to be run by them. Hypothesis even gives its wrapper the test's file and line.
_RUN_THE_TESTS = ("pytest", "hypothesis")


def package_of(frame: Frame) -> str:
    """As a holder states it, without a leading underscore."""
    return re.split(r"[/.]", frame.file)[0].lstrip("_")


class PluginGrowth:
    """`plugins` are the top-level names of pytest's packages, and of all with a `pytest11` entry point."""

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
