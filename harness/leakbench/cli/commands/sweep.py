import sys
from pathlib import Path
from typing import Annotated

import typer

from leakbench.advice import SWEEP
from leakbench.cli import options
from leakbench.errors import UsageError
from leakbench.model.terms import Settings


@options.measuring("cwd", "explain", "quick", "steps")
def command(
    settings: Settings,
    out: Annotated[
        Path, typer.Option(metavar="DIR", file_okay=False, help="The folder for the summary and the reports.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- PYTEST_ARGUMENT", help="The arguments that you would give pytest to run the tests."
        ),
    ] = None,
    requirements: options.WithOption = None,
    python: options.PythonOption = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Work on N tests at a time.")] = 1,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The --out folder of an earlier sweep. The leaks that it found are still listed, but only "
            "new ones fail this sweep.",
        ),
    ] = None,
    max_time: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Stop after this long, with a summary of what was judged. The same command then goes on "
            "from there.",
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(
            metavar="I/N", help="Split the tests into N parts (shards), and sweep only part I, as in 1/4."
        ),
    ] = None,
    merge: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR...", help="Run no tests, and merge the output folders of these shards into --out."
        ),
    ] = None,
) -> None:
    """Find a library's leaks by repeating its own pytest tests.

    Every test is repeated, and those whose memory grows are then measured in a process of their own. Each
    distinct leak gets a draft bug report. The exit code is 1 if there is a new leak, and 3 if too few tests
    were judged. Unless you give --timeout, a test counts as hung if its first runs take 60 seconds.

    To check for leaks in an ordinary test run instead, use `pytest --leakbench`, or mark a test with
    @pytest.mark.no_leak.
    """
    from msgspec import structs

    from leakbench.catalog import own_spec
    from leakbench.cli import terminal
    from leakbench.cli.targets import check_with, python_version
    from leakbench.measure.limits import default_max_memory_bytes
    from leakbench.sharding import Shard
    from leakbench.sweep.folder import read_sweep
    from leakbench.sweep.job import SweepOptions, run_sweep
    from leakbench.sweep.judging import SCREENING_TIMEOUT_S, Bench
    from leakbench.sweep.merging import merge_sweeps
    from leakbench.text.sweeps import bounds, headline, tally

    words, known = arguments or [], read_sweep(baseline) if baseline else None
    if merge:
        if shard:
            raise UsageError("--merge only joins shards that have already been swept. Drop --shard.")
        sweep = merge_sweeps(out, [*merge, *_folders_among(words)], known)
    else:
        check_with(requirements, python)
        share = Shard() if shard is None else Shard.parse(shard)
        each_bytes = settings.max_memory_bytes or default_max_memory_bytes() // jobs
        if max_time is not None:
            options.check_timeout(max_time, "--max-time")
        patience_s = settings.timeout_s
        if not settings.timeout_was_given:
            patience_s = max(SCREENING_TIMEOUT_S, settings.budget_s or 0)
        bench = Bench(
            patience_s=patience_s,
            arguments=tuple(words),
            spec=own_spec(requirements or (), python_version(python)),
            settings=structs.replace(settings, cwd=Path.cwd(), max_memory_bytes=each_bytes, advice=SWEEP),
        )
        with terminal.progress("sweep") as progress:
            job = SweepOptions(
                out=out,
                bench=bench,
                shard=share,
                jobs=jobs,
                baseline=known,
                max_time_s=max_time,
                progress=progress,
                announce=terminal.err.print,
            )
            sweep = run_sweep(job)
    for problem in (*sweep.problems, *sweep.shortfalls):
        terminal.err.print(f"leakbench: {problem}")
    terminal.out.print(f"{headline(sweep)}: {tally(sweep)}.")
    if ruled_out := bounds(sweep):
        terminal.out.print(ruled_out)
    for leak in sweep.leaks:
        terminal.out.print(f"\n{leak.title}{'' if leak.new else ' (in the baseline)'}")
        more = f" and {len(leak.tests) - 1:,} more" if len(leak.tests) > 1 else ""
        report = [("report", str(out / leak.report / "issue.md"))] if leak.report else []
        terminal.show_rows([("tests", leak.tests[0] + more), ("evidence", leak.evidence), *report])
    if sweep.kept:
        terminal.out.print("\nYou may have edited these, so they were kept. Remove them when you are done.")
        terminal.show_rows([("kept", "\n".join(str(out / name) for name in sweep.kept))])
    terminal.out.print(f"\nSummary: {out / sweep.summary}")
    raise typer.Exit(sweep.exit_code)


def _folders_among(words: list[str]) -> list[Path]:
    """Returns the further folders of `--merge A B`.

    An option takes one value, so B arrives as an argument, ahead of the arguments for pytest.
    """
    for_pytest = len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    return list(map(Path, words[: len(words) - for_pytest]))
