"""Proposes updates to what the cases know, from the results in the history. It never edits a case."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import groupby

from msgspec import Struct
from packaging.version import Version

from leakbench.catalog import Case
from leakbench.catalog.knowledge import (
    KnownRelease,
    contradicts_case,
    knowledge_of,
    known_releases,
    speaks_for_case,
)
from leakbench.catalog.measured import MEASURED_FILE, Measurement, write_measured
from leakbench.history.measurements import StoredRun, runs_of
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.nightly.changes import would_have_shown

FOLDER = "proposals"
_RATE_FACTOR = 1.5  # a smaller change is within what machines differ by, and is not worth a review


class Proposal(Struct, frozen=True):
    scenario: Scenario
    measurement: Measurement
    before: Measurement | None  # None for a release of which nothing was known
    needs_edit: bool  # `expect` rules on a pinned release, so only an edit of case.toml can take this in


def propose_updates(history: History, scenarios: Sequence[Scenario]) -> list[Proposal]:
    """Writes `proposals/CASE/measured.json` for each of these cases that has something to learn."""
    revisions = history.revisions()
    proposals = []
    for _, of_case in groupby(scenarios, key=lambda scenario: scenario.case.name):
        own = list(of_case)
        proposals += _propose_for_case(history, revisions, own[0].case, own)
    return proposals


def _propose_for_case(
    history: History, revisions: Sequence[Revision], case: Case, scenarios: Sequence[Scenario]
) -> list[Proposal]:
    known = knowledge_of(case)
    if known.error:
        history.unreadable[case.folder / MEASURED_FILE] = str(known.error)
    measurements = list(known.measurements)
    proposals = []
    for scenario in scenarios:
        if not speaks_for_case(case, scenario.variant):
            continue
        runs = [run for run in runs_of(history, scenario, revisions) if _counts(run)]
        for repeats in _by_release_and_stack(runs):
            releases = known_releases(case, scenario.variant, scenario.device, measurements)
            if proposal := _proposal(repeats, runs, releases):
                proposals.append(proposal)
                if not proposal.needs_edit:
                    measurements.append(proposal.measurement)
    folder = history.root / FOLDER / case.name
    if len(measurements) > len(known.measurements):
        write_measured(folder, measurements)
    elif folder.exists():
        shutil.rmtree(folder)
    return proposals


def _counts(run: StoredRun) -> bool:
    return run.result.decided and run.result.workload_digest is not None


def _by_release_and_stack(runs: Sequence[StoredRun]) -> list[list[StoredRun]]:
    """Oldest release first, and for each the case's own dependencies before the newest."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.measurement.key].append(run)
    return [groups[key] for key in sorted(groups)]


def _proposal(
    repeats: Sequence[StoredRun], runs: Sequence[StoredRun], releases: Sequence[KnownRelease]
) -> Proposal | None:
    scenario, latest = repeats[-1].scenario, repeats[-1].measurement
    version = Version(latest.release)
    same = next((release for release in releases if release.version == version), None)
    before = _comparable(same, latest) if same else None
    if contradicts_case(scenario.case, latest):
        return Proposal(scenario, latest, before, needs_edit=True)
    if before and not _adds_to(before, latest):
        return None
    older = [release.measurement for release in releases if release.version < version]
    reference = before or (older[-1] if older else None)
    if reference and reference.leaks != latest.leaks and not _is_confirmed(repeats, runs):
        return None
    return Proposal(scenario, latest, before, needs_edit=False)


def _comparable(release: KnownRelease, latest: Measurement) -> Measurement:
    """What is known of that release with the same dependencies, or else with the others."""
    alike = [known for known in release.measurements if known.nightly == latest.nightly]
    return (alike or release.measurements)[-1]


def _adds_to(before: Measurement, latest: Measurement) -> bool:
    if (before.day or date.min) > (latest.day or date.max):
        return False
    if before.leaks != latest.leaks:
        return True
    if latest.nightly and not before.nightly:
        return False  # the newest dependencies agree with the case's own
    if before.rate is None or before.verdict is not latest.verdict:
        return True
    if before.bytes_per_step and latest.bytes_per_step:
        slower, faster = sorted([before.bytes_per_step, latest.bytes_per_step])
        return faster > _RATE_FACTOR * slower
    return False


def _is_confirmed(repeats: Sequence[StoredRun], runs: Sequence[StoredRun]) -> bool:
    """A leak that comes or goes needs what a finding needs: two runs that agree, and could have seen it."""
    results = [run.result for run in repeats[-2:]]
    if len(results) < 2 or results[0].leaks != results[1].leaks:
        return False
    leaks = [run.result for run in runs if run.result.leaks]
    if results[0].leaks or not leaks:
        return True
    return all(would_have_shown(leaks[-1], result) for result in results)
