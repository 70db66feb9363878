"""Checks each name before an installer sees it. A specification may come from someone else's result file."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.catalog import Library, StackSpec
from leakbench.catalog.names import CONDA, PACKAGE, PYTHON, VERSION, check_requirement, source_of
from leakbench.errors import UsageError
from leakbench.stacks.model import WRONG_APEX
from leakbench.terms import Index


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
    if library.index is Index.PYPI:
        check_pypi(library.package)


def check_pypi(text: str) -> None:
    if source_of(text):
        return
    check_requirement(text)
    if canonicalize_name(Requirement(text).name) == "apex":
        raise UsageError(WRONG_APEX)
