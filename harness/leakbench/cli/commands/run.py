from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit, UsageError, gravest
from leakbench.model.terms import Device, Settings


@options.measuring()
def command(
    settings: Settings,
    cases: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CASE[:VARIANT]", help="The cases or variants to measure. By default, all of them."
        ),
    ] = None,
    release: options.ReleaseOption = None,
    device: options.DeviceOption = Device.CPU,
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Measure in this interpreter with its installed packages, instead of the case's stack.",
        ),
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(
            metavar="RESULT.json",
            help="Measure the results in this file again, with the exact packages that it records.",
        ),
    ] = None,
    requirements: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="FOLDER",
            help="With --replay: the folder, wheel or git URL of the local code that was measured.",
        ),
    ] = None,
    jobs: options.JobsOption = None,
    json: options.JsonOption = None,
) -> None:
    """Measure cases, and compare their verdicts with the expected ones.

    `leakbench list` shows the cases. The first run of a case builds its stack: a Python interpreter with the
    pinned packages. The exit code is 1 if a verdict is not the expected one.
    """
    from leakbench.cli import targets as parse
    from leakbench.cli import terminal
    from leakbench.cli.results import measure_all
    from leakbench.replay import replay_targets
    from leakbench.text.describe import run_command

    parse.refuse_version_for_case(python)
    if replay and (release or python or device is Device.CUDA):
        raise UsageError(
            "--replay takes the release, device and packages from its file. Drop --release, --python and "
            "--device."
        )
    if requirements and not replay:
        raise UsageError(
            "`run` accepts --with only together with --replay. To change a case's packages, edit its "
            "case.toml. For your own function, use `leakbench check`."
        )
    if replay:
        targets, errors = replay_targets(replay, cases or [], requirements or [], terminal.err.print)
    else:
        targets, errors = parse.run_targets(cases or [], release, device)
    for error in errors:
        terminal.err.print(f"leakbench: {error}")
    results = measure_all(targets, settings, json, jobs)
    for installed in {result.release for result in results if release and result.release} - {release}:
        terminal.err.print(
            f"leakbench: {python} has release {installed} installed, so that was measured instead of "
            f"{release}."
        )
    if cases and not (release or python or replay):
        for target in targets:
            if affected := parse.leaking_release(target):
                command = run_command(target.case, target.variant, affected, device)
                terminal.err.print(f"The case expects its leak on an older release. To see it: {command}")
    raise typer.Exit(Exit.USAGE if errors else gravest(result.exit_code_as_a_case for result in results))
