"""Which tracks `asv run` measures on which revisions."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.console import log
from asv.results import Results

from asv import util
from leakbench.asv.export import results_file
from leakbench.asv.figures import LIVE_GROWTH, benchmark_name
from leakbench.asv.revisions import Revision
from leakbench.asv.session import Session
from leakbench.asv.tracks import Track
from leakbench.errors import UsageError
from leakbench.files import read_limited
from leakbench.runner import available_devices
from leakbench.units import MIB

Plan = dict[Revision, list[Track]]


def releases(session: Session, range_spec: str | list[str] | None) -> list[Revision]:
    timeline = session.timeline
    if isinstance(range_spec, list):
        revisions = [timeline.find(commit) for commit in range_spec]
    elif range_spec in (None, "ALL", "TAGS", "NEW"):
        revisions = list(timeline.pinned)
    elif range_spec == "EXISTING":
        revisions = [revision for revision in session.history.revisions() if revision.release]
    elif range_spec.startswith("HASHFILE:"):
        path = range_spec.removeprefix("HASHFILE:")
        names = read_limited(Path("/dev/stdin" if path == "-" else path), MIB)
        revisions = timeline.select(names.decode(errors="replace"))
    else:
        revisions = timeline.select(range_spec)
    nights = [revision for revision in revisions if revision.night]
    if nights and (isinstance(range_spec, list) or len(nights) == len(revisions)):
        raise UsageError(
            f"{nights[0].name} is a night. `leakbench nightly` measures it, and `asv compare` reads it."
        )
    return sorted({revision for revision in revisions if revision.release})


def newest_only(tracks: list[Track]) -> Plan:
    plan: Plan = {}
    for track in tracks:
        plan.setdefault(track.pinned[-1], []).append(track)
    return plan


def plan_of(
    revisions: list[Revision], tracks: list[Track], runs_on: Callable[[Track, Revision], bool], paired: bool
) -> Plan:
    """`asv continuous` is paired: it needs each benchmark on both of its revisions."""
    if paired:
        tracks = [track for track in tracks if all(runs_on(track, revision) for revision in revisions)]
    return {revision: [track for track in tracks if runs_on(track, revision)] for revision in revisions}


def on_this_machine(plan: Plan) -> Plan:
    devices = available_devices()
    absent = {track.name for tracks in plan.values() for track in tracks if track.device not in devices}
    if absent:
        log.warning(f"Skipping {len(absent)} CUDA series: this machine has no usable GPU.")
    plan = {rev: [track for track in tracks if track.device in devices] for rev, tracks in plan.items()}
    return {revision: tracks for revision, tracks in plan.items() if tracks}


def without_existing(plan: Plan, session: Session, options: dict[str, Any], only_new: bool) -> Plan:
    remaining: Plan = {}
    for revision, tracks in plan.items():
        values = _stored_values(session, revision)
        if values and (only_new or options.get("skip_existing_commits")):
            continue
        for track in tracks:
            value = values.get(benchmark_name(track.name, LIVE_GROWTH), math.nan)
            skip = "skip_failed" if value is None else "skip_successful"
            if (value is not None and math.isnan(value)) or not options.get(skip):
                remaining.setdefault(revision, []).append(track)
    return remaining


def _stored_values(session: Session, revision: Revision) -> dict[str, float | None]:
    try:
        stored = Results.load(str(results_file(session.results_dir, session.history.machine, revision)))
    except (OSError, util.UserError):
        return {}
    return {name: stored.get_result_value(name, [])[0] for name in stored.get_all_result_keys()}
