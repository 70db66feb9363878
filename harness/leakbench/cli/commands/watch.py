import os
import time
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit, UsageError, require_linux

# Everything after the first word of the watched command belongs to that command, with or without "--".
CONTEXT = {"allow_interspersed_args": False}
_EXPLAIN = (
    "Also find what holds the memory, and the line that allocates it. This runs the garbage collector in "
    "your program and traces its allocations from time to time."
)
_PID = (
    "Watch a job that is already running. Without --explain, leakbench only reads its memory use, and "
    "loads no code into it."
)
_TIMEOUT = (
    "End the command after this many seconds, with SIGTERM and then SIGKILL. With --pid, stop watching and "
    "leave the job running. By default there is no limit."
)
_NOTICE = (
    "leakbench: From time to time, --explain will run the garbage collector in your program, count the "
    "entries of its containers in a forked copy, and trace its allocations for a few seconds."
)
_WILL_LOAD = (
    " For that it loads an agent into each Python process, which leaves again when the watching ends."
)
_WILL_END = (
    "leakbench: --timeout will end this command after {seconds:g} s, with SIGTERM, and with SIGKILL "
    "{grace_s} s later. To let it finish, leave out --timeout."
)


def command(
    argv: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND ARG", help="The command to run and watch."),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help=_EXPLAIN)] = False,
    pid: Annotated[int | None, typer.Option("--pid", metavar="PID", help=_PID)] = None,
    plot: options.PlotOption = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help=_TIMEOUT)] = None,
    json: options.JsonOption = None,
) -> None:
    """Say whether the memory of a command or a running job keeps growing.

    The command runs unchanged, and its worker processes are watched too. The verdict is printed when it ends.
    To see the verdict so far, give --json FILE and run `leakbench show FILE`.
    """
    require_linux()
    from leakbench.cli import pictures, terminal, watch_view
    from leakbench.files import check_writable
    from leakbench.stacks import cache_dir
    from leakbench.watch import GRACE_S, watch_command, watch_pid

    if bool(argv) == (pid is not None):
        raise UsageError("Give either a command, as in `leakbench watch -- python train.py`, or --pid PID.")
    if timeout is not None:
        options.check_timeout(timeout)
    options.check_plot(plot)
    check_writable(json)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.json"
    store = watch_view.Store(json or cache_dir() / "watch" / name)
    if explain:
        terminal.err.print(_NOTICE if pid is None else _NOTICE + _WILL_LOAD)
    if pid is None:
        if timeout is not None:
            terminal.err.print(_WILL_END.format(seconds=timeout, grace_s=GRACE_S))
        outputs = [path for path in (json, plot) if path]
        result = watch_command(argv or [], timeout, explain, store.write, outputs)
    else:
        with watch_view.live(store) as listener:
            result = watch_pid(pid, timeout, explain, listener)
    store.finish(result)
    terminal.err.print()
    watch_view.show(result, terminal.err, store)
    if plot:
        pictures.plot([result], plot)
    raise typer.Exit(result.exit_code or (Exit.UNMEASURED if json and not store.is_written else Exit.OK))
