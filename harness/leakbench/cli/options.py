"""The options that several commands share."""

import math
from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from leakbench.errors import UsageError, require_linux
from leakbench.terms import DEFAULT_TIMEOUT_S, Device, Settings
from leakbench.units import parse_size

_STEPS = "Run exactly N steps."
_QUICK = "Take a short run, which says what it could not see."
_BUDGET = "Spend up to this long in steps. By default 60, or the length that a case states."
_EXPLAIN = "Trace a leak to the line that allocates it, and find out whether the memory is lost."
_TIMEOUT = "Hard stop for each measurement."
_MAX_MEMORY = "Hard stop, such as 500MiB or 2G. By default 70% of what is free."
_CWD = "Run the workload in this folder. By default it runs in an empty temporary one."

ReleaseOption = Annotated[
    str | None,
    typer.Option("--release", metavar="VERSION", help="The library's release. By default the newest pinned."),
]
DeviceOption = Annotated[Device, typer.Option("--device", help="Where the workload runs.")]
PythonOption = Annotated[
    str | None,
    typer.Option(
        "--python",
        metavar="PATH|X.Y",
        help="Measure in this interpreter, as it is. A version builds a stack for your own function.",
    ),
]
WithOption = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="REQUIREMENT",
        help="Build a stack with this package, folder, wheel or git URL. Repeatable.",
    ),
]
JsonOption = Annotated[
    Path | None,
    typer.Option("--json", metavar="FILE", dir_okay=False, help="Write the results, with their raw series."),
]
JobsOption = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        metavar="N",
        min=1,
        max=256,
        help="Take up to N measurements at a time. By default one per core for the cases that ship."
        " Your own cases then run one at a time.",
    ),
]
PlotOption = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", dir_okay=False, help="Draw the run as a PNG picture.")
]


def check_plot(plot: Path | None) -> None:
    from leakbench.files import check_writable

    if plot and plot.suffix.lower() not in ("", ".png"):
        raise UsageError(f"--plot draws a PNG picture. Name it {plot.with_suffix('.png')}.")
    check_writable(plot)


def check_timeout(timeout_s: float, option: str = "--timeout") -> None:
    if not (math.isfinite(timeout_s) and timeout_s > 0):
        raise UsageError(f"{option} {timeout_s:g} is not a time. Give a number of seconds above zero.")


def _settings(
    python: str | None,
    steps: Annotated[int | None, typer.Option(metavar="N", min=1, help=_STEPS)] = None,
    quick: Annotated[bool, typer.Option("--quick", help=_QUICK)] = False,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help=_BUDGET)] = None,
    explain: Annotated[bool, typer.Option("--explain", help=_EXPLAIN)] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help=_TIMEOUT)] = DEFAULT_TIMEOUT_S,
    max_memory: Annotated[str | None, typer.Option(metavar="SIZE", help=_MAX_MEMORY)] = None,
    cwd: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, resolve_path=True, help=_CWD)
    ] = None,
) -> Settings:
    """A `--python` that is a version belongs to the target, and is left out here."""
    require_linux()
    check_timeout(timeout)
    if budget is not None:
        check_timeout(budget, "--budget")
        timeout = max(timeout, 4 * budget) if timeout == DEFAULT_TIMEOUT_S else timeout
    if steps and (quick or budget):
        raise UsageError("--steps sets the length of the run, as --quick and --budget do. Drop one.")
    from leakbench.cli.targets import interpreter_path

    limit = None if max_memory is None else parse_size(max_memory)
    return Settings(
        python=interpreter_path(python),
        steps=steps,
        quick=quick,
        budget_s=budget,
        explain=explain,
        timeout_s=timeout,
        max_memory_bytes=limit,
        cwd=cwd,
    )


def measuring(*without: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options of `_settings` in place of its first parameter, which gets the settings."""
    shared = [one for one in signature(_settings).parameters.values() if one.name not in ("python", *without)]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: Any) -> None:
            settings = _settings(given.get("python"), **{one.name: given.pop(one.name) for one in shared})
            command(settings, **given)

        vars(run)["__signature__"] = Signature([*list(signature(command).parameters.values())[1:], *shared])
        return run

    return decorate
