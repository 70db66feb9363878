from typing import Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit
from leakbench.model.terms import Device, Settings


@options.measuring("explain")
def command(
    settings: Settings,
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="What to measure: your own FILE.py:FUNCTION, or CASE[:VARIANT]."
        ),
    ],
    package: Annotated[str, typer.Option(metavar="NAME", help="The package whose releases are searched.")],
    last: Annotated[
        str,
        typer.Option(
            "--to",
            metavar="VERSION|FOLDER",
            help="One end of the search: a release, or your own checkout, wheel or git URL.",
        ),
    ],
    first: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="VERSION",
            help="The release at the other end. It is required unless --to is your own code, where the "
            "default is the last release before that code.",
        ),
    ] = None,
    release: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION",
            help="For a case: keep the other packages as they are in the stack of this release of the "
            "case's library.",
        ),
    ] = None,
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    json: options.JsonOption = None,
) -> None:
    """Find the release that introduced a leak, or fixed it.

    It measures both ends of the range, and halves the range until two neighbouring releases have different
    verdicts. Only the named package changes, unless a release needs other dependencies.
    """
    from leakbench.bisection import Subject, bisect, parse_ends, summarise
    from leakbench.catalog.names import Source
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording
    from leakbench.cli.targets import one_target
    from leakbench.results import Result
    from leakbench.text import describe

    ends = parse_ends(first, last)
    subject = Subject.of(one_target(target, release, device, requirements, python), package, settings)
    if release is None and not isinstance(ends[1], Source):
        subject = subject.on_stack_of(str(ends[1]))

    def keep(version: str, result: Result) -> None:
        recording.add(result)
        parts = filter(None, [describe.verdict_text(result), describe.rate_text(result)])
        terminal.out.print(f"{package} {version}: {', '.join(parts)}")

    with Recording(json) as recording:
        with terminal.progress("bisect") as progress:
            bisection = bisect(subject, ends, progress, keep)
        recording.boundary = bisection.boundary
    terminal.out.print("", *summarise(bisection, subject.library().package), sep="\n")
    if bisection.boundary is None:
        raise typer.Exit(Exit.UNMEASURED)
