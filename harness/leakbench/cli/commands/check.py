from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.model.terms import Device, Settings


@options.measuring()
def command(
    settings: Settings,
    workload: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FUNCTION",
            help="The function to measure. Each call is one step. If it is a generator, each `yield` "
            "ends one step.",
        ),
    ],
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    json: options.JsonOption = None,
) -> None:
    """Repeat one of your functions, and say whether it leaks.

    The function runs in a fresh process. It uses leakbench's own interpreter and packages, unless you give
    --with or --python. The exit code is 1 if it leaks.
    """
    from leakbench.cli.results import measure_all
    from leakbench.cli.targets import own_target

    (result,) = measure_all([own_target(workload, device, requirements, python)], settings, json)
    raise typer.Exit(result.exit_code)
