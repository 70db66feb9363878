"""The phrases that describe a result: its verdict, its findings and its rates."""

import shlex

from leakbench.catalog import Evidence, Step
from leakbench.model.judgement import Finding
from leakbench.model.pools import BY_COUNTER
from leakbench.model.series import MAIN
from leakbench.model.terms import Cause, Device, Verdict
from leakbench.results.packages import local_packages
from leakbench.results.runs import Result, Run
from leakbench.text.causes import CAUSES
from leakbench.text.processes import with_parents, with_scripts
from leakbench.text.watched import span_text
from leakbench.units import HOUR_S, format_bytes
from leakbench.wording import counted, each


def quantity(value: float, unit: str) -> str:
    if unit == "bytes":
        return format_bytes(value)
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    singular = {"processes": "process", "entries": "entry"}.get(unit, unit.removesuffix("s"))
    return f"{number} {singular if number == '1' else unit}"


def per_step(value: float, unit: str, step: Step) -> str:
    """For example "8,192 B per batch, 256 B per transaction"."""
    return ", ".join(_per_step_parts(value, unit, step))


def _per_step_parts(value: float, unit: str, step: Step) -> list[str]:
    parts = [f"{quantity(value, unit)} {each(step.name)}"]
    if step.item and step.items > 1 and unit == "bytes":
        parts.append(f"{quantity(value / step.items, unit)} {each(step.item)}")
    return parts


def unit_of(run: Run) -> tuple[Step, float]:
    """The unit that the run's rates are shown per, and the factor that converts its stored rates to it."""
    return (run.step, 1) if isinstance(run, Result) else (Step(name="hour"), HOUR_S)


def is_block_being_filled(finding: Finding) -> bool:
    """Such as a replay buffer from np.zeros, whose pages take up memory only once they are written."""
    in_pages = finding.signal in ("mapped_resident", "rss_shared")
    return finding.verdict is Verdict.BOUNDED and finding.foreseen and in_pages


def finding_text(finding: Finding, run: Run, names_main: bool = True) -> str:
    """Without `names_main`, it says where the growth is only if that is not just the main process."""
    where = f" in {with_parents(finding.processes, finding.roles)}"
    if not isinstance(run, Result):
        where = f" in {with_scripts(finding.processes, run.series)}"
    if not names_main and list(finding.processes.parents) == [MAIN]:
        where = ""
    when = f", {span_text(finding.span)}" if finding.span else ""
    return f"{_what_grew(finding, run)}{where}: {_how_much(finding, run)}{when}"


def _what_grew(finding: Finding, run: Run) -> str:
    if is_block_being_filled(finding):
        return "a block that was allocated once"
    if finding.cause is Cause.UNCOUNTED and run.series and run.series.is_from_outside:
        return "anonymous memory"
    pool = BY_COUNTER.get(finding.signal)
    # A result of a later release may have a cause that this one has no words for.
    what = CAUSES[finding.cause].what if finding.cause in CAUSES else str(finding.cause)
    if pool and pool.name:
        what += f" ({pool.name})"
    if finding.cause is Cause.PYTHON_OBJECTS and finding.signal in ("heap", "rss_anonymous"):
        what += " and the buffers that they hold"
    return what


def _how_much(finding: Finding, run: Run) -> str:
    if finding.rate is not None and finding.amount is None:
        step, scale = unit_of(run)
        return per_step(scale * finding.rate.value, finding.unit, step)
    amount = quantity(finding.amount or 0, finding.unit)
    if is_block_being_filled(finding):
        return f"still filling, up to {amount}"
    if finding.foreseen:
        return f"will level off at {amount}"
    if finding.cause is Cause.CACHE and not finding.span:
        return f"levelled off at {amount}"
    return f"grew by {amount}"


def rate_text(result: Result) -> str:
    """The one number that goes with the verdict, short enough for a table."""
    return ", ".join(rate_parts(result))


def rate_parts(result: Result) -> list[str]:
    """The same in pieces, between which a narrow cell may break the line."""
    judgement, per = result.judgement, each(result.step.name)
    if judgement is None:
        return []
    if judgement.verdict is Verdict.FLAT:
        floor = format_bytes(judgement.floor or 0)
        finer = format_bytes(judgement.counted_floor) if judgement.counted_floor else floor
        if finer == floor:
            return [f"under {floor} {per}"]
        return [f"under {finer} {per} in the heap", f"{floor} elsewhere"]
    if not judgement.findings:
        return []
    first = judgement.findings[0]
    if first.rate is None or first.amount is not None:
        return [f"+{quantity(first.amount or 0, first.unit)}"]
    in_bytes = _per_step_parts(result.bytes_per_step, "bytes", result.step)
    if first.unit == "bytes":
        return in_bytes
    handles = quantity(first.rate.value, first.unit)
    if any(other.rate and other.unit == "bytes" for other in judgement.findings):
        return [f"{handles} and {in_bytes[0]}", *in_bytes[1:]]
    return [f"{handles} {per}"]


def verdict_text(result: Run) -> str:
    """For example "leak (heap)", "flat" or "skipped"."""
    if result.verdict is None:
        return "skipped" if result.skipped else "error"
    return f"{result.verdict} ({result.cause})" if result.cause else str(result.verdict)


def outcome_text(result: Result) -> str:
    """For example "leak (heap), 8,192 B per batch", or "error" and the reason."""
    if result.verdict is Verdict.INCONCLUSIVE:
        return f"inconclusive after {counted(result.steps, 'step')}"
    if result.verdict is None:
        return f"{verdict_text(result)}: {result.reason}"
    text = ", ".join(filter(None, [verdict_text(result), rate_text(result)]))
    return f"{text}. {result.reason}" if result.reason else text


def run_command(case: str, variant: str, release: str | None, device: Device) -> str:
    """What a user types to take this measurement."""
    words = ["leakbench", "run", f"{case}:{variant}", *(["--release", release] if release else [])]
    return shlex.join(words if device is Device.CPU else [*words, "--device", device])


def expectation_text(result: Result) -> str:
    if result.expectation is None:
        return ""
    verdicts = set(result.expectation.verdicts)
    text = "no leak" if len(verdicts - {Verdict.LEAK}) > 2 else " or ".join(result.expectation.verdicts)
    if result.expectation.evidence:
        text += f", {evidence_text(result.expectation.evidence)}"
    return text if result.expectation.verified else f"{text} (unverified)"


def evidence_text(evidence: Evidence) -> str:
    """For example "lost, made in txn_begin"."""
    parts = [
        evidence.cause and f"cause {evidence.cause}",
        evidence.holder and f"held by {evidence.holder}",
        evidence.lost and "lost",
        evidence.function and f"made in {evidence.function}",
    ]
    return ", ".join(part for part in parts if part)


def local_code(result: Result) -> list[str]:
    """A sentence for each package that is no published release."""
    return [
        f"{package.name} {package.version} is not a published release, but {package.origin_text}."
        for package in local_packages(result)
    ]
