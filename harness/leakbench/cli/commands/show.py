from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import UsageError, gravest


def command(
    file: Annotated[
        Path, typer.Argument(metavar="RESULT.json", help="A file written by --json, or by `leakbench watch`.")
    ],
    plot: options.PlotOption = None,
) -> None:
    """Print a saved result, or the verdict so far of a watched job."""
    from leakbench.cli import pictures, terminal, watch_view
    from leakbench.cli.results import show_result, show_table
    from leakbench.results import Result, Watched
    from leakbench.results.stored import read_runs

    options.check_plot(plot)
    if not (runs := read_runs(file)):
        raise UsageError(f"{file} holds no result. Measure again.")
    for run in runs:
        if isinstance(run, Watched):
            watch_view.show(run, terminal.out)
        elif isinstance(run, Result):
            show_result(run)
    if len(results := [run for run in runs if isinstance(run, Result)]) > 1:
        terminal.out.print()
        show_table(results)
    if plot:
        pictures.plot(runs, plot)
    raise typer.Exit(gravest(run.exit_code for run in runs))
