"""Reads and writes result files."""

from collections.abc import Sequence
from pathlib import Path

from leakbench.files import read_json, write_json
from leakbench.results.model import FORMAT, Boundary, Result, ResultFile
from leakbench.terms import Verdict


class _CheckedFile(ResultFile, frozen=True):
    """Whatever compares or describes a verdict relies on its evidence being there."""

    def __post_init__(self) -> None:
        for result in self.results:
            if result.verdict and result.judgement is None:
                raise ValueError(f"{result.name} has a verdict and no judgement")
            if result.verdict is Verdict.LEAK and result.judgement and not result.judgement.findings:
                raise ValueError(f"{result.name} is a leak with no findings")


def write_results(path: Path, results: Sequence[Result], boundary: Boundary | None = None) -> None:
    write_json(path, ResultFile(FORMAT, list(results), boundary))


def read_results(path: Path) -> list[Result]:
    return read_json(path, _CheckedFile, FORMAT, "Measure again.").results
