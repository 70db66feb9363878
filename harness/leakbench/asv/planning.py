"""Which scenarios `asv run` measures on which revisions."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.console import log
from asv.results import Results

from asv import util
from leakbench.asv.export import benchmark_name, results_file
from leakbench.asv.invocation import Invocation
from leakbench.catalog.find import is_built_in
from leakbench.errors import UsageError
from leakbench.files import read_limited
from leakbench.history.figures import LIVE_GROWTH
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.timeline import Timeline
from leakbench.results import Fault
from leakbench.results.reuse import can_reuse
from leakbench.runner import available_devices
from leakbench.units import MIB

Plan = dict[Revision, list[Scenario]]


def releases(invocation: Invocation, range_spec: str | list[str] | None) -> list[Revision]:
    timeline = invocation.timeline
    assert isinstance(timeline, Timeline)
    if isinstance(range_spec, list):
        revisions = [timeline.find(commit) for commit in range_spec]
    elif range_spec in (None, "ALL", "TAGS", "NEW"):
        revisions = list(timeline.pinned)
    elif range_spec == "EXISTING":
        revisions = [revision for revision in invocation.history.revisions() if revision.release]
    elif range_spec.startswith("HASHFILE:"):
        revisions = timeline.select(read_hash_file(range_spec))
    else:
        revisions = timeline.select(range_spec)
    nights = [revision for revision in revisions if revision.night]
    if nights and (isinstance(range_spec, list) or len(nights) == len(revisions)):
        raise UsageError(
            f"{nights[0].name} names a nightly run, which asv cannot measure. "
            "Measure it with `leakbench nightly`, and read it with `asv compare`."
        )
    return sorted({revision for revision in revisions if revision.release})


def read_hash_file(range_spec: str) -> str:
    path = range_spec.removeprefix("HASHFILE:")
    return read_limited(Path("/dev/stdin" if path == "-" else path), MIB).decode(errors="replace")


def users_own(scenarios: list[Scenario]) -> list[Scenario]:
    """Those of the user's own cases. If there are none, those that come with leakbench."""
    own = [scenario for scenario in scenarios if not is_built_in(scenario.case.folder)]
    if own and len(own) < len(scenarios):
        log.info("Only your own cases are measured. --bench selects any case, and `--bench .` all of them.")
    return own or scenarios


def newest_only(scenarios: list[Scenario]) -> Plan:
    plan: Plan = {}
    for scenario in scenarios:
        newest = max(scenario.pinned, default=Revision.installed(scenario.library))
        plan.setdefault(newest, []).append(scenario)
    return plan


def plan_of(
    revisions: list[Revision],
    scenarios: list[Scenario],
    runs_on: Callable[[Scenario, Revision], bool],
    paired: bool,
) -> Plan:
    """`asv continuous` is paired: it needs each benchmark on both of its revisions."""
    if paired:
        scenarios = [
            scenario for scenario in scenarios if all(runs_on(scenario, revision) for revision in revisions)
        ]
    return {
        revision: [scenario for scenario in scenarios if runs_on(scenario, revision)]
        for revision in revisions
    }


def on_this_machine(plan: Plan) -> Plan:
    devices = available_devices()
    absent = {
        scenario.name
        for scenarios in plan.values()
        for scenario in scenarios
        if scenario.device not in devices
    }
    if absent:
        log.warning(f"Skipping {len(absent)} CUDA series: this machine has no usable GPU.")
    plan = {
        rev: [scenario for scenario in scenarios if scenario.device in devices]
        for rev, scenarios in plan.items()
    }
    return {revision: scenarios for revision, scenarios in plan.items() if scenarios}


def in_order(plan: Plan) -> list[tuple[Scenario, Revision]]:
    """Libraries with small stacks come first, so that there are verdicts while the large ones are built."""

    def packages(revision: Revision) -> int:
        stack = plan[revision][0].target(revision.release).stack
        return len(stack.conda) if stack else 0

    sizes = {revision.library: packages(revision) for revision in sorted(plan)}
    revisions = sorted(plan, key=lambda revision: sizes[revision.library])
    return [(scenario, revision) for revision in revisions for scenario in plan[revision]]


def without_existing(plan: Plan, invocation: Invocation, options: dict[str, Any], only_new: bool) -> Plan:
    remaining: Plan = {}
    for revision, scenarios in plan.items():
        values = _stored_values(invocation, revision)
        skips_revision = bool(values) and (only_new or options.get("skip_existing_commits"))
        for scenario in scenarios:
            value = values.get(benchmark_name(scenario.name, LIVE_GROWTH), math.nan)
            if value is None:
                is_skipped = options.get("skip_failed")
            else:
                is_skipped = options.get("skip_successful") and not math.isnan(value)
            if not (skips_revision or is_skipped) or _is_stale(invocation, scenario, revision):
                remaining.setdefault(revision, []).append(scenario)
    return remaining


def _is_stale(invocation: Invocation, scenario: Scenario, revision: Revision) -> bool:
    stored = invocation.history.latest(revision, scenario.name)
    if stored is None:
        return False
    if stored.fault is Fault.MACHINE:  # a failure of the network or the disk says nothing about the release
        return True
    return not can_reuse(stored, scenario.target(revision.release))


def _stored_values(invocation: Invocation, revision: Revision) -> dict[str, float | None]:
    try:
        stored = Results.load(str(results_file(invocation.results_dir, invocation.history.machine, revision)))
    except (OSError, util.UserError):
        return {}
    return {name: stored.get_result_value(name, [])[0] for name in stored.get_all_result_keys()}
