"""What the terminal shows. Progress goes to standard error, and results to standard output."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from textwrap import wrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from leakbench.progress import Progress
from leakbench.results import Result, describe
from leakbench.terms import Device, Verdict
from leakbench.units import format_bytes
from leakbench.verdict.curves import live_curve, seen_curve
from leakbench.verdict.model import Finding, Judgement
from leakbench.verdict.remedies import RUN_LONGER
from leakbench.wording import counted

# Names and messages are users' text: nothing in them is markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_STYLES = {Verdict.LEAK: "bold red", Verdict.INCONCLUSIVE: "bold yellow", None: "bold yellow"}
_LOG_EVERY_S = 10
_CURVE_WIDTH = 32


@contextmanager
def progress(title: str) -> Iterator[Progress]:
    """A spinner on a terminal, and a line now and then in a log."""
    if err.is_terminal:
        with err.status(Text(title), refresh_per_second=4) as status:
            yield lambda message: status.update(Text(f"{title}: {message}"))
        return
    logged = -float("inf")

    def log(message: str) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _LOG_EVERY_S:
            logged = time.monotonic()
            err.print(f"{title}: {message}")

    yield log


def sparkline(points: Sequence[tuple[float, float]], least_range: float) -> str:
    """Evenly spaced in steps. A range under `least_range` is drawn as flat as it is."""
    levels = "_.-=*#" if out.options.ascii_only else "▁▂▃▄▅▆▇█"
    (start, _), (end, _) = points[0], points[-1]
    width = min(_CURVE_WIDTH, max(2, len(points)))
    places = [start + (end - start) * index / (width - 1) for index in range(width)]
    values = [min(points, key=lambda point: abs(point[0] - place))[1] for place in places]
    low = min(values)
    span = max(max(values) - low, least_range, 1)
    return "".join(levels[round((value - low) / span * (len(levels) - 1))] for value in values)


def title_of(result: Result) -> str:
    release = f" on {result.library} {result.release}" if result.release else ""
    return f"{result.name}{release}{', CUDA' if result.device is Device.CUDA else ''}"


def show_lines(title: str, result: Result, rows: Sequence[tuple[str, str]], console: Console = out) -> None:
    console.print(
        Text.assemble(f"{title}: ", (describe.verdict_text(result), _STYLES.get(result.verdict, "bold")))
    )
    for label, text in rows:
        lines = text.splitlines()
        if console.is_terminal:
            width = max(20, console.width - 11)
            lines = [
                part
                for line in lines
                for part in wrap(line, width, break_long_words=False, break_on_hyphens=False)
            ]
        console.print(f"  {label:<9}" + ("\n" + " " * 11).join(lines))


def show_result(result: Result) -> None:
    rows = _measured_rows(result, result.judgement) if result.judgement else [("reason", result.reason or "")]
    if result.expectation and result.verdict and result.verdict not in result.expectation.verdicts:
        rows.append(("expected", describe.expectation_text(result)))
    show_lines(title_of(result), result, rows)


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
        if any(finding.rate and finding.unit == "bytes" for finding in judgement.findings):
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
            rows.append((label, f"{sparkline(curve, least)}  {figures}"))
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
    print_table(table)


def print_table(table: Table, console: Console = out) -> None:
    """In a log or a pipe, each row stays on one line."""
    width = console.width if console.is_terminal else 1000
    Console(file=console.file, width=width, markup=False, highlight=False, emoji=False).print(table)
