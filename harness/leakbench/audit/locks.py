"""Reads uv.lock, poetry.lock and pylock.toml. Each is TOML, with one table for each package."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from leakbench.audit.dependency import Dependency, Place, read_text
from leakbench.catalog.names import PACKAGE
from leakbench.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_REMEDY = "Restore the file, or lock again."
_PACKAGE_HEADER = re.compile(r"\s*\[\[\s*packages?\s*\]\]")
# The kinds of source that are not a release: uv has them as keys of `source`, and Poetry as its `type`.
_NOT_RELEASES = {"git", "directory", "editable", "virtual"}


class _Edge(Struct):
    """In uv.lock, one package's need of another."""

    name: str
    marker: str | None = None


class _Package(Struct, rename="kebab"):
    name: str
    version: str | None = None
    source: dict[str, Any] = {}  # uv and Poetry
    vcs: dict[str, Any] | None = None  # pylock.toml
    directory: dict[str, Any] | None = None  # pylock.toml
    archive: dict[str, Any] | None = None  # pylock.toml
    marker: str | None = None  # pylock.toml
    markers: str | dict[str, str] | None = None  # Poetry, which may have one for each group
    groups: list[str] = []  # Poetry
    resolution_markers: list[str] = []  # uv, where it locks several versions of one package
    dependencies: list[dict[str, Any]] | dict[str, Any] = []
    optional_dependencies: dict[str, list[_Edge]] = {}  # uv
    dev_dependencies: dict[str, list[_Edge]] = {}  # uv

    @property
    def is_release(self) -> bool:
        kinds = {*self.source, str(self.source.get("type"))}
        return self.vcs is None and self.directory is None and not kinds & _NOT_RELEASES


def read_lock(file: Path) -> list[Dependency]:
    text = read_text(file)
    tables = _package_tables(file, _parse(file, text))
    lines = [number for number, line in enumerate(text.split("\n"), 1) if _PACKAGE_HEADER.match(line)]
    if len(lines) != len(tables):  # inline tables have no headers
        lines = [1] * len(tables)
    packages = []
    markers_of_edges: dict[str, list[str | None]] = {}
    for table, line in zip(tables, lines, strict=True):
        place = Place(file, line)
        try:
            package = msgspec.convert(table, _Package)
            for edge in _edges(package):
                markers_of_edges.setdefault(canonicalize_name(edge.name), []).append(edge.marker)
        except msgspec.ValidationError as error:
            raise place.error(f"the package that starts here is damaged ({error}). {_REMEDY}") from None
        packages.append((package, place))
    return [
        _dependency(package, place, markers_of_edges.get(canonicalize_name(package.name), []))
        for package, place in packages
    ]


def _parse(file: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Before Python 3.14, only the message has the line.
        problem, _, position = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", position)
        line = int(found[1]) if found else len(text.splitlines())
        raise Place(file, line).error(f"this is not valid TOML ({problem}). {_REMEDY}") from None


def _package_tables(file: Path, document: dict[str, Any]) -> list[Any]:
    if str(document.get("lock-version", "1")).partition(".")[0] != "1":
        raise UsageError(f"{file} has a lock-version that this leakbench cannot read. Upgrade leakbench.")
    tables = document.get("packages", document.get("package"))
    if tables is None and "lock-version" in document:
        return []
    if not isinstance(tables, list):
        raise UsageError(
            f"{file} locks no package. Give uv.lock, poetry.lock, pylock.toml, environment.yml or a "
            "requirements file."
        )
    return tables


def _edges(package: _Package) -> Iterator[_Edge]:
    is_of_uv = isinstance(package.dependencies, list) and bool(package.source)
    if is_of_uv:
        yield from msgspec.convert(package.dependencies, list[_Edge])
    for edges in (*package.optional_dependencies.values(), *package.dev_dependencies.values()):
        yield from edges


def _dependency(package: _Package, place: Place, markers_of_edges: list[str | None]) -> Dependency:
    if not PACKAGE.fits(package.name):
        raise place.error(f"the name of the package that starts here is damaged. {_REMEDY}")
    if package.version is None and package.is_release and package.archive is None:
        raise place.error(f"the package that starts here has no version. {_REMEDY}")
    try:
        if package.version is not None:
            Version(package.version)
        marker = _marker(package, markers_of_edges)
    except InvalidVersion:
        raise place.error(f"the version of the package that starts here is damaged. {_REMEDY}") from None
    except InvalidMarker:
        raise place.error(f"a marker of the package that starts here is damaged. {_REMEDY}") from None
    return Dependency(
        name=package.name, version=package.version, is_release=package.is_release, marker=marker, place=place
    )


def _marker(package: _Package, markers_of_edges: list[str | None]) -> Marker | None:
    """Where the package is installed, which is wherever one of the alternatives holds."""
    alternatives: list[str | None]
    if isinstance(package.markers, dict):
        alternatives = [package.markers.get(group) for group in package.groups or package.markers]
    elif package.marker or package.markers:
        alternatives = [package.marker or package.markers]
    else:
        alternatives = list(package.resolution_markers) or markers_of_edges
    if not alternatives or None in alternatives:
        return None
    return Marker(" or ".join(dict.fromkeys(map(str, alternatives))))
