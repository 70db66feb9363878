"""What `make bench` runs: `python scripts/bench.py [CASE...]`, in a folder that is ready for asv."""

import shlex
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from leakbench.asv.project import history_of, run_asv
from leakbench.asv.run import FAILED
from leakbench.catalog import load_case
from leakbench.cli import terminal
from leakbench.errors import Exit, LeakbenchError, gravest
from leakbench.history.store import History
from leakbench.program import exit_on_any_error, run_program
from leakbench.site.grid import Cell, GridRow, Section, sections_of
from leakbench.site.page import page_path
from leakbench.text.describe import expectation_text, outcome_text, rate_text, verdict_text

FIRST_CASES = ("jpegio_decode", "ffcv_early_break", "lmdb_workers", "petastorm_transform", "amp_o1_cpu_copy")
_STYLES = {"leak": "bold red", "failed": "red", "inconclusive": "yellow", "flat": "green"}


def bench(names: Sequence[str]) -> Exit:
    cases = [load_case(name) for name in names]
    history = History(history_of(Path()))
    status = run_asv(Path(), "run", *(f"--bench=^{case.name}\\." for case in cases)).returncode
    if status not in (0, FAILED) or run_asv(Path(), "publish").returncode:
        raise LeakbenchError("asv stopped, for the reason above.")
    page = page_path(history)
    sections = sections_of(history, cases)
    for section in sections:
        terminal.print_table(_table(section))
    cells = [cell for section in sections for cell in section.cells if _pinned(cell)]
    for cell in cells:
        if cell.result and (cell.result.failed or cell.result.unexpected):
            expected = f" (expected {expectation_text(cell.result)})" if cell.result.unexpected else ""
            terminal.out.print(
                f"{cell.scenario.name} on {cell.revision.name}: {outcome_text(cell.result)}{expected}"
            )
    print(f"\nThe page, which works offline:  {page.resolve().as_uri()}")
    print(f"With asv's dashboard beside it: {_asv_command()} preview --html-dir {page.parent} --browser")
    code = gravest(cell.result.exit_code_as_a_case for cell in cells if cell.result)
    if status == FAILED and not code:
        raise LeakbenchError(
            "Not all was measured, for asv's reasons above. Those rows are an earlier run's."
        )
    return code


def _pinned(cell: Cell) -> bool:
    return cell.revision in cell.scenario.pinned


def _table(section: Section) -> Table:
    table = Table("Variant", "Releases", "Verdict", "Growth", box=None, title_justify="left", pad_edge=False)
    table.title = Text(f"\n{section.case.name}", "bold")
    for row in (row for table in section.tables for row in table.rows):
        device = "" if row.scenario.device == "cpu" else f" ({row.scenario.device})"
        for number, alike in enumerate(_runs_of_alike(row)):
            first, last = alike[0], alike[-1]
            span = (
                first.revision.point if first is last else f"{first.revision.point} to {last.revision.point}"
            )
            table.add_row(
                "" if number else row.scenario.variant + device,
                f"{row.scenario.library} {span}",
                Text(_verdict(last), _STYLES.get(last.state, "")),
                (rate_text(last.result) if last.result else last.reason) or "",
            )
    return table


def _runs_of_alike(row: GridRow) -> list[list[Cell]]:
    cells = [cell for cell in row.cells if cell and _pinned(cell)]
    return [list(alike) for _, alike in groupby(cells, key=_verdict)]


def _verdict(cell: Cell) -> str:
    return verdict_text(cell.result) if cell.result else cell.state


def _asv_command() -> str:
    """The virtual environment need not be active."""
    beside = Path(sys.executable).with_name("asv")
    return shlex.quote(str(beside.relative_to(Path.cwd()) if beside.is_relative_to(Path.cwd()) else beside))


@exit_on_any_error()
def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"By default: {', '.join(FIRST_CASES)}.")] = None,
) -> None:
    """Run `asv run` and `asv publish` on the cases, then show the verdicts."""
    raise typer.Exit(bench(cases or FIRST_CASES))


if __name__ == "__main__":
    run_program(lambda: typer.run(main))
