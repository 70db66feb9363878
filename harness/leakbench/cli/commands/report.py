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
    cwd: options.CwdOption = None,
    json: options.JsonOption = None,
) -> None:
    """Draft a bug report: the culprit, the releases, and a script that shows the leak."""
    settings = options.make_settings(python, steps, timeout, max_memory, cwd)
    from leakbench.cli import result_view, terminal
    from leakbench.cli.session import Recording
    from leakbench.cli.targets import one_target
    from leakbench.report import write_report

    chosen = one_target(target, release, device, requirements, python)
    with Recording(json) as recording, terminal.progress(chosen.name) as progress:
        report = write_report(chosen, out, settings, progress, on_result=recording.add)
    result_view.show_result(recording.results[0])
    files = [("wrote", "\n".join(map(str, report.files)))] if report.files else []
    terminal.show_rows([*report.summary, *files])
    for warning in report.warnings:
        terminal.err.print(f"warning: {warning}")
    raise typer.Exit(report.exit_code)
