from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit, UsageError
from leakbench.model.terms import Device, Settings

_TARGET = "What to report: your own FILE.py:FUNCTION, CASE[:VARIANT], or a RESULT.json from `watch`."


@options.measuring("explain")
def command(
    settings: Settings,
    target: Annotated[str, typer.Argument(metavar="TARGET", help=_TARGET)],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the report's files.")],
    release: options.ReleaseOption = None,
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    json: options.JsonOption = None,
) -> None:
    """Draft a bug report, with a script that reproduces the leak.

    It measures the target, finds where the memory is allocated, and tries the library's newest release. It
    then writes issue.md, repro.py and a plot to --out. Nothing is posted anywhere.
    """
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording, show_result
    from leakbench.cli.targets import one_target
    from leakbench.report import write_report

    if target.lower().endswith(".json") or (Path(target).is_file() and not target.endswith(".py")):
        if release or requirements or python or json or device is not Device.CPU or settings != Settings():
            raise UsageError(
                "A report on a result of `watch` measures nothing, so the other options do not apply. Give "
                "only the file and --out."
            )
        _from_watched(Path(target), out)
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


def _from_watched(file: Path, out: Path) -> None:
    from leakbench.cli import terminal, watch_view
    from leakbench.report.watched import read_watched, write_watched_report

    run = read_watched(file)
    files, standing, warnings = write_watched_report(run, file, out)
    watch_view.show(run, terminal.out)
    terminal.out.print()
    terminal.show_rows([("report", standing), ("wrote", "\n".join(map(str, files)))])
    for warning in warnings:
        terminal.err.print(f"warning: {warning}")
    raise typer.Exit(Exit.OK if run.decided else Exit.UNMEASURED)
