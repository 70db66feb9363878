"""Reads the cases that an audit needs. Parsing them all would take a third of its time."""

import re
from collections.abc import Collection
from pathlib import Path

from leakbench.catalog import Case, case_folders, read_case
from leakbench.catalog.aliases import library_key
from leakbench.catalog.find import BUILT_IN, CASE_FILE_LIMIT_BYTES
from leakbench.errors import UsageError
from leakbench.files import read_limited

_LIBRARY = re.compile(rb"""library["']?\s*=\s*["']+([\w.-]+)""")


def cases_about(libraries: Collection[str]) -> tuple[list[Case], list[UsageError]]:
    """Those that may be about these library keys, and what is wrong with any that cannot be read."""
    cases, errors = [], []
    built_in = BUILT_IN.resolve()
    for folder in case_folders().values():
        try:
            # A user's own case is always read, so that a mistake in it does not go unnoticed.
            if folder.parent != built_in or _names_any(folder, libraries):
                cases.append(read_case(folder))
        except UsageError as error:
            errors.append(error)
    return cases, errors


def _names_any(folder: Path, libraries: Collection[str]) -> bool:
    named = _LIBRARY.findall(read_limited(folder / "case.toml", CASE_FILE_LIMIT_BYTES))
    return any(library_key(name.decode()) in libraries for name in named)
