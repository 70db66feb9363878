"""The command line. Every failure is turned into a message and an exit code here, once."""

import signal
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pkgutil import iter_modules
from types import FrameType
from typing import Annotated

import typer

import leakbench
from leakbench.cli import commands
from leakbench.errors import Exit, LeakbenchError


def _interrupt(number: int, frame: FrameType | None) -> None:
    """SIGTERM and SIGHUP unwind like Ctrl-C, so that the same clean-up runs."""
    raise KeyboardInterrupt


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"leakbench {leakbench.__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Does it leak, since which release, and where?

    Exit codes: 0 all is well, 1 a finding, 2 bad usage or a bad file, 3 could not measure.
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_overview)
    for name in (module.name for module in iter_modules(commands.__path__)):
        module = import_module(f"{commands.__name__}.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT", None))(_interruptible(module.command))
    return app


def _interruptible(command: Callable[..., None]) -> Callable[..., None]:
    """Typer would end an interrupted command silently, with a code that is not in the contract."""

    @wraps(command)
    def run(**arguments: object) -> None:
        try:
            command(**arguments)
        except KeyboardInterrupt:
            raise LeakbenchError(
                "Interrupted. Files that were already written are whole. Run it again."
            ) from None

    return run


def main() -> None:
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # Windows has no SIGHUP
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    # A name in the output must not become a traceback because the terminal cannot show it.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        build_app()(prog_name="leakbench")
    except LeakbenchError as error:
        print(f"leakbench: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"leakbench: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        sys.exit(Exit.UNMEASURED)
