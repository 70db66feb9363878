"""What `watch` stores and shows, while it runs and at its end. Standard output stays the command's own."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from operator import methodcaller
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from leakbench.cli import terminal
from leakbench.cli.results import verdict_line
from leakbench.errors import LeakbenchError
from leakbench.files import is_stream
from leakbench.model.judgement import ProcessNames
from leakbench.model.series import Series
from leakbench.results import Watched, write_results
from leakbench.results.grounds import blamed_container
from leakbench.text.attaching import attach_notes
from leakbench.text.curves import KINDS, curves_over_time
from leakbench.text.processes import with_scripts
from leakbench.text.summary import Row, summarise
from leakbench.units import format_bytes, format_duration
from leakbench.verdict.lives import is_restarted, lives_of

_MOST_ROWS = 12
_COLUMNS = KINDS | {"threads": methodcaller("get", "threads"), "files": methodcaller("get", "descriptors")}
_NOT_SAVED = "not saved. To keep them, pass --json with a file that can be written."
_NEWS = ("largest", "held by", "made at")
_NOT_LIVE = ("to do", "caveat")


class Store:
    """Writes the result file. If that fails, it only warns, so that the job and the verdict survive."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.is_written = False
        self._warned = False
        self._warned_at_the_end = False

    def write(self, run: Watched) -> None:
        """A pipe can take only one result, so it waits for `finish`."""
        if not is_stream(self.file):
            self._write(run)

    def finish(self, run: Watched) -> None:
        if is_stream(self.file):
            self._write(run)

    def _write(self, run: Watched) -> None:
        try:
            write_results(self.file, [run])
            self.is_written = True
        except LeakbenchError as error:
            if not (self._warned and run.running) and not self._warned_at_the_end:
                terminal.err.print(f"leakbench: {error}")
            self.is_written, self._warned, self._warned_at_the_end = False, True, not run.running


@contextmanager
def live(store: Store) -> Iterator[Callable[[Watched], None]]:
    """Yields a listener that saves each interim verdict, and shows it if there is a terminal."""
    command = f"leakbench show {shlex.quote(str(store.file))}"
    hint = f"Ctrl-C stops watching and leaves the job running. `{command}` prints the verdict so far."
    said: set[str] = set()
    with Live(console=terminal.err, transient=True, auto_refresh=False) as view:

        def listen(run: Watched) -> None:
            store.write(run)
            if terminal.err.is_terminal:
                rows = [*(row for row in _rows(run) if row.label not in _NOT_LIVE), Row("note", hint)]
                lines = map(Text, terminal.row_lines(rows, terminal.err))
                view.update(Group(_title(run), *lines, *_changes(run)), refresh=True)
            elif run.running:
                _log_news(run, hint, said)

        yield listen


def _log_news(run: Watched, hint: str, said: set[str]) -> None:
    """A log gets the first answer of each kind as it comes, and not every change of its figures."""
    rows = [row for row in summarise(run).explanation if row.label in _NEWS and row.label not in said]
    if not blamed_container(run):
        rows = [row for row in rows if row.label != "held by"]
    notes = attach_notes(run.judgement, run.series) if run.judgement and run.series else []
    for sentence in (hint, *notes):
        if sentence not in said:
            terminal.err.print(f"leakbench: {sentence}")
    if rows:
        terminal.err.print(f"leakbench: so far, after {format_duration(run.duration_s)}:")
        terminal.show_rows(rows, terminal.err)
    said.update([hint, *notes, *(row.label for row in rows)])


def show(run: Watched, console: Console, store: Store | None = None) -> None:
    rows = _rows(run)
    if run.running and run.started:
        age_s = (datetime.now(timezone.utc) - run.started).total_seconds() - run.duration_s
        rows.insert(1, Row("written", f"{format_duration(age_s)} ago, while the job was being watched"))
    if store:
        rows.append(Row("samples", str(store.file) if store.is_written else _NOT_SAVED))
    console.print(_title(run))
    terminal.show_rows(rows, console)
    for part in _changes(run):
        terminal.print_table(part, console) if isinstance(part, Table) else console.print(part)


def _title(run: Watched) -> Text:
    return verdict_line("leakbench watch", run) + Text(" so far" if run.running else "")


def _rows(run: Watched) -> list[Row]:
    summary, chart = summarise(run), []
    if run.series and len(curve := curves_over_time(run.series)[0].points) > 1:
        peak = max(size for _, size in curve)
        chart = [Row("resident", f"{terminal.sparkline(curve, peak / 10)}  up to {format_bytes(peak)}")]
    return [*summary.figures, *chart, *summary.explanation]


def _changes(run: Watched) -> list[Text | Table]:
    balance = run.judgement.balance if run.judgement else ()
    table = run.series and _table(run.series, until_s=balance[0].until if balance else 0)
    return [Text("\nChange in each process after its start-up:"), table] if table and table.rows else []


def _table(series: Series, until_s: float) -> Table:
    """Lists the processes that were judged, starting with those that grew most.

    A process's shutdown counts as far as the balance goes, which is `until_s`.
    """
    everyone = lives_of(series)
    lives = [life for life in everyone if life.is_long_enough and not is_restarted(life, everyone)]
    changes = {}
    for life in lives:
        judged = [*life.readings, *((at, reading) for at, reading in life.shutdown if at <= until_s)]
        values = {
            label: [value for _, reading in judged if (value := read(reading)) is not None]
            for label, read in _COLUMNS.items()
        }
        changes[life.name] = {label: own[-1] - own[0] for label, own in values.items() if own}
    readings = [life.readings[-1][1] for life in lives]
    labels = [label for label, read in _COLUMNS.items() if any(map(read, readings))]
    table = Table("process", *labels, box=None, pad_edge=False)
    for life in sorted(lives, key=lambda life: -changes[life.name].get("anonymous", 0))[:_MOST_ROWS]:
        cells = [_change_text(changes[life.name].get(label), label in KINDS) for label in labels]
        table.add_row(with_scripts(ProcessNames({life.name: None}), series), *cells)
    return table


def _change_text(change: int | None, in_bytes: bool) -> str:
    if change is None:
        return "unavailable"
    text = format_bytes(change) if in_bytes else f"{change:,}"
    return f"+{text}" if change > 0 else text
