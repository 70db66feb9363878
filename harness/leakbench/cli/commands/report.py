from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.terms import Device, Settings


@options.measuring("explain")
def command(
    settings: Settings,
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="CASE, CASE:VARIANT, or your own FILE.py:FUNCTION.")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the report's files.")],
    release: options.ReleaseOption = None,
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    json: options.JsonOption = None,
) -> None:
    """Draft a bug report: the culprit, the releases, and a script that shows the leak."""
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording, show_result
    from leakbench.cli.targets import one_target
    from leakbench.report import write_report

    chosen = one_target(target, release, device, requirements, python)
    with Recording(json) as recording, terminal.progress(chosen.name) as progress:
        report = write_report(chosen, out, settings, progress, on_result=recording.add)
        recording.results[0] = report.result
    show_result(report.result)
    files = [("wrote", "\n".join(map(str, report.files)))] if report.files else []
    terminal.show_rows([*report.summary, *files])
    for warning in report.warnings:
        terminal.err.print(f"warning: {warning}")
    raise typer.Exit(report.exit_code)
