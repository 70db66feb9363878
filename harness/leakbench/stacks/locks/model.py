"""What a lock says."""

from __future__ import annotations  # Python 3.10 does not resolve a quoted name inside `tuple[...]`

from msgspec import Struct

from leakbench.wording import digest

IGNORE_LOCKS = "LEAKBENCH_IGNORE_LOCKS"
WITHOUT_THE_LOCK = f"set {IGNORE_LOCKS}=1 to choose packages by date, which may change the verdict"
LOCK_AGAIN = (
    f"If that is for good, run `leakbench lock --again CASE` and measure again, or {WITHOUT_THE_LOCK}."
)


class CondaPin(Struct, frozen=True, order=True):
    name: str
    version: str
    build: str
    sha256: str

    @property
    def title(self) -> str:
        return f"{self.name} {self.version} ({self.build})"


class LockedFile(Struct, frozen=True):
    sha256: str
    glibc: str | None = None  # the oldest on which it runs, if it is a wheel that says so


class PypiPin(Struct, frozen=True):
    name: str
    version: str
    files: tuple[LockedFile, ...]  # the best first, and then those for ever older systems
    is_source: bool = False
    build_requirements: tuple[PypiPin, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"


class Lock(Struct, frozen=True, kw_only=True):
    conda_parts: tuple[tuple[CondaPin, ...], ...]  # each is stored once, under the name of its first package
    pypi: tuple[PypiPin, ...] = ()
    commit: str | None = None  # of a library that comes from a git repository

    @property
    def conda(self) -> list[CondaPin]:
        return sorted(pin for part in self.conda_parts for pin in part)

    @property
    def digest(self) -> str:
        """It is the same on any machine, and however the lock is split into files."""
        return digest(self.conda, sorted(self.pypi, key=lambda pin: pin.name), self.commit)
