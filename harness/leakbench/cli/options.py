"""The options that several commands share."""

import math
from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from leakbench.errors import UsageError, require_linux
from leakbench.model.terms import DEFAULT_TIMEOUT_S, Device, Settings, default_timeout_s
from leakbench.units import parse_size

_STEPS = "Run exactly N steps."
_QUICK = "Do a short run. It can miss slow leaks, and the result says what it could have missed."
_BUDGET = "Run steps for up to this many seconds. The default is 60, unless a case sets its own length."
_EXPLAIN = (
    "Also find the line that allocates the leaked memory, and whether that memory is lost, which means "
    "that nothing points to it any more."
)
_TIMEOUT = (
    f"Stop a measurement that takes longer than this. The default is {DEFAULT_TIMEOUT_S:g}, or four times "
    "the --budget if that is longer."
)
_MAX_MEMORY = (
    "Stop a workload that uses more memory than this, such as 500MiB or 2G. The default is 70% of the free "
    "memory."
)
_CWD = "Run the workload in this folder. By default it runs in an empty temporary one."

ReleaseOption = Annotated[
    str | None,
    typer.Option(
        "--release",
        metavar="VERSION",
        help="For a case: the release of its library to measure. The default is the newest release that the "
        "case lists.",
    ),
]
DeviceOption = Annotated[
    Device, typer.Option("--device", help="Run the workload on the CPU, or on an NVIDIA GPU.")
]
PythonOption = Annotated[
    str | None,
    typer.Option(
        "--python",
        metavar="PATH|X.Y",
        help="Measure in the interpreter at PATH, with its installed packages. For your own code you "
        "can give a version instead, such as 3.12, to build a stack on that Python.",
    ),
]
WithOption = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="REQUIREMENT",
        help="Run your code in a stack (a separate, cached environment) that has this package, folder, "
        "wheel or git URL installed. Repeat the option for several.",
    ),
]
JsonOption = Annotated[
    Path | None,
    typer.Option(
        "--json", metavar="FILE", dir_okay=False, help="Write the results and their raw samples to this file."
    ),
]
JobsOption = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        metavar="N",
        min=1,
        max=256,
        help="Take up to N measurements at a time. By default, built-in cases run one per core, and "
        "your own cases run one at a time.",
    ),
]
PlotOption = Annotated[
    Path | None,
    typer.Option("--plot", metavar="FILE", dir_okay=False, help="Plot the memory use to this PNG file."),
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
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help=_TIMEOUT)] = None,
    max_memory: Annotated[str | None, typer.Option(metavar="SIZE", help=_MAX_MEMORY)] = None,
    cwd: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, resolve_path=True, help=_CWD)
    ] = None,
) -> Settings:
    """Builds the settings. A `--python` that is a version, not a path, belongs to the target instead."""
    require_linux()
    if timeout is not None:
        check_timeout(timeout)
    if budget is not None:
        check_timeout(budget, "--budget")
    if steps and (quick or budget):
        raise UsageError(
            "--steps cannot be combined with --quick or --budget, which also set the length of the run. "
            "Drop one."
        )
    from leakbench.cli.targets import interpreter_path

    limit = None if max_memory is None else parse_size(max_memory)
    return Settings(
        python=interpreter_path(python),
        steps=steps,
        quick=quick,
        budget_s=budget,
        explain=explain,
        timeout_s=timeout or default_timeout_s(budget),
        timeout_was_given=timeout is not None,
        max_memory_bytes=limit,
        cwd=cwd,
    )


def measuring(*without: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the options of `_settings` to a command, except those named in `without`.

    The command receives their values as one `Settings`, in its first parameter.
    """
    shared = [
        parameter
        for parameter in signature(_settings).parameters.values()
        if parameter.name not in ("python", *without)
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: Any) -> None:
            settings = _settings(
                given.get("python"), **{parameter.name: given.pop(parameter.name) for parameter in shared}
            )
            command(settings, **given)

        vars(run)["__signature__"] = Signature([*list(signature(command).parameters.values())[1:], *shared])
        return run

    return decorate
