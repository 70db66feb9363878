from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.terms import Device, Settings


@options.measuring()
def command(
    settings: Settings,
    workload: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FUNCTION", help="A generator that yields once a step, or a function that is one."
        ),
    ],
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    json: options.JsonOption = None,
) -> None:
    """Say whether your own function leaks."""
    from leakbench.cli.results import measure_all
    from leakbench.cli.targets import own_target

    (result,) = measure_all([own_target(workload, device, requirements, python)], settings, json)
    raise typer.Exit(result.exit_code)
