"""How a result looks on the terminal."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from leakbench.cli import terminal
from leakbench.results import Result, describe
from leakbench.results.packages import local_code
from leakbench.terms import Device, Verdict
from leakbench.units import format_bytes
from leakbench.verdict.curves import live_curve, seen_curve
from leakbench.verdict.model import Finding, Judgement
from leakbench.verdict.remedies import RUN_LONGER
from leakbench.wording import counted

_STYLES = {Verdict.LEAK: "bold red", Verdict.INCONCLUSIVE: "bold yellow", None: "bold yellow"}


def show_verdict(title: str, result: Result, console: Console = terminal.out) -> None:
    verdict = describe.verdict_text(result), _STYLES.get(result.verdict, "bold")
    console.print(Text.assemble(f"{title}: ", verdict))


def show_result(result: Result) -> None:
    rows = [("failed" if result.verdict else "reason", result.reason)] if result.reason else []
    if result.judgement and result.verdict:
        rows += _measured_rows(result, result.judgement)
    elif result.judgement:
        rows += [("before", describe.finding_text(one, result.step)) for one in result.judgement.findings]
    if result.expectation and result.verdict and result.verdict not in result.expectation.verdicts:
        rows.append(("expected", describe.expectation_text(result)))
    rows += [("code", text) for text in local_code(result)]
    release = f" on {result.library} {result.release}" if result.release else ""
    show_verdict(f"{result.name}{release}{', CUDA' if result.device is Device.CUDA else ''}", result)
    terminal.show_rows(rows)


def finding_rows(
    judgement: Judgement, text: Callable[[Finding], str], run_longer: str
) -> list[tuple[str, str]]:
    rows = []
    if judgement.findings:
        first, *others = judgement.findings
        rows.append(("cause", text(first)))
        rows += [("also", f"{other.verdict}, {text(other)}") for other in others]
    rows += [("note", note) for note in judgement.notes]
    if judgement.verdict is Verdict.INCONCLUSIVE:
        rows.append(("to do", run_longer))
    elif judgement.findings:
        rows.append(("to do", judgement.findings[0].remedy))
    return rows


def _measured_rows(result: Result, judgement: Judgement) -> list[tuple[str, str]]:
    assert result.series is not None
    step, rate, floor = result.step, judgement.bytes_per_step, judgement.floor_bytes_per_step or 0
    steps = counted(result.series.steps, step.name)
    rows = []
    if rate and judgement.verdict in (Verdict.LEAK, Verdict.INCONCLUSIVE):
        interval = f"95%: {format_bytes(rate.low)} to {format_bytes(rate.high)}"
        if any(one.rate and one.amount is None and one.unit == "bytes" for one in judgement.findings):
            rows.append(("rate", f"{describe.per_step(rate.value, 'bytes', step)} ({interval})"))
        rows.append(("run", f"still growing after {steps}; floor {describe.per_step(floor, 'bytes', step)}"))
    elif rate:
        rows.append(
            ("rate", f"no lasting growth above {describe.per_step(floor, 'bytes', step)}, in {steps}")
        )
    for label, curve in (("live", live_curve(result.series)), ("resident", seen_curve(result.series))):
        if len(curve) > 1:
            change = curve[-1][1] - curve[0][1]
            ends = f"{format_bytes(curve[0][1])} to {format_bytes(curve[-1][1])}"
            figures = f"{'+' * (change >= 0)}{format_bytes(change)}" if label == "live" else ends
            least = floor * result.series.steps if label == "live" else curve[0][1] / 10
            rows.append((label, f"{terminal.sparkline(curve, least)}  {figures}"))
    return rows + finding_rows(judgement, lambda finding: describe.finding_text(finding, step), RUN_LONGER)


def show_table(results: Sequence[Result]) -> None:
    table = Table("case", "variant", "release", "verdict", "growth", "expected", box=None, pad_edge=False)
    for result in results:
        expected = describe.expectation_text(result)
        table.add_row(
            result.case,
            f"{result.variant}{' (CUDA)' if result.device is Device.CUDA else ''}",
            result.release,
            Text(describe.verdict_text(result), _STYLES.get(result.verdict, "")),
            describe.rate_text(result),
            Text(f"{expected}: NOT MET", "bold red") if result.unexpected else expected,
        )
    terminal.print_table(table)
