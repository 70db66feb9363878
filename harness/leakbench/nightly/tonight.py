"""Measures scenarios on the newest releases, and on the pinned releases that have no result yet."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path

from msgspec import Struct, structs
from packaging.version import Version

from leakbench.catalog import Library, StackSpec, Target
from leakbench.errors import LeakbenchError
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.nightly.disk import Disk
from leakbench.nightly.sweeps.suites import Suite
from leakbench.results import Fault, Result
from leakbench.runner import Settings, available_devices, run_target
from leakbench.stacks import ensure_stack, releases_of
from leakbench.stacks.cache import today
from leakbench.units import HOUR_S
from leakbench.wording import Progress, silent, titled

SWEEP_BUDGET_S = HOUR_S
# As conda's solver and uv both put it.
_NEEDS_PYTHON = re.compile(r"\bpython ?>= ?(3\.\d+)", re.IGNORECASE)


class NightOptions(Struct, frozen=True, kw_only=True):
    out: Path
    cases: Sequence[str] = ()
    settings: Settings = Settings()
    progress: Progress = silent
    show: Callable[[Revision, Result], None] = lambda revision, result: None
    sweeps: Sequence[Suite] = ()
    only_sweeps: bool = False
    sweep_budget_s: float = SWEEP_BUDGET_S  # for all of them together


class Night:
    """One night's measuring. Each result is stored as soon as it is known."""

    def __init__(self, history: History, day: date, options: NightOptions, is_shard: bool = False) -> None:
        self.history = history
        self.day = day
        self.options = options
        self.results: list[Result] = []  # measured by this run
        self.problems: list[str] = []  # what could not be done, and has no result to say so
        self.disk = Disk(may_drop_any=is_shard)
        self._devices = available_devices()
        # A day gone by is resolved as it stood then; today is resolved afresh.
        self.frozen = day if day < today() else None
        self._newest: dict[Library, str | None] = {}

    def revision(self, scenario: Scenario) -> Revision:
        return Revision(scenario.library, self.day)

    def can_measure(self, scenario: Scenario) -> bool:
        return scenario.device in self._devices

    def measurements(self, scenario: Scenario) -> list[Result]:
        return self.history.read(self.revision(scenario), scenario.name)

    def fill_in(self, scenario: Scenario) -> None:
        for revision in scenario.pinned:
            target, stored = scenario.target(revision.release), self.history.latest(revision, scenario.name)
            if stored is None or not stored.decided or stored.step != target.step:
                result = self._run(scenario, target)
                self._store(scenario, revision, result)
                if (
                    result.fault is Fault.MACHINE and stored and stored.decided
                ):  # which the history still shows
                    self.problems.append(f"{scenario.name} on {revision.name}: {result.reason}")

    def measure(self, scenario: Scenario, release: str | None = None) -> bool:
        """On the newest release unless told. False if the index could not say which that is."""
        release = release or self._newest_release(scenario)
        if release is None:
            return False
        target = scenario.target(release)
        stack = structs.replace(_stack(target), frozen=self.frozen)
        result = self._run(scenario, structs.replace(target, stack=stack))
        if result.environment is None and (newer := on_newer_python(stack, result.reason or "")):
            result = self._run(scenario, structs.replace(target, stack=newer))
        self._store(scenario, self.revision(scenario), result)
        return True

    def _run(self, scenario: Scenario, target: Target) -> Result:
        with self.disk.room_for(_stack(target), owner=scenario.library):
            return run_target(target, self.options.settings, titled(self.options.progress, scenario.name))

    def _store(self, scenario: Scenario, revision: Revision, result: Result) -> None:
        self.history.add(revision, scenario.name, result)
        self.results.append(result)
        self.options.show(revision, result)

    def _newest_release(self, scenario: Scenario) -> str | None:
        stack = _stack(scenario.target())
        assert stack.library
        library = structs.replace(stack.library, version=None)
        if library not in self._newest:
            try:
                self._newest[library] = self.newest_in(stack)
            except LeakbenchError as error:
                # Not a finding: a dead network would otherwise report every case as broken.
                self.problems.append(f"Could not find the newest release of {scenario.library}. {error}")
                self._newest[library] = None
        return self._newest[library]

    def newest_in(self, stack: StackSpec) -> str | None:
        """The newest release of the stack's library, as of this night."""
        assert stack.library
        library = structs.replace(stack.library, version=None)
        if self.frozen:
            then = structs.replace(stack, frozen=self.frozen, library=library)
            with self.disk.room_for(then):
                return ensure_stack(then, self.options.progress).version_of(library.package)
        offered = [release.version for release in releases_of(library) if not release.yanked]
        if not offered:
            raise LeakbenchError("Every release has been yanked.")
        return ([version for version in offered if not Version(version).is_prerelease] or offered)[-1]


def on_newer_python(stack: StackSpec, failure: str) -> StackSpec | None:
    """A release that drops the stack's Python is still worth measuring, on the Python that it asks for."""
    wanted = _NEEDS_PYTHON.search(failure)
    is_newer = wanted and Version(wanted[1]) > Version(stack.python)
    return structs.replace(stack, python=wanted[1]) if wanted and is_newer else None


def _stack(target: Target) -> StackSpec:
    assert target.stack, "a case always has a stack"
    return target.stack
