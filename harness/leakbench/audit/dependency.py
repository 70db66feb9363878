"""What the readers of environments and files share."""

from json import detect_encoding
from pathlib import Path

from msgspec import Struct
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from leakbench.errors import UsageError
from leakbench.files import read_limited
from leakbench.units import MIB

_FILE_LIMIT_BYTES = 64 * MIB  # the locks of the largest projects take a few MiB


class Place(Struct, frozen=True):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def error(self, problem: str) -> UsageError:
        """The problem must not quote the line, which may hold a token."""
        return UsageError(f"{self}: {problem}")


class Dependency(Struct, frozen=True, kw_only=True):
    name: str | None  # None for a folder or a URL that does not say which package it holds
    version: str | None = None  # None if it is not pinned
    allowed: SpecifierSet = SpecifierSet()  # the range of one that is not pinned
    is_release: bool = True  # False for code from a folder or a repository, whatever version it states
    on_conda: bool = False
    marker: Marker | None = None
    place: Place | None = None  # None in an environment

    @property
    def release(self) -> Version | None:
        if self.version is None or not self.is_release:
            return None
        try:
            return Version(self.version)
        except InvalidVersion:
            return None


def pinned_version(allowed: SpecifierSet) -> str | None:
    for specifier in allowed:
        if specifier.operator in ("==", "===") and not specifier.version.endswith(".*"):
            return specifier.version
    return None


def read_text(file: Path) -> str:
    """PowerShell redirects as UTF-16. A stray byte is harmless in a comment, and a syntax error elsewhere."""
    content = read_limited(file, _FILE_LIMIT_BYTES)
    return content.decode(detect_encoding(content), errors="replace")
