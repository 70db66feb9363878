"""Starts a case from a template that runs as it is."""

import shutil
from pathlib import Path
from string import Template

from leakbench.catalog import case_folders
from leakbench.catalog.names import IDENTIFIER
from leakbench.errors import UsageError
from leakbench.files import unwritable

TEMPLATE = Path(__file__).parent / "template"
FILES = ("workload.py", "README.md", "case.toml")  # case.toml makes the folder a case, so it comes last


def write_case(name: str, parent: Path) -> Path:
    """Creates the folder `name` in `parent`, whole or not at all."""
    if not IDENTIFIER.fits(name):
        raise UsageError(
            f"{name!r} is not a case's name. Use a letter, then letters, digits and underscores. "
            "The case is written in the current folder."
        )
    if existing := case_folders().get(name):
        raise UsageError(f"There is already a case named {name}, in {existing}. Choose another name.")
    folder = parent / name
    try:
        folder.mkdir()
    except FileExistsError:
        raise UsageError(f"{folder} already exists. Choose another name, or move it away.") from None
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        for file in FILES:
            text = Template((TEMPLATE / file).read_text(encoding="utf-8")).substitute(name=name)
            (folder / file).write_text(text, encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise unwritable(folder, error) from error
    return folder
