from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakbench.cli import options
from leakbench.errors import UsageError
from leakbench.terms import Device, Settings

if TYPE_CHECKING:
    from leakbench.nightly.sweeps.suites import Suite


@options.measuring("cwd", "explain")
def command(
    settings: Settings,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the history accumulates.")],
    cases: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...", help="By default, all.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Take one of N shares of the work.")
    ] = None,
    merge: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR...", help="Join these shards' folders into --out, in place of measuring."),
    ] = None,
    device: Annotated[Device | None, typer.Option(help="By default, every device of this machine.")] = None,
    night: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Resolve releases as of a day gone by."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="LIBRARY", help="Sweep the tests of this library of the list. Repeatable."),
    ] = None,
    sweep_list: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own list of libraries to sweep.")
    ] = None,
    sweep_budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The time for all sweeps: an hour by default, and 0 for none."),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print the shards that the work needs as JSON, and do nothing.")
    ] = False,
    jobs: options.JobsOption = None,
    json: options.JsonOption = None,
) -> None:
    """Measure and sweep the newest releases, and report what has changed since the last night.

    If you name no case and no library to sweep, a night takes all of both.
    """
    from msgspec import structs

    from leakbench.catalog import case_folders
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording
    from leakbench.nightly.job import merge_night, plan_shards, run_night
    from leakbench.nightly.splitting import matrix_text
    from leakbench.nightly.tonight import SWEEP_BUDGET_S, NightOptions
    from leakbench.results.describe import outcome_text
    from leakbench.sharding import Shard

    names, folders = cases or [], merge or []
    if merge:
        if shard or device or night or sweep or sweep_list or sweep_budget is not None or plan:
            raise UsageError("--merge takes its night and its work from the shards. Drop the other option.")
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
    if outcome.without_gpu:
        terminal.out.print("The CUDA series were skipped: there was no GPU.")
    terminal.out.print(f"Summary: {out / 'summary.md'}\nPage:    {out / 'site' / 'index.html'}")
    raise typer.Exit(outcome.exit_code)


def _suites(names: list[str], file: Path | None, budget_s: float | None, by_default: bool) -> "list[Suite]":
    """Any option about sweeps turns them on, but for a budget of 0."""
    from leakbench.nightly.sweeps.suites import read_suites

    if budget_s == 0:
        if names:
            raise UsageError("--sweep-budget 0 turns sweeps off. Drop it, or drop --sweep.")
        return []
    if budget_s is not None:
        options.check_timeout(budget_s, "--sweep-budget")
    return read_suites(file, names) if by_default or names or file or budget_s else []
