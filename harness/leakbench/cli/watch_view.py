"""What `watch` shows when the command has ended. Standard output stays the command's own."""

from collections.abc import Iterable
from pathlib import Path

from rich.table import Table

from leakbench.catalog import Step
from leakbench.cli import result_view, terminal
from leakbench.files import write_atomically
from leakbench.measure.series import Ending, Reading, Series
from leakbench.results import Result, describe
from leakbench.terms import Verdict
from leakbench.units import HOUR_S, format_bytes, format_duration, time_unit
from leakbench.verdict.curves import resident_bytes
from leakbench.verdict.model import Judgement
from leakbench.verdict.passive import steady_views
from leakbench.verdict.tracks import by_process
from leakbench.watch.kinds import KINDS, tree_curves
from leakbench.watch.outlook import Outlook

_HOUR = Step(name="hour")
_MOST_ROWS = 12
_ENDINGS: dict[Ending | None, str] = {
    Ending.TIMEOUT: "until --timeout",
    Ending.INTERRUPTED: "until it was interrupted",
}
_CAVEAT = (
    "Nothing was collected or trimmed, so garbage awaiting collection and a cache that is still filling "
    "look like a leak{}. To tell them apart, put one step in a function and run `leakbench check "
    "FILE.py:FUNCTION`: it collects, trims, and runs on while in doubt."
)


def show(result: Result, future: Outlook | None, store: Path | None) -> None:
    judgement, series = result.judgement, result.series
    assert judgement is not None and series is not None
    rows = [("failed", result.reason)] if result.reason else []
    rows.append(
        ("ran", f"{format_duration(result.duration_s or 0)} {_ENDINGS.get(series.ending, '')}".rstrip())
    )
    rows += _rate_rows(judgement, future)
    if len(curve := [(s.time_s, resident_bytes(s.seen)) for s in series.samples]) > 1:
        peak = max(size for _, size in curve)
        rows.append(("resident", f"{terminal.sparkline(curve, peak / 10)}  up to {format_bytes(peak)}"))
    rows += result_view.finding_rows(
        judgement, lambda finding: describe.finding_text(finding, _HOUR, HOUR_S), "Watch it for longer."
    )
    if judgement.verdict in (Verdict.LEAK, Verdict.INCONCLUSIVE) and judgement.findings:
        blind = ", as does memory that the allocator keeps" if "heap" in judgement.unavailable else ""
        rows.append(("caveat", _CAVEAT.format(blind)))
    terminal.err.print()
    result_view.show_verdict("leakbench watch", result, terminal.err)
    rows.append(
        ("samples", str(store or "not saved. To keep them, pass --json with a file that can be written."))
    )
    terminal.show_rows(rows, terminal.err)
    if views := steady_views(series):
        terminal.err.print("\nChange from the end of start-up to the last steady sample:")
        terminal.print_table(_table(series, by_process(views), views[-1][1].keys()), terminal.err)


def _rate_rows(judgement: Judgement, future: Outlook | None) -> list[tuple[str, str]]:
    rate, floor = judgement.bytes_per_step, judgement.floor_bytes_per_step
    rows = []
    if rate and judgement.verdict is Verdict.LEAK:
        low, value, high = (format_bytes(HOUR_S * one) for one in (rate.low, rate.value, rate.high))
        rows.append(("rate", f"{value} an hour (95%: {low} to {high})"))
    elif floor is not None and judgement.verdict is not Verdict.INCONCLUSIVE:
        rows.append(("rate", f"no lasting growth above {format_bytes(HOUR_S * floor)} an hour"))
    if future:
        rows.append(("left", f"about {format_duration(future.seconds)} until {future.limit}"))
    return rows


def _table(series: Series, readings: dict[str, list[tuple[float, Reading]]], names: Iterable[str]) -> Table:
    commands = {process.name: process.command for process in series.processes}
    kinds = [kind for kind in KINDS if any(kind.read(own[-1][1]) for own in readings.values())]
    table = Table("process", *(kind.label for kind in kinds), box=None, pad_edge=False)
    for name in sorted(names, key=lambda name: -(readings[name][-1][1].rss or 0))[:_MOST_ROWS]:
        cells = []
        for kind in kinds:
            values = [value for _, reading in readings[name] if (value := kind.read(reading)) is not None]
            change = values[-1] - values[0] if values else 0
            text = format_bytes(change) if kind.unit == "bytes" else f"{change:,}"
            cells.append("+" * (change > 0) + text if values else "unavailable")
        table.add_row(f"{name} ({commands.get(name, '?')})", *cells)
    return table


def plot(result: Result, file: Path) -> None:
    from leakbench.report.plot import Curve, draw_curves

    assert result.series is not None
    unit, size = time_unit(result.duration_s or 0)
    curves = [
        Curve(label, [(time_s / size, value) for time_s, value in points], dashed=label == "RSS")
        for label, points in tree_curves(result.series).items()
    ]
    title = f"leakbench watch: {describe.verdict_text(result)}"
    write_atomically(file, draw_curves(curves, title, f"time ({unit}s)", "summed over the processes"))
