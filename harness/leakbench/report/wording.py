"""The sentences of a report that depend on what was measured. They are plain text, not Markdown."""

from collections.abc import Collection

from leakbench.catalog.names import same_package
from leakbench.model.terms import Cause, Verdict
from leakbench.report.inputs import ReportInputs
from leakbench.report.library import is_held_by_the_caller
from leakbench.report.masked import masked_in_code
from leakbench.results import Result
from leakbench.results.grounds import main_holder
from leakbench.results.packages import local_packages
from leakbench.text import describe
from leakbench.text.curves import signal_curve
from leakbench.text.to_do import for_holder, to_do
from leakbench.wording import counted, each

_NO_GROWTH = "Nothing. If your real job does grow, the cause is outside this loop: try leakbench watch on it."
_NOT_A_LEAK = {
    Cause.CACHE: "Live memory grew, but it has a limit or has levelled off. A leak would go on growing.",
    Cause.COPY_ON_WRITE: (
        "Nothing new is allocated. Workers copy the pages that they inherited as they touch them, "
        "and that ends when each has its own copy."
    ),
    Cause.GARBAGE: "The memory is unreachable, and comes back when the garbage collector runs.",
    Cause.ALLOCATOR: (
        "The code frees this memory. The allocator keeps it for reuse, so a maintainer who looks "
        "for what was never freed will find nothing."
    ),
    Cause.FILE_PAGES: (
        "These are pages of mapped files. RSS counts them, but the kernel drops them when it needs room, "
        "and they cannot exceed the size of the files."
    ),
}


def subject(result: Result) -> str:
    if result.library:
        return " ".join(filter(None, [result.library, release_text(result)]))
    return f"{result.case}.py:{result.variant}"


def release_text(result: Result) -> str | None:
    """Local code may carry the number of a release, and is not that release."""
    spec = result.environment.stack if result.environment else None
    names = [result.library or "", spec.library.package if spec and spec.library else ""]
    is_local = any(same_package(local.name, name) for name in names for local in local_packages(result))
    return f"{result.release or ''} (local code)".lstrip() if is_local else result.release


def source_folders(inputs: ReportInputs) -> list[str]:
    """A sentence for each library that ran from a source folder, unless the result lists it as local."""
    listed = {package.name for package in local_packages(inputs.result)}
    sentences = []
    for checkout in inputs.checkouts:
        if checkout.package not in listed:
            instead = f", in place of the installed {checkout.package}" if checkout.package else ""
            sentences.append(
                f"{checkout.module} was imported from a source folder, as {checkout.origin.text}{instead}."
            )
    return sentences


