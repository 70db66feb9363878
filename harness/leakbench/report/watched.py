"""A report from a result of `watch`. Nothing is run again, so it has no script and no releases."""

import tempfile
from pathlib import Path

from leakbench.errors import UsageError
from leakbench.model.attribution import Attribution, culprit
from leakbench.report import culprits, wording
from leakbench.report.bundle import scrubbed_json
from leakbench.report.folder import (
    ISSUE,
    PICTURE,
    RESULT,
    check_folder,
    folder_for_draft,
    why_kept,
    write_files,
)
from leakbench.report.issue import machine_text, templates_with
from leakbench.report.scrub import Scrubber, names_from_data
from leakbench.repro.script import MARK
from leakbench.results import Watched
from leakbench.results.grounds import main_holder
from leakbench.results.signature import blamed_sites
from leakbench.results.stored import read_runs
from leakbench.stacks import cache_dir
from leakbench.text import describe
from leakbench.text.holders import in_hours
from leakbench.text.plots import picture_of_watched
from leakbench.text.summary import summarise
from leakbench.text.to_do import to_do

_MOST_ROWS = 30
_NOTHING = "Nothing. leakbench found no lasting growth."


def read_watched(file: Path) -> Watched:
    run = next(iter(read_runs(file)), None)
    if not isinstance(run, Watched):
        raise UsageError(
            f"{file} is not a result of `leakbench watch`. "
            "For a case or a function, give its name, as in `leakbench report FILE.py:FUNCTION`."
        )
    if run.series is None:
        raise UsageError(f"{file} holds no samples. Watch the job again.")
    return run


def write_watched_report(run: Watched, file: Path, out: Path) -> tuple[tuple[Path, ...], str, list[str]]:
    """Returns the files, what the draft is good for, and warnings."""
    check_folder(out, file)
    scrub = Scrubber({cache_dir(): "<cache>", Path(tempfile.gettempdir()): "/tmp"}, names_from_data(run))
    rows, (standing, why) = summarise(run).rows, _standing(run)
    found = in_hours(run.attribution) if run.attribution else None
    text = (
        templates_with(scrub)
        .get_template("watched.md")
        .render(
            mark=MARK,
            masked=wording.what_was_masked(run.masked),
            result=run,
            title=_title(run),
            standing=standing,
            why=why,
            rows=[row for row in rows if row.label not in ("to do", "made at", "started")][:_MOST_ROWS],
            culprits=found and "\n\n".join(culprits.paragraphs(found, describe.unit_of(run)[0])),
            to_do=to_do(run) or run.reason or _NOTHING,
            environment=_environment(run),
        )
    )
    files = {
        ISSUE: text.encode(errors="replace"),
        PICTURE: picture_of_watched(run),
        RESULT: scrubbed_json([run], scrub),
    }
    folder = folder_for_draft(out)
    warnings = list(filter(None, [wording.what_was_masked(run.masked), why_kept(out, folder)]))
    return write_files(folder, files), f"{standing} {why}", warnings


def _title(run: Watched) -> str:
    holder = main_holder(run)
    if not run.leaks:
        return f"Do not file a leak report: the watched program is {describe.verdict_text(run)}"
    if holder and holder.path:
        return f"Memory keeps growing in {holder.path}"
    for site in blamed_sites(run.attribution or Attribution())[:1]:
        if run.leak_findings[0].unit == "bytes" and (frame := culprit(site.python)):
            return f"Memory that is allocated in {frame} keeps growing"
    return f"Memory keeps growing: {describe.finding_text(run.leak_findings[0], run)}"


def _standing(run: Watched) -> tuple[str, str]:
    if not (run.judgement and run.decided):
        return "There is no verdict to report.", "The measurement failed, or was inconclusive."
    if not run.leaks:
        return "There is no leak to report.", "leakbench saw no leak while it watched, for the reasons below."
    holder = main_holder(run)
    if run.attribution is None:
        return (
            "This draft does not say where the memory is allocated.",
            "To find that out, run the job under `leakbench watch --explain`.",
        )
    if holder and holder.path and not holder.package:
        return "Do not file this with a library.", "The program's own code keeps the memory."
    return "This draft has no reproduction.", "Try the advice below first, and add one before you file it."


def _environment(run: Watched) -> str:
    """Describes the machine, and the packages that hold the memory or are involved in allocating it."""
    if not (where := run.environment):
        return "It was not recorded."
    sites = run.attribution.sites if run.attribution else ()
    named = {frame.file.partition("/")[0].lower() for site in sites for frame in site.python if not frame.own}
    if run.judgement:
        named |= {holder.package.lower() for holder in run.judgement.holders if holder.package}
    pins = [
        f"{package.name}=={package.version}"
        for package in where.packages
        if package.name.lower().replace("-", "_") in named
    ]
    lines = [machine_text(where), where.python and f"Python {where.python}", ", ".join(pins)]
    listed = "; result.json lists every package" if where.packages else ""
    return "\n".join([*filter(None, lines), f"Measured with leakbench {where.leakbench}{listed}"])
