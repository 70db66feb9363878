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
from leakbench.report.inputs import Gatherer, ReportInputs
from leakbench.report.issue import issue_text
from leakbench.report.masked import masked_inputs, masked_kinds
from leakbench.report.scrub import Scrubber, names_from_data
from leakbench.repro.script import SCRIPT
from leakbench.results import Result, Run
from leakbench.results.stored import result_file
from leakbench.runner import DEFAULTS, Settings
from leakbench.stacks import cache_dir
from leakbench.text.plots import picture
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
    return write_inputs(Gatherer(settings, progress, known, on_result).gather(target), out)


def write_inputs(inputs: ReportInputs, out: Path) -> Report:
    inputs = masked_inputs(inputs)
    result = inputs.unshrunk or inputs.result
    if result.judgement is None:
        return Report(result=result, exit_code=result.exit_code)
    scrub = Scrubber(
        {cache_dir(): "<cache>", inputs.target.file.parent: ".", Path(tempfile.gettempdir()): "/tmp"},
        names_from_data(inputs.result, _code_of(inputs)),
    )
    files = _files(inputs, scrub)
    folder = folder_for_draft(out)  # only now, since the user may have gone on editing during the run
    written = write_files(folder, files)
    warnings = []
    if result.leaks:
        warnings = [*wording.reasons_not_to_file(inputs), *wording.cautions(inputs)]
        warnings += wording.attribution_notes(inputs)
    if inputs.reproduction and scrub(inputs.reproduction.text) != inputs.reproduction.text:
        warnings.append(
            "repro.py contains your user name or a private path. The copy in issue.md has a "
            "placeholder instead, so it may not run. Remove the private text from the workload before you "
            "attach repro.py."
        )
    for name in sorted(files.keys() - {ISSUE, SCRIPT, PICTURE, RESULT}):
        text = files[name].decode(errors="replace")
        if scrub(text) != text:
            warnings.append(
                f"{name} contains your user name or a private path. Remove it before you attach the file."
            )
    warnings += [
        f"{folder / name} was not replaced, because no earlier report wrote it."
        for name in files
        if folder / name not in written
    ]
    warnings += filter(None, [wording.what_was_masked(masked_kinds(inputs)), why_kept(out, folder)])
    answered = inputs.reproduced if result.leaks else result.clean
    return Report(
        result=result,
        exit_code=Exit.OK if answered else Exit.UNMEASURED,
        files=written,
        summary=_summary(inputs),
        warnings=tuple(warnings),
    )


def _code_of(inputs: ReportInputs) -> str:
    modules = inputs.reproduction.neighbours.helpers.values() if inputs.reproduction else ()
    return "\n".join([inputs.source, *(module.decode(errors="replace") for module in modules)])


def _results(inputs: ReportInputs) -> tuple[Result, ...]:
    found = opening.as_in_the_script(inputs) if inputs.result.attribution else None
    own = structs.replace(inputs.result, attribution=found)
    return (own, *filter(None, [inputs.control]), *inputs.others)


def _files(inputs: ReportInputs, scrub: Scrubber) -> dict[Path, bytes]:
    files = {ISSUE: issue_text(inputs, scrub).encode(errors="replace")}
    if script := inputs.reproduction:
        files[SCRIPT] = script.text.encode()
        if script.pins.conda_file:
            files[CONDA_FILE] = script.pins.conda_file.encode()
        files |= script.neighbours.helpers
    return files | {
        PICTURE: picture(inputs.result, inputs.control, scrub),
        RESULT: _json(inputs, scrub),
    }


def _json(inputs: ReportInputs, scrub: Scrubber) -> bytes:
    # The script holds the whole workload, so `--replay` needs only this folder.
    file = SCRIPT if inputs.reproduction else inputs.target.file.name
    workload = inputs.result.workload and f"{file}:{inputs.target.function}"
    # A digest of the workload would let anyone test a guess at a secret that was masked in the script.
    results = [
        structs.replace(result, workload=workload, workload_digest=None) for result in _results(inputs)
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


def _summary(inputs: ReportInputs) -> tuple[tuple[str, str], ...]:
    if not inputs.result.leaks:
        return (("report", f"A leak report would be wrong. {wording.why_not_a_leak(inputs.result)}"),)
    rows = []
    leaking = [str(measured.release) for measured in inputs.releases if measured.leaks]
    clean = [str(measured.release) for measured in inputs.releases if measured.clean]
    if leaking and not inputs.bisected:  # a commit only carries the number of a release
        rows.append(
            ("releases", f"affected: {', '.join(leaking)}; unaffected: {', '.join(clean) or 'none seen'}")
        )
    if inputs.unshrunk:
        rows.append(("shrunk", f"to {counted(len(inputs.source.splitlines()), 'line')} with the same leak"))
    if inputs.not_shrunk:
        rows.append(("shrunk", f"no. {inputs.not_shrunk}"))
    if inputs.reproduction:
        names = tuple(f"{loop.variant}: " for loop in inputs.reproduction.loops)
        lines = inputs.reproduction.trial.output.splitlines()
        rows.append(("repro.py", "\n".join([line for line in lines if line.startswith(names)] or lines[-1:])))
    return tuple(rows)
