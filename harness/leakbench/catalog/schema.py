"""The keys of `case.toml`, as written. docs/cases.md describes them."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from leakbench.model.terms import Cause, Device, Index, Verdict

Verdicts = Verdict | tuple[Verdict, ...]
# One verdict, a list of acceptable ones, or a table of either by release range.
Expect = Verdict | tuple[Verdict, ...] | dict[str, Verdicts]


class TomlTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Step(TomlTable, frozen=True, kw_only=True):
    """The words for one step in results: for example a "batch" of 32 items, each a "transaction"."""

    name: str = "step"
    items: Annotated[int, Meta(ge=1)] = 1
    item: str | None = None


class Install(TomlTable, frozen=True, kw_only=True):
    """How the library under test gets into the stack."""

    index: Index = Index.PYPI
    package: str | None = None  # its name on that index, where that is not the library's
    dependencies: bool = True
    repository: str | None = None  # a git repository whose tags are the releases, in place of an index


class Layer(TomlTable, frozen=True, kw_only=True):
    """Part of a stack. A key that is set replaces the same key of the layers beneath; `env` merges."""

    python: str | None = None
    frozen: date | None = None
    conda: tuple[str, ...] | None = None
    pypi: tuple[str, ...] | None = None
    excludes: tuple[str, ...] | None = None
    install: Install | None = None
    env: dict[str, str] = {}
    kernels: str | None = None  # the range of compute capabilities that the stack's CUDA code runs on


class Pin(Layer, frozen=True, kw_only=True):
    """The layer of a pinned release."""

    commit: str | None = None  # the commit of `install.repository` that this release is, in place of a tag


class OnCuda(TomlTable, frozen=True, kw_only=True):
    expect: Expect | None = None
    gpu: str | None = None  # the GPU model on which the expectation was observed
    releases: str = ""  # the range of releases observed on it; empty for all


class Evidence(TomlTable, frozen=True, kw_only=True):
    """The explanation that a run must find for the growth, on the releases where growth is expected."""

    holder: str | None = None  # the path of the container that keeps it, or the end of that path
    lost: bool = False  # nothing points to it
    function: str | None = None  # part of the name of a function in the allocating call stack
    cause: Cause | None = None  # for memory that has no holder and cannot be traced


class KnownCommit(TomlTable, frozen=True, kw_only=True):
    """A commit of the library at which a bisection saw the verdict change."""

    commit: str
    subject: str
    files: tuple[str, ...] = ()  # those that it changed


class Variant(TomlTable, frozen=True, kw_only=True):
    about: str = ""
    function: str | None = None
    expect: Expect | None = None
    evidence: Evidence | None = None
    began_in: KnownCommit | None = None
    fixed_in: KnownCommit | None = None
    control: bool = False
    analogue: bool = False
    against: str | None = None  # its control, where that is not the first one
    step: Step | None = None
    steps: Annotated[int, Meta(ge=1)] | None = None
    devices: tuple[Device, ...] | None = None
    on_request: tuple[Device, ...] = ()  # further devices, on which it runs only if a command names it
    only: str = ""  # the range of releases on which it can run
    requires: tuple[str, ...] = ()  # modules without which it is skipped
    stack: Layer = Layer()
    cuda: OnCuda = OnCuda()
    library: str | None = None  # with `releases`, for a variant that follows another library
    releases: dict[str, Pin] | None = None


class CaseFile(TomlTable, frozen=True, kw_only=True):
    library: str
    variants: Annotated[dict[str, Variant], Meta(min_length=1)]
    releases: dict[str, Pin] = {}  # none for a case that only follows a repository's commits
    title: str = ""
    source: str = ""
    related: tuple[str, ...] = ()
    swept: str = ""  # for a leak that a sweep found: the library's test that showed it
    fault: Literal["library", "caller", "none", "unknown"] = "unknown"
    workaround: str = ""
    step: Step = Step()
    steps: Annotated[int, Meta(ge=1)] | None = None  # the length of a run, in place of a budget of time
    stack: Layer = Layer()
    devices: dict[Device, Layer] = {}  # the CPU is always among them
    broken: dict[str, str] = {}  # releases that cannot be measured, with the reason
