"""Checks each name before an installer sees it. A specification may come from someone else's result file."""

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.catalog import Library, StackSpec
from leakbench.catalog.validate import PACKAGE, PYTHON, check_requirement
from leakbench.errors import UsageError
from leakbench.stacks.exact import ExactSpec
from leakbench.stacks.model import WRONG_APEX
from leakbench.terms import Index

_VERSION = re.compile(r"\d[A-Za-z0-9_.+!-]*")
# No "::", brackets or slashes, which would name another channel or a URL.
_CONDA = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]*([ =<>!~][A-Za-z0-9 ._*=<>!~,|+]*)?")


def check_spec(spec: StackSpec) -> None:
    _match(PYTHON, spec.python, "a Python version such as 3.11")
    for text in spec.conda:
        _match(_CONDA, text, "a conda-forge package")
    for text in spec.pypi:
        check_pypi(text, pinned=isinstance(spec, ExactSpec))
    for text in spec.excludes:
        _match(PACKAGE, text, "a package's name")
    if spec.library:
        check_library(spec.library)


def check_library(library: Library) -> None:
    _match(PACKAGE, library.package, "a package's name")
    if library.version is not None:
        _match(_VERSION, library.version, "a version")
    if library.index is Index.PYPI:
        check_pypi(library.package)


def check_pypi(text: str, pinned: bool = False) -> None:
    check_requirement(text)
    requirement = Requirement(text)
    if pinned and (requirement.url or requirement.marker):
        raise UsageError(f"{text!r} is not a package and its version. Is the result file damaged?")
    if canonicalize_name(requirement.name) == "apex" and not requirement.url:
        raise UsageError(WRONG_APEX)


def _match(pattern: re.Pattern[str], text: str, wanted: str) -> None:
    if not pattern.fullmatch(text):
        raise UsageError(f"{text!r} is not {wanted}. Correct it.")
