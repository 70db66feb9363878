"""`asv run`. asv's own loop starts a process for every benchmark on every commit, whatever its library."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.commands.run import Run
from asv.console import log
from asv.environment import get_environments, is_existing_only
from asv.results import Results

from asv import util
from leakbench.asv.export import results_file
from leakbench.asv.figures import FIGURES, LIVE_GROWTH, benchmark_name
from leakbench.asv.revisions import Revision
from leakbench.asv.session import Session
from leakbench.asv.tracks import Track
from leakbench.errors import UsageError
from leakbench.files import read_limited
from leakbench.runner import Settings, available_devices
from leakbench.units import MIB

FAILED = 2  # asv's exit status for a benchmark that failed
_UNSUPPORTED = {
    "profile": "--profile does not apply. `leakbench report` finds where a case leaks.",
    "set_commit_hash": "--set-commit-hash does not apply. Name the release: asv run lmdb-1.7.1",
    "date_period": "--date-period does not apply to releases. Use --steps.",
}

Plan = dict[Revision, list[Track]]


def run(conf: Any, range_spec: str | list[str] | None = None, **options: Any) -> int:
    """Takes the arguments of `asv.commands.run.Run.run`, through which `asv continuous` measures too."""
    for option, message in _UNSUPPORTED.items():
        if options.get(option):
            raise UsageError(message)
    environments = list(get_environments(conf, options.get("env_spec")))
    own_interpreter = is_existing_only(environments)
    if not environments or (own_interpreter and range_spec):
        raise UsageError("The cases choose the environments. Pass --python=same alone, or leave it out.")
    settings = _settings(options.get("attribute") or {}, environments[0] if own_interpreter else None)
    save = not (options.get("dry_run") or own_interpreter)
    session = Session(conf, options.get("machine"), settings, save)
    for error in session.repo.unreadable_cases:
        log.error(str(error))
    benchmarks = session.discover(environments)
    if options.get("bench") == ["just-discover"]:
        return 0

    tracks = session.tracks(options.get("bench"))
    if own_interpreter:
        plan = _newest_only(tracks)
    else:
        revisions = util.pick_n(_releases(session, range_spec), options.get("steps") or sys.maxsize)
        paired = "_returns" in options
        plan = _plan(revisions, tracks, session.timeline.runs_on, paired)
        if not any(plan.values()):  # what was asked for is pinned only by other cases
            plan = _plan(revisions, tracks, Track.can_run_on, paired)
    plan = _on_this_machine(plan)
    if not plan:
        raise UsageError("No benchmark runs on those revisions here. `leakbench list` shows the cases.")
    if "_returns" in options:
        names = {benchmark_name(track.name, figure) for track in plan[min(plan)] for figure in FIGURES}
        options["_returns"].update(
            benchmarks=benchmarks.filter_out(set(benchmarks) - names),
            environments=environments,
            machine_params={"machine": session.history.machine},
        )
    _measure(
        session, _without_existing(plan, session, options, only_new=range_spec == "NEW"), own_interpreter
    )

    if options.get("durations"):
        durations = {
            f"{rev.name} {name}": each.duration_s or 0 for (rev, name), each in session.results.items()
        }
        log.info(Run.format_durations(durations, options["durations"]))
    failures = [f"{rev.name} {name}" for (rev, name), result in session.results.items() if result.failed]
    if failures:
        log.error("\n".join([f"{len(failures)} failed or inconclusive, for the reasons above:", *failures]))
    return FAILED if failures or session.repo.unreadable_cases else 0


def _settings(attributes: dict[str, Any], own: Any) -> Settings:
    """`--attribute timeout=SECONDS` and `number=N` are `leakbench run`'s `--timeout` and `--steps`."""
    steps, timeout_s = attributes.get("number"), attributes.get("timeout", Settings().timeout_s)
    if not timeout_s > 0 or (steps is not None and steps <= 0):
        raise UsageError("The attributes number and timeout must be positive: --attribute timeout=900")
    return Settings(python=Path(own._executable) if own else None, steps=steps, timeout_s=timeout_s)


def _releases(session: Session, range_spec: str | list[str] | None) -> list[Revision]:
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


def _newest_only(tracks: list[Track]) -> Plan:
    plan: Plan = {}
    for track in tracks:
        plan.setdefault(track.pinned[-1], []).append(track)
    return plan


def _plan(
    revisions: list[Revision], tracks: list[Track], runs_on: Callable[[Track, Revision], bool], paired: bool
) -> Plan:
    """`asv continuous` is paired: it needs each benchmark on both of its revisions."""
    if paired:
        tracks = [track for track in tracks if all(runs_on(track, revision) for revision in revisions)]
    return {revision: [track for track in tracks if runs_on(track, revision)] for revision in revisions}


def _on_this_machine(plan: Plan) -> Plan:
    devices = available_devices()
    absent = {track.name for tracks in plan.values() for track in tracks if track.device not in devices}
    if absent:
        log.warning(f"Skipping the CUDA series of {len(absent)} variants: this machine has no usable GPU.")
    plan = {rev: [track for track in tracks if track.device in devices] for rev, tracks in plan.items()}
    return {revision: tracks for revision, tracks in plan.items() if tracks}


def _without_existing(plan: Plan, session: Session, options: dict[str, Any], only_new: bool) -> Plan:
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


def _measure(session: Session, plan: Plan, own_interpreter: bool) -> None:
    count = sum(map(len, plan.values()))
    log.info(f"Measurements to take: {count}. Each gives {len(FIGURES)} benchmarks.")
    log.set_nitems(count)
    for revision, tracks in plan.items():
        log.info(f"For the installed {revision.library}:" if own_interpreter else f"For {revision.name}:")
        with log.indent():
            for track in tracks:
                session.measure(track, revision)
    for problem in session.history.unreadable.values():
        log.warning(problem)
