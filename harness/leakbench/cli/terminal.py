"""Drawing on the terminal. Progress goes to standard error, and results to standard output."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from textwrap import wrap
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from leakbench.masking import mask
from leakbench.wording import printable


class _TextConsole(Console):
    """Prints text literally, so that a user's names and messages cannot act as markup or escape codes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        """The stream masks too, but only after the text has been wrapped or cut to fit a column."""
        return super().render_str(mask(text), **options)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=printable(segment.text))


out = _TextConsole(soft_wrap=True)
err = _TextConsole(soft_wrap=True, stderr=True)

_FIRST_LOG_GAP_S, _LONGEST_LOG_GAP_S = 3, 10
_CURVE_WIDTH = 32


class _Progress:
    """A spinner on a terminal, and a line now and then in a log."""

    def __init__(self, title: str) -> None:
        self.spinner = err.status(Text(mask(title)), refresh_per_second=4) if err.is_terminal else None
        self._prefix = f"{title}: " if title else ""
        self._next_log_s = -float("inf")
        self._log_gap_s = _FIRST_LOG_GAP_S

    def __call__(self, message: str) -> None:
        if self.spinner:
            self.spinner.update(Text(mask(self._prefix + message)))
        elif time.monotonic() >= self._next_log_s:
            self._next_log_s = time.monotonic() + self._log_gap_s
            self._log_gap_s = min(2 * self._log_gap_s, _LONGEST_LOG_GAP_S)
            err.print(self._prefix + message)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Hides the spinner while a result is printed, or it would divert the result to standard error."""
        if self.spinner:
            self.spinner.stop()
        yield
        if self.spinner:
            self.spinner.start()


@contextmanager
def progress(title: str = "") -> Iterator[_Progress]:
    shown = _Progress(title)
    with shown.spinner or nullcontext():
        yield shown


def sparkline(points: Sequence[tuple[float, float]], least_range: float) -> str:
    """Draws the points at even intervals. The scale spans at least `least_range`, so noise looks flat."""
    levels = "_.-=*#" if out.options.ascii_only else "▁▂▃▄▅▆▇█"
    (start, _), (end, _) = points[0], points[-1]
    width = min(_CURVE_WIDTH, max(2, len(points)))
    places = [start + (end - start) * index / (width - 1) for index in range(width)]
    values = [min(points, key=lambda point: abs(point[0] - place))[1] for place in places]
    low = min(values)
    span = max(max(values) - low, least_range, 1)
    return "".join(levels[round((value - low) / span * (len(levels) - 1))] for value in values)


def show_rows(rows: Sequence[tuple[str, str]], console: Console = out) -> None:
    for text in row_lines(rows, console):
        console.print(text)


def row_lines(rows: Sequence[tuple[str, str]], console: Console) -> Iterator[str]:
    for label, text in rows:
        lines = mask(text).splitlines()
        if console.is_terminal:
            width = max(20, console.width - 11)
            lines = [
                part
                for line in lines
                for part in wrap(line, width, break_long_words=False, break_on_hyphens=False)
            ]
        yield f"  {label:<9}" + ("\n" + " " * 11).join(lines)


def print_table(table: Table, console: Console = out) -> None:
    """In a log or a pipe, each row stays on one line."""
    width = console.width if console.is_terminal else 1000
    _TextConsole(file=console.file, width=width).print(table)
