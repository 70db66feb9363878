from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.terms import Device


def command(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="CASE, CASE:VARIANT, or your own FILE.py:FUNCTION.")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the report's files.")],
    release: options.ReleaseOption = None,
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    steps: options.StepsOption = None,
    timeout: options.TimeoutOption = options.DEFAULT_TIMEOUT_S,
    max_memory: options.MaxMemoryOption = None,
    json: options.JsonOption = None,
) -> None:
    """Draft a bug report: the culprit, the releases, and a script that shows the leak."""
    settings = options.make_settings(python, steps, timeout, max_memory)
    from leakbench.cli import terminal
    from leakbench.cli.targets import one_target
    from leakbench.files import check_writable
    from leakbench.report import write_report
    from leakbench.results import write_results

    chosen = one_target(target, release, device, requirements, python)
    check_writable(json)
    with terminal.progress(chosen.name) as progress:
        report = write_report(chosen, out, settings, progress)
    terminal.show_result(report.result)
    files = [("wrote", "\n".join(map(str, report.files)))] if report.files else []
    for label, text in [*report.summary, *files]:
        terminal.out.print(f"  {label:<9}{text}".replace("\n", "\n" + " " * 11))
    for warning in report.warnings:
        terminal.err.print(f"warning: {warning}")
    if json:
        write_results(json, report.results)
    raise typer.Exit(report.exit_code)
