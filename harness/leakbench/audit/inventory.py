"""Finds what to audit. A reader is imported only for its own format, because start-up time counts."""

import os
import re
import sys
from pathlib import Path

from msgspec import Struct
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName

from leakbench.audit.dependency import Dependency
from leakbench.audit.environment import describe_python, installed_packages
from leakbench.errors import UsageError

_USUAL_FILES = ("uv.lock", "poetry.lock", "pylock.toml", "requirements.txt", "environment.yml")
_NOT_READ = ("pyproject.toml", "setup.py", "setup.cfg", "pipfile", "pipfile.lock", "pixi.lock")
# Whether such a marker holds depends on what is chosen at installation.
_ABOUT_EXTRAS = re.compile(r"\b(extras?|dependency_groups)\b")


class Inventory(Struct, frozen=True):
    source: Path  # the file, or the interpreter
    dependencies: list[Dependency]
    left_out: list[Dependency] = []  # their markers do not hold


def take_inventory(file: Path | None, python: Path | None) -> Inventory:
    if file is not None and file.is_dir():
        raise _not_a_file(file)
    if file is None:
        return Inventory(python or Path(sys.executable), installed_packages(describe_python(python).path))
    name = file.name.lower()
    if name in _NOT_READ:
        raise UsageError(f"audit does not read {file.name}. Give one of {', '.join(_USUAL_FILES)}.")
    if name.endswith((".toml", ".lock")) and not name.startswith("requirements"):
        return _of_lock(file, python)
    return _of_requirements(file, python, is_for_conda=name.endswith((".yml", ".yaml")))


def other_active_environment() -> Path | None:
    """The interpreter of the shell's environment, if leakbench is installed elsewhere, as with pipx."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if prefix and Path(prefix).resolve() != Path(sys.prefix).resolve():
        return Path(prefix, "bin", "python")
    return None


def _of_lock(file: Path, python: Path | None) -> Inventory:
    """A lock serves every machine, so all of it counts unless the user names an interpreter."""
    from leakbench.audit.locks import read_lock

    if python is None:
        return Inventory(file, read_lock(file))
    return Inventory(file, *_split_by_marker(read_lock(file), describe_python(python).markers))


def _of_requirements(file: Path, python: Path | None, is_for_conda: bool) -> Inventory:
    from leakbench.audit.requirements import RequirementsReader, constrained

    reader = RequirementsReader()
    on_conda = []
    if is_for_conda:
        from leakbench.audit.conda import read_environment_file

        on_conda = read_environment_file(file, reader)
    else:
        reader.read_file(file)
    if is_for_conda and python is None:  # the file brings its own Python, so ours says nothing
        limits = [limit for limit in (*reader.required, *reader.constraints) if limit.marker is None]
        return Inventory(file, [*on_conda, *constrained(reader.required, limits)])
    markers = describe_python(python).markers
    required, left_out = _split_by_marker(reader.required, markers)
    constraints, _ = _split_by_marker(reader.constraints, markers)
    return Inventory(file, [*on_conda, *constrained(required, [*required, *constraints])], left_out)


def _split_by_marker(
    dependencies: list[Dependency], markers: dict[str, str]
) -> tuple[list[Dependency], list[Dependency]]:
    """Those that would be installed, and the others."""
    installed: list[Dependency] = []
    left_out: list[Dependency] = []
    for dependency in dependencies:
        (installed if _applies(dependency, markers) else left_out).append(dependency)
    return installed, left_out


def _applies(dependency: Dependency, markers: dict[str, str]) -> bool:
    if dependency.marker is None or _ABOUT_EXTRAS.search(str(dependency.marker)):
        return True
    try:
        return dependency.marker.evaluate(markers)
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
        assert dependency.place
        raise dependency.place.error("its marker cannot be evaluated. Correct it.") from None


def _not_a_file(folder: Path) -> UsageError:
    if (python := folder / "bin" / "python").exists():
        return UsageError(f"{folder} is an environment. Audit it with --python {python}")
    present = [folder / name for name in _USUAL_FILES if (folder / name).is_file()]
    example = present[0] if present else "requirements.txt"
    return UsageError(f"{folder} is a folder. Name a file, such as {example}.")
