"""Measures scenarios on the newest releases, and on the pinned releases that have no current result."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs
from packaging.version import Version

from leakbench.batch import Batch
from leakbench.catalog import Library, StackSpec, Target
from leakbench.errors import LeakbenchError, explained
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.nightly.disk import Disk
from leakbench.nightly.rotation import has_its_turn, is_the_same_setting, result_to_keep
from leakbench.nightly.sweeps.suites import Suite
from leakbench.results import Fault, Result
from leakbench.results.environment import describe_environment
from leakbench.results.reuse import can_reuse
from leakbench.runner import Settings, available_devices, stack_for, stated_steps
from leakbench.stacks import ensure_stack, releases_of
from leakbench.stacks.cache import today
from leakbench.units import HOUR_S
from leakbench.wording import Progress, silent

SWEEP_BUDGET_S = HOUR_S
# How both conda's solver and uv say that a release needs a newer Python.
_NEEDS_PYTHON = re.compile(r"\bpython ?>= ?(3\.\d+)", re.IGNORECASE)


class NightOptions(Struct, frozen=True, kw_only=True):
    out: Path
    cases: Sequence[str] = ()
    settings: Settings = Settings()
    jobs: int | None = None
    progress: Progress = silent
    show: Callable[[Revision, Result], None] = lambda revision, result: None
    sweeps: Sequence[Suite] = ()
    only_sweeps: bool = False
    sweep_budget_s: float = SWEEP_BUDGET_S  # for all of them together


class _Task(NamedTuple):
    scenario: Scenario
    revision: Revision
    target: Target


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
        # For a past date, packages are resolved as they stood then. For today, the newest are taken.
        self.frozen = day if day < today() else None
        self._newest: dict[Library, str | None] = {}

    def revision(self, scenario: Scenario) -> Revision:
        return Revision(scenario.library, self.day)

    def can_measure(self, scenario: Scenario) -> bool:
        return scenario.device in self._devices

    def measurements(self, scenario: Scenario) -> list[Result]:
        """Those of this night, without any from before the case was edited."""
        return list(filter(scenario.is_current, self.history.read(self.revision(scenario), scenario.name)))

    def measure_all(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        """One library at a time, so that its stacks can be removed afterwards.

        Returns the scenarios for which a newest release was found.
        """
        measured = []
        for library in dict.fromkeys(scenario.library for scenario in scenarios):
            own = [scenario for scenario in scenarios if scenario.library == library]
            self._run([task for scenario in own for task in self._missing_pins(scenario)])
            newest = [
                self._on(scenario, release) for scenario in own if (release := self._newest_release(scenario))
            ]
            self._run([task for task in newest if not self._take_over(task)])
            measured += [task.scenario for task in newest]
        return [scenario for scenario in scenarios if scenario in measured]

    def measure_again(self, scenario: Scenario, release: str | None) -> None:
        if release := release or self._newest_release(scenario):
            self._run([self._on(scenario, release)])

    def _take_over(self, task: _Task) -> bool:
        """Stores the last night's result for tonight too, if measuring again would only repeat it."""
        name, settings = task.scenario.name, self.options.settings
        nights = [
            revision
            for revision in self._earlier_revisions
            if revision.library == task.scenario.library and revision.night
        ]
        if not nights or self.measurements(task.scenario):
            return False
        steps = stated_steps(task.target, settings)
        earlier = result_to_keep(self.history.read(nights[-1], name), task.target, steps)
        measured_on = earlier and (earlier.reused_from or nights[-1].night)
        if not (earlier and earlier.environment and measured_on) or has_its_turn(name, measured_on, self.day):
            return False
        try:
            with self.disk.room_for(task.target.stack), explained():
                stack = stack_for(task.target, settings, self.options.progress)
        except LeakbenchError:  # the measurement reports it
            return False
        if not is_the_same_setting(earlier.environment, describe_environment(task.target, stack)):
            return False
        self.history.add(task.revision, name, structs.replace(earlier, reused_from=measured_on))
        return True

    @cached_property
    def _earlier_revisions(self) -> list[Revision]:
        return [revision for revision in self.history.revisions() if (revision.night or self.day) < self.day]

    def _missing_pins(self, scenario: Scenario) -> Iterator[_Task]:
        for revision in scenario.pinned:
            target, stored = scenario.target(revision.release), self.history.latest(revision, scenario.name)
            if stored is None or not stored.decided or not can_reuse(stored, target):
                yield _Task(scenario, revision, target)

    def _on(self, scenario: Scenario, release: str) -> _Task:
        target = scenario.target(release)
        stack = structs.replace(_stack(target), frozen=self.frozen)
        return _Task(scenario, self.revision(scenario), structs.replace(target, stack=stack))

    def _run(self, tasks: Sequence[_Task], may_raise_python: bool = True) -> None:
        """Tasks that share a stack run in one batch."""
        progress = self.options.progress
        for stack in dict.fromkeys(_stack(task.target) for task in tasks):
            own, again = [task for task in tasks if task.target.stack == stack], []
            batch = Batch([task.target for task in own], self.options.settings, self.options.jobs)
            with self.disk.room_for(stack):
                for place, result in batch.run(
                    lambda target, text: progress(f"{target.name}: {text}"), progress
                ):
                    task = own[place]
                    is_unbuilt = may_raise_python and task.revision.night and result.environment is None
                    if is_unbuilt and (newer := on_newer_python(stack, result.reason or "")):
                        again.append(task._replace(target=structs.replace(task.target, stack=newer)))
                    else:
                        self._store(task.scenario, task.revision, result)
            self._run(again, may_raise_python=False)

    def _store(self, scenario: Scenario, revision: Revision, result: Result) -> None:
        self.history.add(revision, scenario.name, result)
        self.results.append(result)
        self.options.show(revision, result)
        if result.fault is Fault.MACHINE and revision.release:
            shown = self.history.latest(revision, scenario.name)
            if shown and shown.decided:  # the older result is kept, so nothing else would report this failure
                self.problems.append(f"{scenario.name} on {revision.name}: {result.reason}")

    def _newest_release(self, scenario: Scenario) -> str | None:
        stack = _stack(scenario.target())
        assert stack.library
        library = stack.library.at(None)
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
        library = stack.library.at(None)
        if self.frozen:
            then = structs.replace(stack, frozen=self.frozen, library=library)
            with self.disk.room_for(then):
                return ensure_stack(then, self.options.progress).version_of(library.package)
        offered = [release.version for release in releases_of(library) if not release.yanked]
        if not offered:
            raise LeakbenchError("Every release has been yanked from the package index.")
        return ([version for version in offered if not Version(version).is_prerelease] or offered)[-1]


def on_newer_python(stack: StackSpec, failure: str) -> StackSpec | None:
    """A release that drops the stack's Python is still worth measuring, on the Python that it asks for."""
    wanted = _NEEDS_PYTHON.search(failure)
    is_newer = wanted and Version(wanted[1]) > Version(stack.python)
    return structs.replace(stack, python=wanted[1]) if wanted and is_newer else None


def _stack(target: Target) -> StackSpec:
    assert target.stack, "a case always has a stack"
    return target.stack
