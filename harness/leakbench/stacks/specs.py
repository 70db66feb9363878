"""Rebuilds a specification from a result, and checks the names in one before an installer sees them."""

from collections.abc import Sequence

from msgspec import UNSET, structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.catalog import Library, StackSpec
from leakbench.catalog.names import (
    COMMIT,
    CONDA,
    PACKAGE,
    PYTHON,
    REPOSITORY,
    VERSION,
    Form,
    check_requirement,
    source_of,
)
from leakbench.errors import UsageError
from leakbench.model.terms import Index
from leakbench.stacks.model import LOCAL_BUILD, WRONG_APEX, Package

_RECORDED = Form(r"[\w.+!-]+", "a version. The result file is damaged")


class ExactSpec(StackSpec, frozen=True, kw_only=True):
    """Lists every package, so no dependency is added. `frozen` applies only to tools that build sdists."""

    needed: tuple[str, ...] = ()  # local code, which a folder, a file or a URL in `pypi` has to supply


def exact_spec(spec: StackSpec | None, packages: Sequence[Package], python: str | None = None) -> ExactSpec:
    """`spec` is None for a user's own interpreter, whose version `python` then gives."""
    conda = [package for package in packages if package.index is Index.CONDA]
    pypi = [package for package in packages if package.index is Index.PYPI and package.name != "leakbench"]
    for package in pypi:  # someone else's file must not name a URL to install from
        PACKAGE.check(package.name)
        _RECORDED.check(package.version)
    recorded_python = next((package.version for package in conda if package.name == "python"), python)
    if recorded_python is None:
        raise UsageError("The result records no Python, so it cannot be replayed. Measure it again.")
    library = spec.library if spec else None
    if library:
        versions = {(canonicalize_name(package.name), package.index): package.version for package in packages}
        version = versions.get((canonicalize_name(library.package), library.index), library.version)
        library = structs.replace(library, version=version, repository=UNSET, commit=UNSET)
    return ExactSpec(
        python=recorded_python,
        frozen=spec.frozen if spec else None,
        conda=tuple(f"{package.name} =={package.version} {package.build or '*'}" for package in conda),
        pypi=tuple(f"{package.name}=={package.version}" for package in pypi if package.build != LOCAL_BUILD),
        library=library,
    )


def in_order(spec: StackSpec) -> StackSpec:
    """The order of its lists makes no difference to a stack."""
    conda, pypi, excludes = (tuple(sorted(set(names))) for names in (spec.conda, spec.pypi, spec.excludes))
    return structs.replace(spec, conda=conda, pypi=pypi, excludes=excludes)


def check_spec(spec: StackSpec) -> None:
    PYTHON.check(spec.python)
    for text in spec.conda:
        CONDA.check(text)
    for text in spec.pypi:
        check_pypi(text)
    for text in spec.excludes:
        PACKAGE.check(text)
    if spec.library:
        check_library(spec.library)


def check_library(library: Library) -> None:
    PACKAGE.check(library.package)
    if library.version is not None:
        VERSION.check(library.version)
    if library.commit:
        COMMIT.check(library.commit)
    if library.repository:
        REPOSITORY.check(library.repository)
    elif library.index is Index.PYPI:
        check_pypi(library.package)


def check_pypi(text: str) -> None:
    if source_of(text):
        return
    check_requirement(text)
    if canonicalize_name(Requirement(text).name) == "apex":
        raise UsageError(WRONG_APEX)
