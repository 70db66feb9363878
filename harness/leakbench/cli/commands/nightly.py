from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakbench.cli import options
from leakbench.errors import UsageError
from leakbench.model.terms import Device, Settings
from leakbench.wording import counted

if TYPE_CHECKING:
    from leakbench.nightly.sweeps.suites import Suite


@options.measuring("cwd", "explain")
def command(
    settings: Settings,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="The folder that keeps the history of results. Use the same one for every run.",
        ),
    ],
    cases: Annotated[
        list[str] | None,
        typer.Argument(metavar="CASE", help="The cases to measure. By default, all of them."),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(
            metavar="I/N", help="Split the work into N parts (shards), and do only part I, as in 1/4."
        ),
    ] = None,
    merge: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR...",
            help="Merge the output folders of these shards into --out, and measure only to confirm a change.",
        ),
    ] = None,
    device: Annotated[
        Device | None,
        typer.Option(help="Measure on this device only. By default, every device of this machine is used."),
    ] = None,
    night: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"],
            metavar="DATE",
            help="Use the releases that were the newest on this past date, given as YYYY-MM-DD.",
        ),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIBRARY",
            help="Sweep only this library from the sweep list. Repeat the option for several.",
        ),
    ] = None,
    sweep_list: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Read the list of libraries to sweep from this file, instead of the built-in list.",
        ),
    ] = None,
    sweep_budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="The total time for sweeps. The default is one hour, and 0 turns sweeps off.",
        ),
    ] = None,
    plan: Annotated[
        bool,
        typer.Option(
            "--plan", help="Measure nothing, and print as JSON the shards that the work should be split into."
        ),
    ] = False,
    jobs: options.JobsOption = None,
    json: options.JsonOption = None,
) -> None:
    """Test the newest releases, and report what has changed.

    This is meant for a scheduled CI job. It measures cases on the newest release of their libraries, and
    sweeps libraries: it repeats their own tests to find leaks. If you name no case and no library, it does
    both for all of them. The exit code is 1 if something has changed since the last run.
    """
    from msgspec import structs

    from leakbench.catalog import case_folders
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording
    from leakbench.nightly.job import merge_night, plan_shards, run_night
    from leakbench.nightly.measuring import SWEEP_BUDGET_S, NightOptions
    from leakbench.nightly.splitting import matrix_text
    from leakbench.sharding import Shard
    from leakbench.text.describe import outcome_text

    names, folders = cases or [], merge or []
    if merge:
        if shard or device or night or sweep or sweep_list or sweep_budget is not None or plan:
            raise UsageError(
                "--merge only joins results that the shards have measured. Drop --shard, --device, "
                "--night, --plan and the --sweep options."
            )
        # An option takes one value, so in `--merge A B` the B arrives as an argument.
        folders += [Path(name) for name in names if name not in case_folders()]
        names = [name for name in names if name in case_folders()]
    share = None if shard is None else Shard.parse(shard)
    by_default = not (names or merge or device is Device.CUDA)
    suites = _suites(sweep or [], sweep_list, sweep_budget, by_default)
    job = NightOptions(
        out=out,
        cases=names,
        settings=settings,
        jobs=jobs,
        sweeps=suites,
        only_sweeps=bool(sweep) and not names,
        sweep_budget_s=sweep_budget or SWEEP_BUDGET_S,
    )
    if plan:
        if shard or json:
            raise UsageError("--plan only prints the shards. Drop --shard and --json.")
        print(matrix_text(plan_shards(job, device)))
        return
    with Recording(json) as recording, terminal.progress("nightly") as progress:
        job = structs.replace(
            job,
            progress=progress,
            show=lambda revision, result: terminal.err.print(
                f"{revision.library}{f'@{revision.night}' if revision.night else ''} {result.release} "
                f"{result.name} ({result.device}): {outcome_text(result)}"
            ),
        )
        day = night.date() if night else None
        outcome = merge_night(job, folders) if merge else run_night(job, day, share, device)
        recording.add(*outcome.results)
    for problem in (*outcome.bad_files, *outcome.problems):
        terminal.err.print(f"leakbench: {problem}")
    terminal.out.print(f"{outcome.night}: {outcome.headline}")
    for title in outcome.titles:
        terminal.out.print(f"  {title}")
    for standing in outcome.swept.standings:
        terminal.out.print(standing.text)
    if outcome.proposals:
        terminal.out.print(f"The summary proposes {counted(len(outcome.proposals), 'update')} to the cases.")
    if outcome.without_gpu:
        terminal.out.print("The CUDA measurements were skipped, because there is no GPU.")
    terminal.out.print(f"Summary: {out / 'summary.md'}\nPage:    {out / 'site' / 'index.html'}")
    raise typer.Exit(outcome.exit_code)


def _suites(names: list[str], file: Path | None, budget_s: float | None, by_default: bool) -> "list[Suite]":
    """Returns the test suites to sweep. Any sweep option turns sweeps on, except a budget of 0."""
    from leakbench.nightly.sweeps.suites import read_suites

    if budget_s == 0:
        if names:
            raise UsageError("--sweep-budget 0 turns sweeps off. Drop it, or drop --sweep.")
        return []
    if budget_s is not None:
        options.check_timeout(budget_s, "--sweep-budget")
    return read_suites(file, names) if by_default or names or file or budget_s else []
