"""`asv run`. asv's own loop starts a process for every benchmark on every commit, whatever its library."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from asv.commands.common_args import add_parallel
from asv.commands.run import Run
from asv.console import log
from asv.environment import get_environments, is_existing_only

from asv import util
from leakbench.advice import ASV, ASV_OWN_INTERPRETER
from leakbench.asv import planning
from leakbench.asv.commit_ranges import commits
from leakbench.asv.configuration import own_settings
from leakbench.asv.export import FAILED, benchmark_names
from leakbench.asv.invocation import Invocation
from leakbench.errors import UsageError
from leakbench.history.figures import FIGURES
from leakbench.history.scenarios import Scenario
from leakbench.runner import Settings

_NOT_FOR_RELEASES = {
    "set_commit_hash": "--set-commit-hash does not apply. Name the release: asv run lmdb-1.7.1",
    "date_period": "--date-period does not apply to releases. Use --steps.",
}


def run(conf: Any, range_spec: str | list[str] | None = None, **options: Any) -> int:
    """Takes the arguments of `asv.commands.run.Run.run`, through which `asv continuous` measures too."""
    if options.get("profile"):
        raise UsageError("--profile does not apply. `leakbench report` finds where a case leaks.")
    follows_commits = own_settings(conf).package is not None
    for option, message in _NOT_FOR_RELEASES.items():
        if options.get(option) and not follows_commits:
            raise UsageError(message)
    environments = list(get_environments(conf, options.get("env_spec")))
    if len(environments) != 1:
        raise UsageError("Name exactly one working interpreter, as in -E existing:.venv/bin/python.")
    own_interpreter = is_existing_only(environments)
    if own_interpreter and range_spec:
        raise UsageError(
            "Your own interpreter is measured with the release that is installed in it. "
            "Name revisions or an interpreter, not both."
        )
    if options.get("set_commit_hash") and not own_interpreter:
        raise UsageError(
            "--set-commit-hash names the commit that is installed. Add --python=same, or drop it."
        )
    settings = _settings(options.get("attribute") or {}, environments[0] if own_interpreter else None)
    has_revision = not own_interpreter or bool(options.get("set_commit_hash"))
    save = has_revision and not options.get("dry_run")
    invocation = Invocation(conf, options.get("machine"), settings, save)
    for error in invocation.unreadable_cases:
        log.error(str(error))
    benchmarks = invocation.discover()
    if options.get("bench") == ["just-discover"]:
        return 0

    invocation.check_repository()
    scenarios = invocation.scenarios(options.get("bench"))
    if not options.get("bench") and (follows_commits or range_spec is None):
        scenarios = planning.users_own(scenarios)
    paired = "_returns" in options  # `asv continuous` passes this dict, and reads it afterwards
    if options.get("set_commit_hash"):
        plan = {invocation.timeline.find(options["set_commit_hash"]): scenarios}
    elif own_interpreter:
        plan = planning.newest_only(scenarios)
    else:
        if follows_commits:
            revisions = commits(invocation, conf.branches, range_spec, options.get("date_period"))
        else:
            revisions = planning.releases(invocation, range_spec)
        revisions = util.pick_n(revisions, options.get("steps") or sys.maxsize)
        plan = planning.plan_of(revisions, scenarios, invocation.timeline.runs_on, paired)
        if not any(plan.values()):  # what was asked for is pinned only by other cases
            plan = planning.plan_of(revisions, scenarios, Scenario.can_run_on, paired)
    plan = planning.on_this_machine(plan)
    if not plan and scenarios and not any(scenario.pinned for scenario in scenarios) and not follows_commits:
        raise UsageError(
            "Those cases pin no release. Add [releases] to them, or follow commits in a folder "
            "from `leakbench init DIR --repo PATH`."
        )
    if not plan:
        raise UsageError(
            "No benchmark runs on those revisions on this machine. `leakbench list` shows the cases."
        )
    if paired:
        names = benchmark_names(plan[min(plan)])
        options["_returns"].update(
            benchmarks=benchmarks.filter_out(set(benchmarks) - names),
            environments=environments,
            machine_params={"machine": invocation.history.machine},
        )
    _measure(
        invocation,
        planning.without_existing(plan, invocation, options, only_new=range_spec == "NEW"),
        _jobs(options.get("parallel")),
    )

    if options.get("durations"):
        durations = {
            f"{rev.label} {name}": result.duration_s for (rev, name), result in invocation.results.items()
        }
        log.info(Run.format_durations(durations, options["durations"]))
    failures = [f"{rev.label} {name}" for (rev, name), result in invocation.results.items() if result.failed]
    if failures:
        log.error("\n".join([f"{len(failures)} failed or inconclusive, for the reasons above:", *failures]))
    return FAILED if failures or invocation.unreadable_cases else 0


def _settings(attributes: dict[str, Any], own: Any) -> Settings:
    """`--attribute timeout=SECONDS` and `number=N` are `leakbench run`'s `--timeout` and `--steps`."""
    steps, timeout_s = attributes.get("number"), attributes.get("timeout", Settings().timeout_s)
    if not timeout_s > 0 or (steps is not None and steps <= 0):
        raise UsageError("The attributes number and timeout must be positive: --attribute timeout=900")
    python, advice = (Path(own._executable), ASV_OWN_INTERPRETER) if own else (None, ASV)
    return Settings(python=python, steps=steps, timeout_s=timeout_s, advice=advice)


def _jobs(parallel: int | None) -> int | None:
    """asv passes 1 both for `--parallel 1` and for no option at all, which here means one job per core."""
    parser = ArgumentParser(add_help=False)
    add_parallel(parser)
    parser.set_defaults(parallel=None)
    if parallel == 1:
        parallel = parser.parse_known_args()[0].parallel
    return parallel if parallel and parallel > 0 else None


def _measure(invocation: Invocation, plan: planning.Plan, jobs: int | None) -> None:
    wanted = planning.in_order(plan)
    log.info(f"Measurements to take: {len(wanted)}. Each gives {len(FIGURES)} benchmarks.")
    log.set_nitems(len(wanted))
    invocation.measure_all(wanted, jobs)
    for problem in invocation.history.unreadable.values():
        log.warning(problem)
