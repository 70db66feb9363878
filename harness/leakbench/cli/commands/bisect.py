from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakbench.cli import options
from leakbench.errors import Exit, UsageError
from leakbench.model.terms import Device, Settings

if TYPE_CHECKING:
    from leakbench.bisection.commit_run import CommitBisection
    from leakbench.bisection.commit_subject import CommitSubject
    from leakbench.bisection.run import Ends
    from leakbench.bisection.subject import Subject


@options.measuring("explain")
def command(
    settings: Settings,
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="What to measure: your own FILE.py:FUNCTION, or CASE[:VARIANT]."
        ),
    ],
    package: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The package whose releases are searched. It is not needed with --repo."
        ),
    ] = None,
    repo: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Search the commits of this git checkout in place of releases. It is never changed.",
        ),
    ] = None,
    last: Annotated[
        str | None,
        typer.Option(
            "--to",
            metavar="VERSION|FOLDER|REV",
            help="One end of the search: a release, or your own checkout, wheel or git URL. With --repo it "
            "is a commit, a branch or a tag, and the default is HEAD.",
        ),
    ] = None,
    first: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="VERSION|REV",
            help="The other end. It is required unless --to is your own code, where the default is the last "
            "release before that code.",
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
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="With --repo: also draft a bug report that names the commit, here."),
    ] = None,
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    device: options.DeviceOption = Device.CPU,
    json: options.JsonOption = None,
) -> None:
    """Find the release or the commit that introduced a leak, or fixed it.

    It halves the range until two neighbouring releases have different verdicts. Only the named package
    changes, unless a release needs other dependencies. With --repo it builds and searches commits.
    """
    from leakbench.bisection import Subject, parse_ends
    from leakbench.bisection.commit_subject import commit_subject, ends_of
    from leakbench.bisection.next_step import commit_command
    from leakbench.catalog.names import Source
    from leakbench.cli import terminal
    from leakbench.cli.targets import one_target
    from leakbench.report.folder import check_folder
    from leakbench.stacks.repository import Repository

    if repo is not None:
        if first is None:
            raise UsageError("--from is missing. Give the commit or the tag at the other end of the search.")
        repository = Repository.open(repo)
        commits = ends_of(repository, first, last or "HEAD")
        chosen = one_target(target, release, device, requirements, python)
        if out:
            check_folder(out, chosen.file)
        if note := repository.note_on_uncommitted():
            terminal.out.print(note)
        with terminal.progress("bisect") as progress:
            on_commits = commit_subject(chosen, settings, repository, commits, package, release, progress)
        _search_commits(on_commits, json, out)
        return
    if package is None:
        raise UsageError("Give --package NAME to search releases, or --repo PATH to search commits.")
    if last is None:
        raise UsageError("--to is missing. Give a release, such as --to 1.7.1, or your own checkout.")
    if out:
        raise UsageError("--out needs --repo. For a draft about releases, use `leakbench report`.")
    ends = parse_ends(first, last)
    subject = Subject.of(one_target(target, release, device, requirements, python), package, settings)
    if release is None and not isinstance(ends[1], Source):
        subject = subject.on_stack_of(str(ends[1]))
    _search_releases(subject, ends, json, commit_command(target, subject, release, requirements, python))


def _search_releases(subject: "Subject", ends: "Ends", json: Path | None, on_commits: list[str]) -> None:
    from leakbench.bisection import bisect, summarise
    from leakbench.bisection.next_step import next_step
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording
    from leakbench.results import Result
    from leakbench.text import describe

    def keep(version: str, result: Result) -> None:
        recording.add(result)
        parts = filter(None, [describe.verdict_text(result), describe.rate_text(result)])
        terminal.out.print(f"{subject.package} {version}: {', '.join(parts)}")

    with Recording(json) as recording:
        with terminal.progress("bisect") as progress:
            bisection = bisect(subject, ends, progress, keep)
        recording.boundary = bisection.boundary
    if bisection.boundary:
        terminal.out.print("", *next_step(on_commits, subject.package, bisection.boundary, ends), sep="\n")
    terminal.out.print("", *summarise(bisection, subject.library().package), sep="\n")
    if bisection.boundary is None:
        raise typer.Exit(Exit.UNMEASURED)


def _search_commits(subject: "CommitSubject", json: Path | None, out: Path | None) -> None:
    from leakbench.bisection.commit_run import Trial, bisect_commits
    from leakbench.bisection.commit_summary import summarise_commits, trial_line
    from leakbench.cli import terminal
    from leakbench.cli.results import Recording

    def keep(trial: Trial) -> None:
        if trial.was_built:
            recording.add(trial.result)
        with progress.hidden():
            terminal.out.print(f"{subject.package} {trial_line(trial)}")

    with Recording(json) as recording:
        with terminal.progress("bisect") as progress:
            bisection = bisect_commits(subject, progress, keep)
        recording.boundary = bisection.boundary
    terminal.out.print("", *summarise_commits(bisection), sep="\n")
    if out:
        _draft(bisection, out)
    if bisection.boundary is None:
        raise typer.Exit(Exit.UNMEASURED)


def _draft(bisection: "CommitBisection", out: Path) -> None:
    from leakbench.cli import terminal
    from leakbench.report.bisected import write_bisected_report
    from leakbench.text.describe import outcome_text

    with terminal.progress("draft") as progress:
        report = write_bisected_report(bisection, out, progress)
    if report is None:
        terminal.err.print("warning: There is no draft, because no leak was found to begin or to end.")
        return
    if not report.files:
        terminal.err.print(f"warning: There is no draft. Its run ended with {outcome_text(report.result)}")
        return
    terminal.out.print()
    terminal.show_rows([*report.summary, ("wrote", "\n".join(map(str, report.files)))])
    for warning in report.warnings:
        terminal.err.print(f"warning: {warning}")
