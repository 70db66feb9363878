"""Lists the packages of an interpreter, without importing any of them.

`stacks.interpreter.installed_in` reads much more of each package, which would make `audit` slower than pip.
"""

import os
import re
import shutil
import sys
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from packaging.utils import canonicalize_name

from leakbench.audit.dependency import Dependency

_NAME = re.compile(r"^Name: *(\S+)", re.MULTILINE | re.IGNORECASE)
_VERSION = re.compile(r"^Version: *(\S+)", re.MULTILINE | re.IGNORECASE)


class Python(Struct, frozen=True):
    path: list[str]
    markers: dict[str, str]  # the variables of markers in which it differs from leakbench's own interpreter


class _DirectUrl(Struct):
    """What an installer records of a package that came from no index."""

    url: str


def describe_python(python: Path | None) -> Python:
    """None stands for the interpreter that leakbench runs in."""
    if python is None:
        return Python([entry for entry in sys.path if entry], {})
    from leakbench.stacks.interpreter import describe

    # Not resolved: a virtual environment's python is a link, and its target has other packages.
    program = Path(shutil.which(python.expanduser()) or python.expanduser()).absolute()
    interpreter = describe(program, os.environ)
    major, minor, micro = interpreter.version
    full_version = f"{major}.{minor}.{micro}"
    markers = {
        "python_version": f"{major}.{minor}",
        "python_full_version": full_version,
        "implementation_version": full_version,
    }
    return Python(interpreter.path, markers)


def installed_packages(path: list[str]) -> list[Dependency]:
    """As in an import, the first on the path wins."""
    found: dict[str, Dependency] = {}
    for distribution in distributions(path=path):
        # An old .egg-info may be a file, not a folder.
        metadata = (
            _read(distribution, "METADATA") or _read(distribution, "PKG-INFO") or _read(distribution, "")
        )
        name, version = _NAME.search(metadata), _VERSION.search(metadata)
        if name and version:  # an interrupted pip leaves records without them
            dependency = Dependency(name=name[1], version=version[1], is_release=_is_release(distribution))
            found.setdefault(canonicalize_name(name[1]), dependency)
    return list(found.values())


def _is_release(distribution: Distribution) -> bool:
    direct_url = _read(distribution, "direct_url.json")
    if not direct_url:
        # `setup.py develop` leaves only an .egg-info, beside the sources.
        is_beside_sources = not str(distribution.locate_file("")).endswith("-packages")
        return not (is_beside_sources and _read(distribution, "SOURCES.txt"))
    # conda's packages name the folder in which they were built, but are releases all the same.
    if _read(distribution, "INSTALLER").strip() == "conda":
        return True
    try:
        return urlsplit(msgspec.json.decode(direct_url, type=_DirectUrl).url).path.endswith(".whl")
    except (msgspec.DecodeError, ValueError):
        return False


def _read(distribution: Distribution, name: str) -> str:
    try:
        return distribution.read_text(name) or ""
    except (OSError, ValueError):
        return ""
