from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import UsageError
from leakbench.terms import Device, Settings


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
    json: options.JsonOption = None,
) -> None:
    """Measure the newest releases, and report what has changed since the last night."""
    from leakbench.catalog import case_folders
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording
    from leakbench.nightly.job import merge_night, run_night
    from leakbench.nightly.tonight import NightOptions
    from leakbench.results.describe import outcome_text
    from leakbench.sharding import Shard

    names, folders = cases or [], merge or []
    if merge:
        if shard or device or night:
            raise UsageError(
                "--merge takes its night and its devices from the shards. Drop the other option."
            )
        # An option takes one value, so in `--merge A B` the B arrives as an argument.
        folders += [Path(name) for name in names if name not in case_folders()]
        names = [name for name in names if name in case_folders()]
    share = Shard() if shard is None else Shard.parse(shard)
    with Recording(json) as recording, terminal.progress("nightly") as progress:
        job = NightOptions(
            out=out,
            cases=names,
            settings=settings,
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
    for finding in outcome.findings:
        terminal.out.print(f"  {finding.title}")
    if outcome.without_gpu:
        terminal.out.print("The CUDA series were skipped: there was no GPU.")
    terminal.out.print(f"Summary: {out / 'summary.md'}\nPage:    {out / 'site' / 'index.html'}")
    raise typer.Exit(outcome.exit_code)
