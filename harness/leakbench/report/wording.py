"""The sentences of a report that depend on what was measured. They are plain text, not Markdown."""

from packaging.version import Version

from leakbench.catalog.names import same_package
from leakbench.report.dossier import Dossier
from leakbench.results import Result, describe
from leakbench.results.curves import signal_curve
from leakbench.results.packages import local_packages
from leakbench.results.summary import to_do
from leakbench.terms import Cause, Verdict
from leakbench.units import GIB, format_bytes, format_duration
from leakbench.verdict.remedies import RUN_LONGER
from leakbench.wording import counted, each

_HANDLE_LIMITS = {"descriptors": 1024, "threads": 1000, "processes": 1000, "mappings": 65_530}
_NOT_A_LEAK = {
    Cause.CACHE: "Live memory grew, and has a limit or has levelled off. A leak would go on growing.",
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
    is_local = any(same_package(one.name, name) for name in names for one in local_packages(result))
    return f"{result.release or ''} (local code)".lstrip() if is_local else result.release


def title(dossier: Dossier) -> str:
    result, step = dossier.result, dossier.result.step
    first, rate = result.leak_findings[0], describe.rate_text(result)
    if first.unit == "bytes" and step.item and result.bytes_per_step:
        rate = f"{format_bytes(result.bytes_per_step / step.items)} {each(step.item)}"
    about = dossier.case and (dossier.case.variant(dossier.target.variant).about or dossier.case.spec.title)
    return f"{subject(result)} leaks {rate}" + (f". {about.rstrip('.')}" if about else "")


def interval(result: Result) -> str | None:
    rate = result.judgement and result.judgement.growth
    if not rate or all(finding.unit != "bytes" for finding in result.leak_findings):
        return None
    ends = f"{format_bytes(rate.low)} to {format_bytes(rate.high)} {each(result.step.name)}"
    return (
        f"live memory grows by {describe.per_step(rate.value, 'bytes', result.step)} (95% interval: {ends})"
    )


def long_run(result: Result) -> str:
    assert result.judgement
    step, seconds = result.step, result.judgement.seconds_per_step
    leaks = result.leak_findings
    rates = {one.unit: one.rate.value for one in leaks if one.rate and one.unit in _HANDLE_LIMITS}
    limits = {unit: float(_HANDLE_LIMITS[unit]) for unit in rates}
    if any(one.unit == "bytes" for one in leaks) and result.bytes_per_step > 0:
        rates["bytes"], limits["bytes"] = result.bytes_per_step, 16 * GIB
    if not rates:
        rates, limits = {one.unit: one.rate.value for one in leaks[:1] if one.rate}, {leaks[0].unit: 10**8}
    unit = min(rates, key=lambda unit: limits[unit] / rates[unit])
    steps = int(float(f"{max(1, limits[unit] / rates[unit]):.3g}"))
    totals = (describe.quantity(limits[unit] / rates[unit] * rate, one) for one, rate in rates.items())
    text = f"{' and '.join(totals)} after {counted(steps, step.name)}"
    return (
        f"{text}, which would take {format_duration(steps * seconds)} at this script's pace"
        if seconds
        else text
    )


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
    return _NOT_A_LEAK.get(result.cause, "The growth ended, or was given back.")


def remedy(result: Result) -> str:
    assert result.judgement
    if result.verdict is Verdict.INCONCLUSIVE:
        return RUN_LONGER
    if result.judgement.findings:
        return to_do(result)
    return "Nothing. If your real job does grow, the cause is outside this loop: try leakbench watch on it."


def fixed_in(dossier: Dossier) -> str | None:
    """The first of the newer releases from which on none that was measured leaks."""
    fixed = None
    for one in dossier.releases:
        if one.leaks:
            fixed = None
        elif one.clean and Version(one.release or "0") > Version(dossier.result.release or "0"):
            fixed = fixed or one.release
    return fixed


def reasons_not_to_file(dossier: Dossier) -> list[str]:
    reasons, script = [], dossier.reproduction
    if script is None:
        reasons.append(f"There is no repro.py: {dossier.no_script}")
    elif not dossier.reproduced:
        ending = (
            "it had to be stopped" if script.trial.status is None else f"exit status {script.trial.status}"
        )
        reasons.append(
            f"repro.py did not show the leak when it was run on its own ({ending}). It gets no files "
            "but the modules that the workload imports, so the workload must make its own data."
        )
    if dossier.control and dossier.control.leaks:
        reasons.append(
            f"The control, {dossier.control.variant}, leaks too, so it does not isolate the cause."
        )
    if fixed := fixed_in(dossier):
        reasons.append(f"{dossier.result.library} {fixed} does not leak: upgrade rather than report.")
    holders = dossier.result.judgement.holders if dossier.result.judgement else ()
    first = next((one for one in holders if one.accused), None)
    if first and first.kind == "container" and first.package is None and not dossier.case:
        reasons.append(f"{first.path} holds this memory, and it is in your own code, not in a library's.")
    if dossier.case and dossier.case.spec.fault == "caller":
        reasons.append("The calling code holds this memory, not the library: apply the workaround.")
    return reasons


def cautions(dossier: Dossier) -> list[str]:
    """What the person who files should know, and the maintainer need not."""
    found, script = [], dossier.reproduction
    if script and script.neighbours:
        names = ", ".join(sorted({path.parts[0] for path in script.neighbours}))
        found.append(f"repro.py is not self-contained. Read and attach what was copied beside it: {names}.")
    if script and script.pins.local:
        names = ", ".join(script.pins.local)
        found.append(f"No index has these, so repro.py does not pin them. Say where to get them: {names}.")
    if script and dossier.control and len(script.loops) == 1:
        why = dossier.control.reason or "It needs another stack."
        found.append(f"The control, {dossier.control.variant}, is not in repro.py. {why}")
    if dossier.unaffected_trial and dossier.unaffected_trial[1].status != 0:
        found.append(f"repro.py does not exit 0 on {dossier.unaffected_trial[0]}, which is unaffected.")
    return found


def attribution_notes(dossier: Dossier) -> list[str]:
    found, leaks = dossier.attribution, dossier.result.leak_findings
    notes = list(found.notes)
    traced = sum(site.bytes_per_step for site in found.sites)
    measured = dossier.result.bytes_per_step
    if found.steps and not (found.sites or found.threads or found.descriptors or found.processes):
        notes.append("No call stack grew steadily in the traced steps.")
    elif leaks[0].cause in (Cause.CUDA, Cause.PINNED):
        notes.append("Memory taken from CUDA is not traced. These sites hold the host objects that own it.")
    elif found.sites and leaks[0].cause in (Cause.HEAP, Cause.PYTHON_OBJECTS) and measured > 0:
        if traced < measured / 2:
            notes.append(f"These sites account for only {traced / measured:.0%} of the measured growth.")
        elif traced > 2 * measured:
            notes.append(
                "These sites add up to more than was measured: some replace memory from before the trace."
            )
    return notes
