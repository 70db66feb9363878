"""The command line. Every failure is turned into a message and an exit code here, once."""

import atexit
import gc
import signal
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

import leakbench
from leakbench.cli import commands
from leakbench.program import exit_on_any_error, run_program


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


def build_app(first_word: str = "") -> typer.Typer:
    """If the first word names a command, it has only that one, and so starts sooner."""
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_overview)
    names = [module.name for module in iter_modules(commands.__path__)]
    for name in [first_word] if first_word in names else names:
        module = import_module(f"{commands.__name__}.{name}")
        command = exit_on_any_error()(module.command)
        app.command(name, context_settings=getattr(module, "CONTEXT", None))(command)
    return app


def main() -> None:
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # Windows has no SIGHUP
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)  # so that Ctrl-C's clean-up runs
    atexit.register(gc.freeze)  # or Python would look for garbage in every module before it exits
    run_program(lambda: build_app(*sys.argv[1:2])(prog_name="leakbench"))
