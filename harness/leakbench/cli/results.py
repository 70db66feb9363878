"""Shows results on the terminal, and stores them, as they come."""

import sys
from bisect import insort
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rich.table import Table
from rich.text import Text

from leakbench.batch import Batch
from leakbench.catalog import Target
from leakbench.cli import terminal
from leakbench.errors import MachineError
from leakbench.files import check_writable, is_stream
from leakbench.model.terms import Device, Settings, Verdict
from leakbench.results import Boundary, Result, Run, write_results
from leakbench.runner import Interrupted
from leakbench.text import describe
from leakbench.text.curves import live_curve, seen_curve
from leakbench.text.summary import Row, summarise
from leakbench.units import format_bytes

_STYLES = {Verdict.LEAK: "bold red", Verdict.INCONCLUSIVE: "bold yellow", None: "bold yellow"}


def verdict_line(title: str, run: Run) -> Text:
    return Text.assemble(f"{title}: ", (describe.verdict_text(run), _STYLES.get(run.verdict, "bold")))


def show_result(result: Result) -> None:
    release = f" on {result.library} {result.release}" if result.release else ""
    device = ", CUDA" if result.device is Device.CUDA else ""
    terminal.out.print(verdict_line(f"{result.name}{release}{device}", result))
    summary = summarise(result)
    terminal.show_rows([*summary.figures, *_curves(result), *summary.explanation])


def _curves(result: Result) -> Iterator[Row]:
    if not (result.judgement and result.series):
        return
    if len(live := live_curve(result.series)) > 1:
        line = terminal.sparkline(live, (result.judgement.floor or 0) * result.steps)
        grown_bytes = live[-1][1]
        sign = "+" if grown_bytes >= 0 else ""
        yield Row("live", f"{line}  {sign}{format_bytes(grown_bytes)}")
    if len(seen := seen_curve(result.series)) > 1:
        line = terminal.sparkline(seen, seen[0][1] / 10)
        yield Row("resident", f"{line}  {format_bytes(seen[0][1])} to {format_bytes(seen[-1][1])}")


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


class Recording:
    """Collects the results for --json. The file is rewritten after each one, so a killed run keeps them."""

    def __init__(self, json: Path | None) -> None:
        check_writable(json)
        self.results: list[Result] = []
        self.boundary: Boundary | None = None
        self._json = json

    def add(self, *results: Result, at: int = sys.maxsize) -> None:
        self.results[at:at] = results
        self._store()

    def replace(self, result: Result, at: int) -> None:
        self.results[at] = result
        self._store()

    def _store(self) -> None:
        if self._json and not is_stream(self._json):
            write_results(self._json, self.results)

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        """A pipe is written only here. A failure before the first result leaves an earlier file alone."""
        if self._json and (failure is None or (self.results and is_stream(self._json))):
            write_results(self._json, self.results, self.boundary)


def measure_all(
    targets: Sequence[Target], settings: Settings, json: Path | None, jobs: int | None = None
) -> list[Result]:
    """Results are shown as they come, and stored in the order of the targets."""
    places: list[int] = []  # of the targets that have a stored result
    unfinished: dict[int, Result] = {}  # by place: the verdicts that tracing has yet to add to
    done = 0
    with Recording(json) as recording, terminal.progress() as progress:

        def measuring(target: Target, text: str) -> None:
            count = f"[{done} of {len(targets)} done] " if len(targets) > 1 else ""
            progress(f"{count}{target.name}: {text}")

        def store(place: int, result: Result) -> None:
            if place in places:
                recording.replace(result, at=places.index(place))
            else:
                insort(places, place)
                recording.add(result, at=places.index(place))

        def before_tracing(place: int, result: Result) -> None:
            unfinished[place] = result
            with suppress(MachineError):  # it is tried again, and reported, with the whole result
                store(place, result)

        def finish(place: int, result: Result) -> None:
            unfinished.pop(place, None)
            try:  # a result that cannot be written is still shown
                store(place, result)
            finally:
                with progress.hidden():
                    show_result(result)

        try:
            for place, result in Batch(targets, settings, jobs, before_tracing).run(measuring, progress):
                done += 1
                finish(place, result)
        except KeyboardInterrupt as interruption:
            # Part of a case's run would seem to contradict the case, so only `check` keeps it.
            if isinstance(interruption, Interrupted) and len(targets) == 1 and not targets[0].library:
                unfinished[0] = interruption.result
            for place, result in list(unfinished.items()):
                finish(place, result)
            raise
    if len(targets) > 1:
        terminal.out.print()
        show_table(recording.results)
    return recording.results