def steadiness(result: Result) -> str:
    """The first finding's rate in each half of the collected samples. A filling cache slows down."""
    assert result.series
    finding = result.leak_findings[0]
    points = signal_curve(result.series, finding.signal)
    halves = (points[0], points[len(points) // 2]), (points[len(points) // 2], points[-1])
    return ", then ".join(
        f"{describe.quantity((after - before) / (end - start), finding.unit)} "
        f"{each(result.step.name)} from {start:,.0f} to {end:,.0f}"
        for (start, before), (end, after) in halves
        if end > start
    )


def why_not_a_leak(result: Result) -> str:
    assert result.judgement
    if result.verdict is Verdict.INCONCLUSIVE:
        return "The run ended before it could tell a leak from a cache that is still filling."
    if result.cause is None:
        steps = counted(result.steps, result.step.name)
        return f"Nothing grew: in {steps}, lasting growth was {describe.rate_text(result)}."
    if describe.is_block_being_filled(result.judgement.findings[0]):
        return "Nothing new is allocated. One block is being filled, and the growth ends when it is full."
    return _NOT_A_LEAK.get(result.cause, "The growth ended, or was given back.")


def remedy(result: Result) -> str:
    return to_do(result) or _NO_GROWTH


def reasons_not_to_file(inputs: ReportInputs) -> list[str]:
    reasons, script = [], inputs.reproduction
    if script is None and not inputs.shown:
        reasons.append(f"There is no repro.py: {inputs.no_script}")
    elif script and not inputs.reproduced:
        ending = (
            "it had to be stopped" if script.trial.status is None else f"exit status {script.trial.status}"
        )
        reasons.append(
            f"repro.py did not show the leak when it was run on its own ({ending}). It runs without your "
            "data files, so check that the workload makes its own data."
        )
        if masked_in_code(inputs):
            reasons.append(
                "Secrets in repro.py or its modules were replaced by placeholders, which may be what stops "
                "it. Have the workload read them from the environment, or do without them."
            )
    if inputs.control and inputs.control.leaks:
        reasons.append(f"The control, {inputs.control.variant}, leaks too, so it does not isolate the cause.")
    if inputs.accused and inputs.fixed_in:
        reasons.append(f"{inputs.accused.name} {inputs.fixed_in} does not leak: upgrade rather than report.")
    if inputs.bisected and inputs.bisected.is_fix:
        reasons.append("A later commit has fixed the leak: use that code rather than report.")
    first = main_holder(inputs.result)
    if first and is_held_by_the_caller(inputs.result) and not (inputs.case or inputs.shown):
        reasons.append(
            f"{first.path} holds this memory, and it is in your own code, not in a library's. "
            f"{for_holder(first, inputs.result)}"
        )
    if inputs.case and inputs.case.spec.fault == "caller":
        reasons.append("The calling code holds this memory, not the library: apply the workaround.")
    return reasons


def what_was_masked(kinds: Collection[str]) -> str:
    """Names kinds and variables, and never a value. It is empty if nothing was masked."""
    if not kinds:
        return ""
    names = [f"the value of `{kind[1:]}`" if kind.startswith("$") else kind for kind in sorted(kinds)]
    return f"These kinds of secret were masked: {', '.join(names)}."


def cautions(inputs: ReportInputs) -> list[str]:
    """What the person who files should know, and the maintainer need not."""
    found, script = [], inputs.reproduction
    if script and script.neighbours.helpers:
        names = ", ".join(sorted({path.parts[0] for path in script.neighbours.helpers}))
        found.append(f"repro.py is not self-contained. Read and attach what was copied beside it: {names}.")
    if script and script.pins.local:
        names = ", ".join(script.pins.local)
        found.append(
            f"repro.py cannot install these packages, because no package index has them: {names}. Say in "
            "the issue where to get them."
        )
    if script and inputs.control and len(script.loops) == 1:
        why = inputs.control.reason or "It needs another stack."
        found.append(f"The control, {inputs.control.variant}, is not in repro.py. {why}")
    if inputs.unaffected_trial and inputs.unaffected_trial[1].status != 0:
        found.append(f"repro.py does not exit 0 on {inputs.unaffected_trial[0]}, which is unaffected.")
    if inputs.accused and inputs.accused.version and not inputs.accused.is_local:
        tried = next((result for result in inputs.releases if result.release == inputs.newest), None)
        if not (tried and tried.decided):
            why = (
                (tried.reason or "It was inconclusive.")
                if tried
                else "Its releases could not be listed from the package index."
            )
            found.append(f"It is not known whether the newest {inputs.accused.name} leaks too. {why}")
    return found


def attribution_notes(inputs: ReportInputs) -> list[str]:
    found, leaks = inputs.attribution, inputs.result.leak_findings
    notes = list(found.notes)
    traced = sum(site.bytes_per_step for site in found.sites)
    measured = inputs.result.bytes_per_step
    if found.steps and not (found.sites or found.threads or found.descriptors or found.processes):
        notes.append("No call stack grew steadily in the traced steps.")
    elif leaks[0].cause in (Cause.CUDA, Cause.PINNED):
        notes.append(
            "Memory allocated through CUDA is not traced. These call stacks allocate the host objects that "
            "own it."
        )
    elif found.sites and leaks[0].cause in (Cause.HEAP, Cause.PYTHON_OBJECTS) and measured > 0:
        if traced < measured / 2:
            notes.append(
                f"These call stacks account for only {traced / measured:.0%} of the measured growth."
            )
        elif traced > 2 * measured:
            notes.append(
                "These call stacks add up to more than the measured growth, because some of their "
                "allocations replace memory that was allocated before tracing began."
            )
    return notes
