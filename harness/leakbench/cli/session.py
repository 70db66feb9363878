"""Measures targets one after another, showing and storing each result as it comes."""

from collections.abc import Sequence
from pathlib import Path

from leakbench.catalog import Target
from leakbench.cli import result_view, terminal
from leakbench.files import check_writable, is_stream
from leakbench.results import Boundary, Result, write_results
from leakbench.runner import Settings, run_target


class Recording:
    """What --json gets. A file is rewritten after each result, so that a killed run keeps them."""

    def __init__(self, json: Path | None) -> None:
        check_writable(json)
        self.results: list[Result] = []
        self.boundary: Boundary | None = None
        self._json = json

    def add(self, *results: Result) -> None:
        self.results += results
        if self._json and not is_stream(self._json):
            write_results(self._json, self.results)

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        """A pipe is written only here. A failure before the first result leaves an earlier file alone."""
        if self._json and (failure is None or (self.results and is_stream(self._json))):
            write_results(self._json, self.results, self.boundary)


def measure_all(targets: Sequence[Target], settings: Settings, json: Path | None) -> list[Result]:
    with Recording(json) as recording:
        for number, target in enumerate(targets, 1):
            count = f"[{number}/{len(targets)}] " if len(targets) > 1 else ""
            with terminal.progress(count + target.name) as progress:
                result = run_target(target, settings, progress)
            try:  # a result that cannot be written is still shown
                recording.add(result)
            finally:
                result_view.show_result(result)
    if len(targets) > 1:
        terminal.out.print()
        result_view.show_table(recording.results)
    return recording.results
