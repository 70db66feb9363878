import os
import time
from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit, UsageError, require_linux

# Whatever follows the command's first word is the command's, with or without "--".
CONTEXT = {"allow_interspersed_args": False}


def command(
    argv: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARG]...")],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Draw the run as a PNG picture.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="End the command after this long. By default never."),
    ] = None,
    json: options.JsonOption = None,
) -> None:
    """Run a command unchanged, and say whether its memory kept growing."""
    require_linux()
    from leakbench.cli import terminal, watch_view
    from leakbench.files import check_writable
    from leakbench.stacks import cache_dir
    from leakbench.watch import watch

    if timeout is not None:
        options.check_timeout(timeout)
    if plot and plot.suffix.lower() not in ("", ".png"):
        raise UsageError(f"--plot draws a PNG picture. Name it {plot.with_suffix('.png')}.")
    check_writable(json)
    check_writable(plot)
    store = json or cache_dir() / "watch" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.json"
    result, future, written = watch(
        argv, timeout, store, lambda message: terminal.err.print(f"leakbench: {message}")
    )
    watch_view.show(result, future, store if written else None)
    if plot:
        watch_view.plot(result, plot)
    raise typer.Exit(result.exit_code or (Exit.UNMEASURED if json and not written else Exit.OK))
