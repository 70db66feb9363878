"""The whole job: measure and sweep, or merge; review, then write the summary and the site."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby
from pathlib import Path

from msgspec import structs

from leakbench.catalog import Case, load_case, load_cases
from leakbench.errors import LeakbenchError, UsageError
from leakbench.files import write_atomically
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.model.terms import Device
from leakbench.nightly.folder import drop_old_series, own_folder, refuse_going_back
from leakbench.nightly.ledger import RECENT, findings_since, write_ledger
from leakbench.nightly.measuring import Night, NightOptions
from leakbench.nightly.proposals import propose_updates
from leakbench.nightly.review import Outcome, review_case
from leakbench.nightly.shards import PLAN_FILE, NightPlan, gaps, merge_shard, read_plan, write_plan
from leakbench.nightly.splitting import SWEEPS, Load, Share, fewest_shares, load_of_sweeps, loads_of, split
from leakbench.nightly.summary import junit_xml, summary_markdown
from leakbench.nightly.sweeps.findings import mark_reported, review_sweeps
from leakbench.nightly.sweeps.turn import sweep_in_rotation
from leakbench.sharding import Shard, shard_folders
from leakbench.site.page import publish_site
from leakbench.stacks.cache import today
from leakbench.text.describe import outcome_text


def run_night(
    options: NightOptions, day: date | None = None, shard: Shard | None = None, device: Device | None = None
) -> Outcome:
    day = day or today()
    if day > today():
        raise UsageError(f"{day} is in the future. Leave out --night to run for today, {today()} in UTC.")
    history = History(options.out)
    night = Night(history, day, options, is_shard=shard is not None)
    wanted, bad_files = _wanted(options, device)
    possible = [scenario for scenario in wanted if night.can_measure(scenario)]
    work = _work(options, possible)
    shard = shard or Shard()
    mine = split(work, shard.count)[shard.index - 1]
    scenarios = [scenario for scenario in possible if scenario.library in mine.names]
    suites = options.sweeps if SWEEPS in mine.names else ()
    plan = NightPlan(
        night=day,
        machine=history.machine,
        shard=shard,
        scenarios=tuple(scenario.name for scenario in scenarios),
        sweeps=tuple(suite.library for suite in suites),
        libraries=mine.names,
        left_to_others=tuple(name for name in work if name not in mine.names),
    )
    with own_folder(options.out):
        refuse_going_back(history, day, scenarios, plan.sweeps)
        write_plan(options.out, plan)
        measured = night.measure_all(scenarios)
        plan = structs.replace(plan, problems=tuple(night.problems))
        write_plan(options.out, plan)
        if suites:
            sweep_in_rotation(night, suites)
            plan = structs.replace(plan, problems=tuple(night.problems), swept=True)
            write_plan(options.out, plan)
        without_gpu = [scenario for scenario in wanted if not night.can_measure(scenario)]
        return _conclude(night, plan, measured, bad_files, without_gpu)


def plan_shards(options: NightOptions, device: Device | None = None) -> list[Share]:
    """The fewest shards that hold the work. It writes nothing, and leaves unreadable files to the run."""
    night = Night(History(options.out), today(), options)
    wanted = [scenario for scenario in _wanted(options, device)[0] if device or night.can_measure(scenario)]
    return fewest_shares(_work(options, wanted))


def merge_night(options: NightOptions, folders: Sequence[Path]) -> Outcome:
    cases, bad_files = _cases(options.cases)
    plans: dict[Path, NightPlan] = {}
    for folder in shard_folders(folders, PLAN_FILE):
        try:
            plans[folder] = read_plan(folder)
        except UsageError as error:
            bad_files.append(str(error))
    if not plans:
        raise UsageError("\n".join(bad_files))
    runs = sorted({(plan.night, plan.machine) for plan in plans.values()})
    if len(runs) > 1:
        listed = ", ".join(f"{day} on {machine}" for day, machine in runs)
        raise UsageError(f"These are shards of different nightly runs: {listed}. Merge one run at a time.")
    day, machine = runs[0]
    history = History(options.out, machine)
    night = Night(history, day, options)
    planned = {name for plan in plans.values() for name in plan.scenarios}
    scenarios = [scenario for scenario in scenarios_of(cases) if scenario.name in planned]
    swept = tuple(dict.fromkeys(library for plan in plans.values() for library in plan.sweeps))
    with own_folder(options.out):
        refuse_going_back(history, day, scenarios, swept)
        for folder, plan in plans.items():
            merge_shard(history, folder, day)
            night.problems += plan.problems
        night.problems += gaps(plans.values())
        if absent := [scenario.name for scenario in scenarios if not night.measurements(scenario)]:
            night.problems.append(f"No shard has a result for {', '.join(absent)}.")
        if not options.cases and (unknown := sorted(planned - {scenario.name for scenario in scenarios})):
            night.problems.append(
                f"The shards ran {', '.join(unknown)}, which no case on this machine has. "
                "Set LEAKBENCH_CASES as the shards did."
            )
        whole = NightPlan(
            night=day,
            machine=machine,
            shard=Shard(),
            scenarios=tuple(sorted(planned)),
            sweeps=swept,
            swept=True,
        )
        write_plan(options.out, whole)
        followed = {scenario.case.name for scenario in scenarios}
        on_cuda = scenarios_of(cases, [Device.CUDA])
        without_gpu = [
            scenario
            for scenario in on_cuda
            if scenario.case.name in followed and scenario.name not in planned
        ]
        return _conclude(night, whole, scenarios, bad_files, without_gpu)


def _conclude(
    night: Night,
    plan: NightPlan,
    scenarios: list[Scenario],
    bad_files: list[str],
    without_gpu: list[Scenario],
) -> Outcome:
    history = night.history
    by_case = groupby(scenarios, key=lambda scenario: scenario.case.name)
    reviews = [review_case(night, list(own)) for _, own in by_case]
    night.problems += _failed_pins(history, scenarios)
    swept = review_sweeps(history, night.day, plan.sweeps)
    proposals = propose_updates(history, scenarios)
    drop_old_series(history)
    night.options.progress("publishing the site")
    try:
        publish_site(history)
    except LeakbenchError as error:
        night.problems.append(str(error))
    rows = tuple(row for review in reviews for row in review.rows)
    outcome = Outcome(
        night=night.day,
        findings=tuple(review.finding for review in reviews if review.finding),
        earlier=tuple(findings_since(history, night.day - RECENT)),
        rows=rows,
        swept=swept,
        proposals=tuple(proposals),
        without_gpu=tuple(without_gpu),
        problems=tuple(night.problems),
        bad_files=(*bad_files, *history.unreadable.values()),
        results=(*night.results, *(row.result for row in rows if row.result not in night.results)),
    )
    write_atomically(history.root / "summary.md", summary_markdown(outcome))
    write_atomically(history.root / "junit.xml", junit_xml(outcome))
    # Last, so that a run killed before this point reports its findings again instead of losing them.
    for review in reviews:
        write_ledger(history, review.case, review.ledger)
    mark_reported(history, swept.findings)
    return outcome


def _wanted(options: NightOptions, device: Device | None) -> tuple[list[Scenario], list[str]]:
    cases, bad_files = ([], []) if options.only_sweeps else _cases(options.cases)
    return scenarios_of(cases, [device] if device else Device), bad_files


def _work(options: NightOptions, scenarios: Sequence[Scenario]) -> dict[str, Load]:
    work = loads_of(scenarios)
    if options.sweeps:
        work[SWEEPS] = load_of_sweeps(options.sweep_budget_s)
    return work


def _cases(names: Sequence[str]) -> tuple[list[Case], list[str]]:
    if names:
        cases = [load_case(name) for name in dict.fromkeys(names)]
        for case in cases:
            if not case.pins_releases:
                raise UsageError(
                    f"{case.name} pins no release. Add [releases], or follow its commits with asv."
                )
        return cases, []
    cases, errors = load_cases()
    return [case for case in cases if case.pins_releases], [str(error) for error in errors]


def _failed_pins(history: History, scenarios: Sequence[Scenario]) -> list[str]:
    return [
        f"{scenario.name} on {revision.name}: {outcome_text(result)}"
        for scenario in scenarios
        for revision in scenario.pinned
        if (result := history.latest(revision, scenario.name)) and result.failed
    ]
