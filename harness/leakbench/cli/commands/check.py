from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.terms import Device, Verdict


def command(
    workload: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FUNCTION", help="A generator that yields once a step, or a function that is one."
        ),
    ],
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    steps: options.StepsOption = None,
    timeout: options.TimeoutOption = options.DEFAULT_TIMEOUT_S,
    max_memory: options.MaxMemoryOption = None,
    cwd: options.CwdOption = None,
    json: options.JsonOption = None,
) -> None:
    """Say whether your own function leaks."""
    settings = options.make_settings(python, steps, timeout, max_memory, cwd)
    from leakbench.cli.session import measure_all
    from leakbench.cli.targets import own_target
    from leakbench.results import exit_code

    results = measure_all([own_target(workload, device, requirements, python)], settings, json)
    raise typer.Exit(exit_code(results, finding=lambda result: result.verdict is Verdict.LEAK))
