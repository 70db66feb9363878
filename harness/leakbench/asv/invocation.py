"""Measures scenarios on behalf of an asv command, and records them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.console import log
from asv.environment import get_environments
from asv.repo import get_repo

from leakbench.asv.configuration import history_root, timeline_of
from leakbench.asv.export import benchmark_name, benchmark_names, export_revision
from leakbench.batch import Batch
from leakbench.catalog import load_cases
from leakbench.errors import LeakbenchError, UsageError
from leakbench.files import write_atomically
from leakbench.history.commit_timeline import CommitTimeline
from leakbench.history.figures import FIGURES
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.results import Result
from leakbench.runner import Settings
from leakbench.text.describe import expectation_text, outcome_text


class Invocation:
    def __init__(self, conf: Any, machine: str | None, settings: Settings, save: bool) -> None:
        self.repo = get_repo(conf)
        self.timeline = timeline_of(conf)
        self.cases, self.unreadable_cases = load_cases()
        self.history = History(history_root(conf), machine)
        self.results_dir = Path(conf.results_dir)
        self.results: dict[tuple[Revision, str], Result] = {}
        self._conf = conf
        self._settings = settings
        self._save = save

    def check_repository(self) -> None:
        """Says what would keep commits from being measured, and what is left out of them."""
        if not isinstance(self.timeline, CommitTimeline):
            return
        if not self.timeline.scenarios:
            problems = "".join(f"{error}\n" for error in self.unreadable_cases)
            raise UsageError(
                f'{problems}No case has library = "{self.timeline.package}". Write one in cases/, as '
                "its README.md shows."
            )
        if self._settings.python is None and (note := self.timeline.repository.note_on_uncommitted()):
            log.info(note)

    def discover(self) -> Any:
        """Has asv import `benchmarks/`, and stores the list that its other commands read."""
        environments = list(get_environments(self._conf, None))  # a user's interpreter may lack leakbench
        benchmarks = Benchmarks.discover(self._conf, self.repo, environments, [])
        ours = benchmark_names(self.timeline.scenarios)
        for name in sorted(set(benchmarks) - benchmark_names(scenarios_of(self.cases))):
            log.warning(f"{name} is left out, because it comes from no case. `leakbench new` starts one.")
        listing = {name: benchmarks[name] for name in benchmarks if name in ours}
        text = json.dumps(listing | {"version": Benchmarks.api_version}, indent=1, sort_keys=True)
        write_atomically(self.results_dir / "benchmarks.json", text)
        return benchmarks

    def scenarios(self, patterns: Sequence[str] | None) -> list[Scenario]:
        """The scenarios that have a benchmark matching one of asv's `--bench` patterns."""
        try:
            matchers = [re.compile(pattern) for pattern in patterns or [""]]
        except re.error as error:
            raise UsageError(f"{error.pattern!r} is not a regular expression: {error.msg}.") from None
        return [
            scenario
            for scenario in self.timeline.scenarios
            if any(
                matcher.search(benchmark_name(scenario.name, figure))
                for matcher in matchers
                for figure in FIGURES
            )
        ]

    def measure(self, scenario: Scenario, revision: Revision) -> Result:
        self.measure_all([(scenario, revision)])
        return self.results[revision, scenario.name]

    def measure_all(self, wanted: Sequence[tuple[Scenario, Revision]], jobs: int | None = None) -> None:
        """Measures each pair once per invocation, since one run gives all of a scenario's benchmarks."""
        wanted = [
            (scenario, revision)
            for scenario, revision in wanted
            if (revision, scenario.name) not in self.results
        ]
        targets = [self.timeline.target(scenario, revision) for scenario, revision in wanted]
        batch = Batch(targets, self._settings, jobs)
        for place, result in batch.run(lambda target, text: None, log.info):
            scenario, revision = wanted[place]
            self.results[revision, scenario.name] = result
            log.step()
            _report(scenario, revision, result)
            if self._save and self._is_worth_keeping(revision, batch.broken.get(targets[place].stack)):
                self.history.add(revision, scenario.name, result)
                export_revision(self.history, revision, self.results_dir, self.timeline.scenarios)

    def _is_worth_keeping(self, revision: Revision, build_failure: LeakbenchError | None) -> bool:
        if build_failure is None:
            return True
        if isinstance(self.timeline, CommitTimeline):  # a missing submodule says nothing about the commit
            return not isinstance(build_failure, UsageError)
        return revision in self.timeline.pinned  # a mistyped version must not stay on the timeline for ever


def _report(scenario: Scenario, revision: Revision, result: Result) -> None:
    version = revision.label if revision.commit else result.release
    release = f" on {result.library} {version}" if version else ""
    line = f"{scenario.name}{release}: {outcome_text(result)}"
    if result.failed:
        log.error(line)
    elif result.unexpected:
        log.warning(f"{line}; the case expects {expectation_text(result)}")
    else:
        log.info(line)
