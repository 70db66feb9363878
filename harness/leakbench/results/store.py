"""Reads and writes result files."""

from collections.abc import Sequence
from pathlib import Path

from leakbench.files import read_json, write_json
from leakbench.results.model import FORMAT, Boundary, Result, ResultFile


def write_results(path: Path, results: Sequence[Result], boundary: Boundary | None = None) -> None:
    write_json(path, ResultFile(FORMAT, list(results), boundary))


def read_results(path: Path) -> list[Result]:
    return read_json(path, ResultFile, FORMAT, "Measure again.").results
