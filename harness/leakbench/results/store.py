"""Reads and writes result files."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from leakbench.errors import UsageError
from leakbench.files import read_limited, write_atomically
from leakbench.results.model import FORMAT, Boundary, Result, ResultFile
from leakbench.units import MIB

RESULT_FILE_LIMIT_BYTES = 512 * MIB


class _Header(msgspec.Struct):
    format: int


def write_results(path: Path, results: Sequence[Result], boundary: Boundary | None = None) -> None:
    write_atomically(path, msgspec.json.encode(ResultFile(FORMAT, list(results), boundary)) + b"\n")


def read_results(path: Path) -> list[Result]:
    content = read_limited(path, RESULT_FILE_LIMIT_BYTES)
    try:
        text = content.decode("utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).format
        if version > FORMAT:
            raise UsageError(
                f"{path} is in format {version}, and this leakbench reads up to {FORMAT}. Upgrade leakbench."
            )
        return msgspec.json.decode(text, type=ResultFile).results
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged or is not a result file ({error}). Measure again.") from None
