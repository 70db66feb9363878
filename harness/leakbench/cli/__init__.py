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
from leakbench.cli.overview import CommandsByGoal
from leakbench.program import exit_on_any_error, run_program

_EXIT_CODES = (
    "Exit codes: 0 if all is well, 1 for a finding such as a leak, 2 for a bad argument or file, "
    "and 3 if the measurement failed or was inconclusive."
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"leakbench {leakbench.__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Find out whether Python code leaks memory, where, and since which release.

    Run `leakbench COMMAND --help` for the options of a command.
    """


def build_app(first_word: str = "") -> typer.Typer:
    """If `first_word` names a command, only that command is loaded, which makes start-up quicker."""
    app = typer.Typer(
        cls=CommandsByGoal,
        epilog=_EXIT_CODES,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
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
    atexit.register(gc.freeze)  # skips Python's slow garbage collection at exit
    run_program(lambda: build_app(*sys.argv[1:2])(prog_name="leakbench"))
