"""One thing to measure: a function, the stack that it needs, and what is expected of it."""

from datetime import date
from pathlib import Path

from msgspec import UNSET, Struct, UnsetType, structs

from leakbench.catalog.schema import Evidence, Step
from leakbench.model.terms import Device, Index, Verdict


class Library(Struct, frozen=True, kw_only=True):
    """The package under test, which is the part of a stack that changes from release to release."""

    package: str
    version: str | None  # None for the newest
    index: Index = Index.PYPI
    dependencies: bool = True
    # A git repository whose tags replace the index. While unset, it is left out of result files and cache
    # keys.
    repository: str | UnsetType = UNSET
    commit: str | UnsetType = UNSET  # of that repository, for a release that has no tag

    def at(self, version: str | None, commit: str | None = None) -> "Library":
        """Another release, to which this one's commit does not apply."""
        return structs.replace(self, version=version, commit=commit or UNSET)


class StackSpec(Struct, frozen=True, kw_only=True):
    python: str
    frozen: date | None = None  # nothing published after this day is installed
    conda: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()  # PyPI dependencies to leave out
    library: Library | None = None

    @property
    def conda_library(self) -> Library | None:
        """The library under test, if it comes from conda-forge."""
        return self.library if self.library and self.library.index is Index.CONDA else None


class Unreleased(StackSpec, frozen=True, kw_only=True):
    """The stack of a case that pins no release. It is never built, since an index may have a namesake."""

    @property
    def reason(self) -> str:
        return (
            "The case pins no release. Measure its commits with `leakbench bisect --repo` or in a project "
            "from `leakbench init --repo`, or name a release or an interpreter that has the package."
        )


class Expectation(Struct, frozen=True):
    verdicts: tuple[Verdict, ...]
    verified: bool = True  # an expectation that nobody has observed cannot fail a run
    evidence: Evidence | None = None  # it applies to the worst of the verdicts


class Target(Struct, frozen=True, kw_only=True):
    case: str  # for a user's own function: the file's stem
    variant: str  # for a user's own function: the function's name
    file: Path
    function: str
    device: Device = Device.CPU
    library: str | None = None
    release: str | None = None
    step: Step = Step()
    steps: int | None = None  # the number of steps that its case sets
    stack: StackSpec | None = None  # None for the interpreter that leakbench runs in
    stack_in_case: StackSpec | None = None  # as case.toml has it, even where a night has moved `stack` on
    env: dict[str, str] = {}
    requires: tuple[str, ...] = ()
    kernels: str = ""  # the range of compute capabilities that `stack` runs on; empty for all
    control: bool = False
    expectation: Expectation | None = None
    pytest_arguments: tuple[str, ...] | None = None  # for a test, whose name in its file is `function`
    skip: str | None = None  # why it cannot be measured on this release or device
    altered: bool = False  # leakbench has rewritten its code, so every run of it is sandboxed

    @property
    def name(self) -> str:
        return f"{self.case}:{self.variant}"
