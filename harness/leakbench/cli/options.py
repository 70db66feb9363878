"""The options that several commands share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakbench.errors import UsageError, require_linux
from leakbench.terms import DEFAULT_TIMEOUT_S as DEFAULT_TIMEOUT_S
from leakbench.terms import Device
from leakbench.units import parse_size

if TYPE_CHECKING:
    from leakbench.runner import Settings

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
StepsOption = Annotated[
    int | None, typer.Option("--steps", metavar="N", min=1, help="Run N steps. By default the run decides.")
]
TimeoutOption = Annotated[
    float, typer.Option("--timeout", metavar="SECONDS", help="Hard stop for each measurement.")
]
MaxMemoryOption = Annotated[
    str | None,
    typer.Option(
        "--max-memory",
        metavar="SIZE",
        help="Hard stop, such as 500MiB or 2G. By default 70% of what is free.",
    ),
]
CwdOption = Annotated[
    Path | None,
    typer.Option(
        "--cwd",
        metavar="DIR",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="Run the workload in this folder. By default it runs in an empty temporary one.",
    ),
]
JsonOption = Annotated[
    Path | None,
    typer.Option("--json", metavar="FILE", dir_okay=False, help="Write the results, with their raw series."),
]


def check_timeout(timeout_s: float) -> None:
    if not (math.isfinite(timeout_s) and timeout_s > 0):
        raise UsageError(f"--timeout {timeout_s:g} is not a time. Give a number of seconds above zero.")


def make_settings(
    python: str | None, steps: int | None, timeout_s: float, max_memory: str | None, cwd: Path | None = None
) -> "Settings":
    """A `--python` that is a version belongs to the target, and is left out here."""
    require_linux()
    check_timeout(timeout_s)
    from leakbench.cli.targets import interpreter_path
    from leakbench.runner import Settings

    return Settings(
        python=interpreter_path(python),
        steps=steps,
        timeout_s=timeout_s,
        max_memory_bytes=None if max_memory is None else parse_size(max_memory),
        cwd=cwd,
    )
