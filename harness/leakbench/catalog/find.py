"""Finds cases by their folders, and users' own functions by `FILE.py:FUNCTION`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from leakbench.catalog.case import Case
from leakbench.catalog.names import IDENTIFIER, normal_requirement
from leakbench.catalog.target import StackSpec, Target
from leakbench.catalog.validate import parse_case
from leakbench.errors import UsageError
from leakbench.files import read_limited
from leakbench.model.terms import Device
from leakbench.units import MIB
from leakbench.wording import unknown

CASE_FILE_LIMIT_BYTES = 1 * MIB
_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the cases inside the package; a checkout has them at its root.
BUILT_IN = _PACKAGE / "cases" if (_PACKAGE / "cases").is_dir() else _PACKAGE.parents[1] / "cases"


def own_roots() -> list[Path]:
    roots = filter(None, os.environ.get("LEAKBENCH_CASES", "").split(os.pathsep))
    return [Path(root).expanduser().resolve() for root in roots]


def is_built_in(case_folder: Path) -> bool:
    return case_folder.parent == BUILT_IN.resolve()


def case_folders() -> dict[str, Path]:
    """Every case's folder by name, without reading any: one bad file must not stop the others."""
    folders: dict[str, Path] = {}
    for root in dict.fromkeys([BUILT_IN.resolve(), *own_roots()]):
        if not root.is_dir():
            raise UsageError(f"LEAKBENCH_CASES names {root}, which is not a folder. Correct it or unset it.")
        files = [root / "case.toml"] if (root / "case.toml").exists() else sorted(root.glob("*/case.toml"))
        for folder in (file.parent for file in files):
            if folders.setdefault(folder.name, folder) != folder:
                raise UsageError(f"{folder} and {folders[folder.name]} have the same name. Rename one.")
    return folders


def load_case(name: str) -> Case:
    folders = case_folders()
    if name not in folders:
        raise UsageError(f"There is {unknown('case', name, folders)}")
    return read_case(folders[name])


def load_cases() -> tuple[list[Case], list[UsageError]]:
    """The cases that can be read, and what is wrong with the others."""
    cases, errors = [], []
    for folder in case_folders().values():
        try:
            cases.append(read_case(folder))
        except UsageError as error:
            errors.append(error)
    return cases, errors


def read_case(folder: Path) -> Case:
    file = folder / "case.toml"
    if not IDENTIFIER.fits(folder.name):
        raise UsageError(f"{folder}: a case's name is letters, digits and underscores. Rename the folder.")
    content = read_limited(file, CASE_FILE_LIMIT_BYTES)
    try:
        case = Case(folder.name, folder, parse_case(content))
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    if not case.workload.is_file():
        raise UsageError(f"{case.workload} is missing. Create it, with one function for each variant.")
    return case


def case_of(target: Target) -> Case | None:
    """None for a user's own function."""
    return read_case(target.file.parent) if target.library else None


def function_target(
    text: str, device: Device = Device.CPU, requirements: Sequence[str] = (), python: str | None = None
) -> Target:
    """`FILE.py:FUNCTION`. It gets a stack of its own if given requirements or a Python version."""
    path, _, function = text.rpartition(":")
    if not path or not function.isidentifier():
        raise UsageError(f"{text!r} does not name a function. Write FILE.py:FUNCTION.")
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    stack = own_spec(requirements, python)
    return Target(case=file.stem, variant=function, file=file, function=function, device=device, stack=stack)


def own_spec(requirements: Sequence[str], python: str | None) -> StackSpec | None:
    """Returns the stack that --with and --python X.Y ask for, or None if neither was given."""
    pypi = tuple(map(normal_requirement, requirements))
    return (
        StackSpec(python=python or "{}.{}".format(*sys.version_info), pypi=pypi) if pypi or python else None
    )
