"""What `watch` shows when the command has ended. Standard output stays the command's own."""

from operator import methodcaller
from pathlib import Path

from rich.table import Table

from leakbench.cli import terminal
from leakbench.cli.results import show_verdict
from leakbench.files import write_atomically
from leakbench.measure.series import Ending, Series
from leakbench.results import Watched, describe
from leakbench.results.curves import KINDS, curves_over_time
from leakbench.results.summary import Row, summarise
from leakbench.units import format_bytes, format_duration, time_unit
from leakbench.verdict.passive import steady_views
from leakbench.verdict.tracks import View, by_process
from leakbench.watch.outlook import Outlook

_MOST_ROWS = 12
_ENDINGS: dict[Ending | None, str] = {
    Ending.TIMEOUT: " until --timeout",
    Ending.INTERRUPTED: " until it was interrupted",
}
_COLUMNS = KINDS | {"threads": methodcaller("get", "threads"), "files": methodcaller("get", "descriptors")}
_NOT_SAVED = "not saved. To keep them, pass --json with a file that can be written."


def show(run: Watched, future: Outlook | None, store: Path | None) -> None:
    assert run.series is not None
    summary = summarise(run)
    rows = [
        Row("ran", format_duration(run.duration_s) + _ENDINGS.get(run.series.ending, "")),
        *summary.figures,
    ]
    if future:
        rows.append(Row("left", f"about {format_duration(future.seconds)} until {future.limit}"))
    if len(curve := curves_over_time(run.series)[0].points) > 1:
        peak = max(size for _, size in curve)
        rows.append(Row("resident", f"{terminal.sparkline(curve, peak / 10)}  up to {format_bytes(peak)}"))
    terminal.err.print()
    show_verdict("leakbench watch", run, terminal.err)
    terminal.show_rows([*rows, *summary.explanation, ("samples", str(store or _NOT_SAVED))], terminal.err)
    if views := steady_views(run.series):
        terminal.err.print("\nChange from the end of start-up to the last steady sample:")
        terminal.print_table(_table(run.series, views), terminal.err)


def _table(series: Series, views: list[View]) -> Table:
    commands = {process.name: process.command for process in series.processes}
    readings, last = by_process(views), views[-1][1]
    labels = [one for one, read in _COLUMNS.items() if any(read(own[-1][1]) for own in readings.values())]
    table = Table("process", *labels, box=None, pad_edge=False)
    for name in sorted(last, key=lambda name: -last[name].get("rss", 0))[:_MOST_ROWS]:
        cells = []
        for label in labels:
            values = [value for _, one in readings[name] if (value := _COLUMNS[label](one)) is not None]
            change = values[-1] - values[0] if values else 0
            text = format_bytes(change) if label in KINDS else f"{change:,}"
            cells.append("+" * (change > 0) + text if values else "unavailable")
        table.add_row(f"{name} ({commands.get(name, '?')})", *cells)
    return table


def plot(run: Watched, file: Path) -> None:
    from leakbench.report.picture import draw

    assert run.series is not None
    unit, size = time_unit(run.duration_s)
    title, curves = f"leakbench watch: {describe.verdict_text(run)}", curves_over_time(run.series, size)
    write_atomically(file, draw(curves, title, f"time ({unit}s)", "summed over the processes"))
