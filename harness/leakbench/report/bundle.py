"""From a target to the files of its report."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from leakbench.catalog import Target
from leakbench.errors import Exit
from leakbench.masking.data import mask_data
from leakbench.report import opening, wording
from leakbench.report.dossier import Dossier, Gatherer
from leakbench.report.folder import (
    CONDA_FILE,
    ISSUE,
    PICTURE,
    RESULT,
    check_folder,
    folder_for_draft,
    why_kept,
    write_files,
)
from leakbench.report.issue import issue_text
from leakbench.report.masked import masked_dossier, masked_kinds
from leakbench.report.picture import picture
from leakbench.report.script import SCRIPT
from leakbench.report.scrub import Scrubber, names_from_data
from leakbench.results import Result, Run
from leakbench.results.stored import result_file
from leakbench.runner import DEFAULTS, Settings
from leakbench.stacks import cache_dir
from leakbench.wording import Progress, counted, silent

# The keys of a result that can hold a path, a URL or a workload's own words.
_FREE_TEXT = {
    "reason",
    "notes",
    "env",
    "pypi",
    "url",
    "command",
    "script",
    "attribution",
    "sites",
    "uncounted",
    "path",
    "advice",
}


class Report(Struct, frozen=True, kw_only=True):
    result: Result  # with what the tracing pass found
    exit_code: Exit
    files: tuple[Path, ...] = ()  # none if the target was skipped or failed
    summary: tuple[tuple[str, str], ...] = ()  # labelled lines
    warnings: tuple[str, ...] = ()


def write_report(
    target: Target,
    out: Path,
    settings: Settings = DEFAULTS,
    progress: Progress = silent,
    known: Sequence[Result] = (),
    on_result: Callable[[Result], None] = lambda result: None,
) -> Report:
    """`on_result` gets the target's result, then those of its control and of the other releases."""
    check_folder(out, target.file)
    return write_dossier(Gatherer(settings, progress, known, on_result).gather(target), out)


def write_dossier(dossier: Dossier, out: Path) -> Report:
    dossier = masked_dossier(dossier)
    result = dossier.unshrunk or dossier.result
    if result.judgement is None:
        return Report(result=result, exit_code=result.exit_code)
    scrub = Scrubber(
        {cache_dir(): "<cache>", dossier.target.file.parent: ".", Path(tempfile.gettempdir()): "/tmp"},
        names_from_data(dossier.result, _code_of(dossier)),
    )
    files = _files(dossier, scrub)
    folder = folder_for_draft(out)  # only now, since the user may have gone on editing during the run
    written = write_files(folder, files)
    warnings = []
    if result.leaks:
        warnings = [*wording.reasons_not_to_file(dossier), *wording.cautions(dossier)]
        warnings += wording.attribution_notes(dossier)
    if dossier.reproduction and scrub(dossier.reproduction.text) != dossier.reproduction.text:
        warnings.append(
            "repro.py contains your user name or a private path. The copy in issue.md has a "
            "placeholder instead, so it may not run. Remove the private text from the workload before you "
            "attach repro.py."
        )
    warnings += [
        f"{folder / name} was not replaced, because no earlier report wrote it."
        for name in files
        if folder / name not in written
    ]
    warnings += filter(None, [wording.what_was_masked(masked_kinds(dossier)), why_kept(out, folder)])
    answered = dossier.reproduced if result.leaks else result.clean
    return Report(
        result=result,
        exit_code=Exit.OK if answered else Exit.UNMEASURED,
        files=written,
        summary=_summary(dossier),
        warnings=tuple(warnings),
    )


def _code_of(dossier: Dossier) -> str:
    modules = dossier.reproduction.neighbours.helpers.values() if dossier.reproduction else ()
    return "\n".join([dossier.source, *(module.decode(errors="replace") for module in modules)])


def _results(dossier: Dossier) -> tuple[Result, ...]:
    found = opening.as_in_the_script(dossier) if dossier.result.attribution else None
    own = structs.replace(dossier.result, attribution=found)
    return (own, *filter(None, [dossier.control]), *dossier.others)


def _files(dossier: Dossier, scrub: Scrubber) -> dict[Path, bytes]:
    files = {ISSUE: issue_text(dossier, scrub).encode(errors="replace")}
    if script := dossier.reproduction:
        files[SCRIPT] = script.text.encode()
        if script.pins.conda_file:
            files[CONDA_FILE] = script.pins.conda_file.encode()
        files |= script.neighbours.helpers
    return files | {
        PICTURE: picture(dossier.result, dossier.control, scrub),
        RESULT: _json(dossier, scrub),
    }


def _json(dossier: Dossier, scrub: Scrubber) -> bytes:
    # The script holds the whole workload, so `--replay` needs only this folder.
    file = SCRIPT if dossier.reproduction else dossier.target.file.name
    workload = dossier.result.workload and f"{file}:{dossier.target.function}"
    # A digest of the workload would let anyone test a guess at a secret that was masked in the script.
    results = [
        structs.replace(result, workload=workload, workload_digest=None) for result in _results(dossier)
    ]
    return scrubbed_json(results, scrub)


def scrubbed_json(runs: Sequence[Run], scrub: Scrubber) -> bytes:
    def scrubbed(value: object, free: bool = False) -> object:
        if isinstance(value, dict):
            return {key: scrubbed(inner, free or key in _FREE_TEXT) for key, inner in value.items()}
        if isinstance(value, (list, tuple)):
            return [scrubbed(inner, free) for inner in value]
        return scrub(value) if free and isinstance(value, str) else value

    document = msgspec.to_builtins(mask_data(result_file(runs)), enc_hook=str)
    return msgspec.json.encode(scrubbed(document)) + b"\n"


def _summary(dossier: Dossier) -> tuple[tuple[str, str], ...]:
    if not dossier.result.leaks:
        return (("report", f"A leak report would be wrong. {wording.why_not_a_leak(dossier.result)}"),)
    rows = []
    leaking = [str(measured.release) for measured in dossier.releases if measured.leaks]
    clean = [str(measured.release) for measured in dossier.releases if measured.clean]
    if leaking:
        rows.append(
            ("releases", f"affected: {', '.join(leaking)}; unaffected: {', '.join(clean) or 'none seen'}")
        )
    if dossier.unshrunk:
        rows.append(("shrunk", f"to {counted(len(dossier.source.splitlines()), 'line')} with the same leak"))
    if dossier.not_shrunk:
        rows.append(("shrunk", f"no. {dossier.not_shrunk}"))
    if dossier.reproduction:
        names = tuple(f"{loop.variant}: " for loop in dossier.reproduction.loops)
        lines = dossier.reproduction.trial.output.splitlines()
        rows.append(("repro.py", "\n".join([line for line in lines if line.startswith(names)] or lines[-1:])))
    return tuple(rows)
