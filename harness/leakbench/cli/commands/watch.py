import os
import time
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit, UsageError, require_linux

# Whatever follows the command's first word is the command's, with or without "--".
CONTEXT = {"allow_interspersed_args": False}
_EXPLAIN = "Name who keeps the memory, and the line that allocates it. It collects and traces now and then."
_PID = "Follow a job that is running already, from outside. It gets no signal, and nothing is put into it."
_TIMEOUT = "End the command after this long. With --pid, end only the watching. By default never."
_NOTICE = (
    "leakbench: --explain will now and then collect garbage, count containers in a copy of a process, "
    "and trace allocations for some seconds."
)


def command(
    argv: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND [ARG]...]")] = None,
    explain: Annotated[bool, typer.Option("--explain", help=_EXPLAIN)] = False,
    pid: Annotated[int | None, typer.Option("--pid", metavar="PID", help=_PID)] = None,
    plot: options.PlotOption = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help=_TIMEOUT)] = None,
    json: options.JsonOption = None,
) -> None:
    """Run a command unchanged, or follow a running job, and say whether its memory keeps growing."""
    require_linux()
    from leakbench.cli import pictures, terminal, watch_view
    from leakbench.files import check_writable
    from leakbench.stacks import cache_dir
    from leakbench.watch import watch_command, watch_pid

    if bool(argv) == (pid is not None):
        raise UsageError("Give either a command, as in `leakbench watch -- python train.py`, or --pid PID.")
    if explain and pid is not None:
        raise UsageError(
            "--pid puts nothing into the job, so it cannot explain. Drop --explain, or start the job as "
            "`leakbench watch --explain -- COMMAND`."
        )
    if timeout is not None:
        options.check_timeout(timeout)
    options.check_plot(plot)
    check_writable(json)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.json"
    store = watch_view.Store(json or cache_dir() / "watch" / name)
    if pid is None:
        if explain:
            terminal.err.print(_NOTICE)
        result = watch_command(argv or [], timeout, explain, store.write)
    else:
        with watch_view.live(store) as listener:
            result = watch_pid(pid, timeout, listener)
    terminal.err.print()
    watch_view.show(result, terminal.err, store)
    if plot:
        pictures.plot([result], plot)
    raise typer.Exit(result.exit_code or (Exit.UNMEASURED if json and not store.is_written else Exit.OK))
