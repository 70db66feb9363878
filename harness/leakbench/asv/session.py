"""Measures tracks on behalf of an asv command, and records them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.console import log
from asv.environment import get_environments

from leakbench.asv.export import export_revision
from leakbench.asv.figures import FIGURES, benchmark_name
from leakbench.asv.history import History
from leakbench.asv.repository import TimelineRepo
from leakbench.asv.revisions import Revision
from leakbench.asv.tracks import Track
from leakbench.catalog import StackSpec, Target
from leakbench.errors import LeakbenchError, UsageError
from leakbench.files import write_atomically
from leakbench.results import Result
from leakbench.results.describe import expectation_text, outcome_text
from leakbench.runner import Settings, run_target, stack_for, unmeasured


class Session:
    def __init__(self, conf: Any, machine: str | None, settings: Settings, save: bool) -> None:
        self.repo = TimelineRepo(conf.repo, conf.project)
        self.timeline = self.repo.timeline
        self.history = History(Path(conf.repo), machine)
        self.results_dir = Path(conf.results_dir)
        self.results: dict[tuple[Revision, str], Result] = {}
        self._conf = conf
        self._settings = settings
        self._save = save
        self._broken: dict[StackSpec | None, LeakbenchError] = {}

    def discover(self) -> Any:
        """Has asv import `benchmarks/`, and stores the list that its other commands read."""
        environments = list(get_environments(self._conf, None))  # a user's interpreter may lack leakbench
        benchmarks = Benchmarks.discover(self._conf, self.repo, environments, [])
        ours = {benchmark_name(track.name, figure) for track in self.timeline.tracks for figure in FIGURES}
        for name in sorted(set(benchmarks) - ours):
            log.warning(f"{name} comes from no case, and is left out. `leakbench new` starts a case.")
        listing = {name: benchmarks[name] for name in benchmarks if name in ours}
        text = json.dumps(listing | {"version": Benchmarks.api_version}, indent=1, sort_keys=True)
        write_atomically(self.results_dir / "benchmarks.json", text)
        return benchmarks

    def tracks(self, patterns: Sequence[str] | None) -> list[Track]:
        """Those with a benchmark that one of asv's `--bench` patterns matches."""
        try:
            matchers = [re.compile(pattern) for pattern in patterns or [""]]
        except re.error as error:
            raise UsageError(f"{error.pattern!r} is not a regular expression: {error.msg}.") from None
        return [
            track
            for track in self.timeline.tracks
            if any(each.search(benchmark_name(track.name, figure)) for each in matchers for figure in FIGURES)
        ]

    def measure(self, track: Track, revision: Revision) -> Result:
        """Once a session, however many of the track's figures are asked for."""
        if (revision, track.name) not in self.results:
            target = track.target(revision.release)
            result = self._run(target)
            self.results[revision, track.name] = result
            log.step()
            _report(track, result)
            # A mistyped version must not stay on the timeline for ever.
            if self._save and (revision in self.timeline.pinned or target.stack not in self._broken):
                self.history.add(revision, track.name, result)
                export_revision(self.history, revision, self.results_dir)
        return self.results[revision, track.name]

    def _run(self, target: Target) -> Result:
        """The stack is built first, to show its progress and to try a broken one only once."""
        result = unmeasured(target)
        if result.reason is None and target.stack not in self._broken:
            try:
                stack_for(target, self._settings, log.info)
            except LeakbenchError as error:
                self._broken[target.stack] = error
        broken = self._broken.get(target.stack)
        return result.failed_with(broken) if broken else run_target(target, self._settings)


def _report(track: Track, result: Result) -> None:
    line = f"{track.name}: {outcome_text(result)}"
    if result.failed:
        log.error(line)
    elif result.unexpected:
        log.warning(f"{line}; the case expects {expectation_text(result)}")
    else:
        log.info(line)
