from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit, UsageError, gravest
from leakbench.terms import Device, Settings


@options.measuring()
def command(
    settings: Settings,
    cases: Annotated[
        list[str] | None, typer.Argument(metavar="[CASE[:VARIANT]]...", help="By default, all of them.")
    ] = None,
    release: options.ReleaseOption = None,
    device: options.DeviceOption = Device.CPU,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Measure in this interpreter, and build no stack.")
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="RESULT.json", help="Measure these results again, on the packages they record."),
    ] = None,
    requirements: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="FOLDER", help="For --replay: the local code that the result is of."),
    ] = None,
    jobs: options.JobsOption = None,
    json: options.JsonOption = None,
) -> None:
    """Measure cases, and hold their verdicts against what is expected."""
    from leakbench.cli import targets as parse
    from leakbench.cli import terminal
    from leakbench.cli.results import measure_all
    from leakbench.replay import replay_targets
    from leakbench.results.describe import run_command

    parse.refuse_version_for_case(python)
    if replay and (release or python or device is Device.CUDA):
        raise UsageError(
            "--replay takes the release, device and packages from its file. Drop the other option."
        )
    if requirements and not replay:
        raise UsageError("--with goes with --replay, or with check. A case's packages are in its case.toml.")
    if replay:
        targets, errors = replay_targets(replay, cases or [], requirements or [], terminal.err.print)
    else:
        targets, errors = parse.run_targets(cases or [], release, device)
    for error in errors:
        terminal.err.print(f"leakbench: {error}")
    results = measure_all(targets, settings, json, jobs)
    for installed in {result.release for result in results if release and result.release} - {release}:
        terminal.err.print(f"leakbench: {python} has release {installed}, not {release}; that was measured.")
    for target in targets if cases and not (release or python or replay) else ():
        if affected := parse.leaking_release(target):
            command = run_command(target.case, target.variant, affected, device)
            terminal.err.print(f"The case expects its leak on an older release. To see it: {command}")
    raise typer.Exit(Exit.USAGE if errors else gravest(result.exit_code_as_a_case for result in results))
