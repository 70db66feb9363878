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
from leakbench.results import Fault, Result
from leakbench.runner import Settings, available_devices, run_target
from leakbench.stacks import ensure_stack, releases_of
from leakbench.stacks.cache import today
from leakbench.wording import Progress, silent, titled

# As conda's solver and uv both put it.
_NEEDS_PYTHON = re.compile(r"\bpython ?>= ?(3\.\d+)", re.IGNORECASE)


class NightOptions(Struct, frozen=True, kw_only=True):
    out: Path
    cases: Sequence[str] = ()
    settings: Settings = Settings()
    progress: Progress = silent
    show: Callable[[Revision, Result], None] = lambda revision, result: None


class Night:
    """One night's measuring. Each result is stored as soon as it is known."""

    def __init__(self, history: History, day: date, options: NightOptions) -> None:
        self.history = history
        self.day = day
        self.options = options
        self.results: list[Result] = []  # measured by this run
        self.problems: list[str] = []  # what could not be done, and has no result to say so
        self._devices = available_devices()
        # A day gone by is resolved as it stood then; today is resolved afresh.
        self._frozen = day if day < today() else None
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
        stack = structs.replace(_stack(target), frozen=self._frozen)
        result = self._run(scenario, structs.replace(target, stack=stack))
        # A release that drops the case's Python is still worth measuring, on the Python that it asks for.
        wanted = result.environment is None and _NEEDS_PYTHON.search(result.reason or "")
        if wanted and Version(wanted[1]) > Version(stack.python):
            result = self._run(
                scenario, structs.replace(target, stack=structs.replace(stack, python=wanted[1]))
            )
        self._store(scenario, self.revision(scenario), result)
        return True

    def _run(self, scenario: Scenario, target: Target) -> Result:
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
                self._newest[library] = self._resolve(stack, library)
            except LeakbenchError as error:
                # Not a finding: a dead network would otherwise report every case as broken.
                self.problems.append(f"Could not find the newest release of {scenario.library}. {error}")
                self._newest[library] = None
        return self._newest[library]

    def _resolve(self, stack: StackSpec, library: Library) -> str | None:
        if self._frozen:
            then = structs.replace(stack, frozen=self._frozen, library=library)
            return ensure_stack(then, self.options.progress).version_of(library.package)
        offered = [release.version for release in releases_of(library) if not release.yanked]
        if not offered:
            raise LeakbenchError("Every release has been yanked.")
        return ([version for version in offered if not Version(version).is_prerelease] or offered)[-1]


def _stack(target: Target) -> StackSpec:
    assert target.stack, "a case always has a stack"
    return target.stack
