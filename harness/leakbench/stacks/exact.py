"""The specification that gives back the very packages that a result recorded."""

from collections.abc import Sequence

from msgspec import structs
from packaging.utils import canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.catalog.names import PACKAGE, Form
from leakbench.errors import UsageError
from leakbench.stacks.model import LOCAL_BUILD, Package
from leakbench.terms import Index

_RECORDED = Form(r"[\w.+!-]+", "a version. The result file is damaged")


class ExactSpec(StackSpec, frozen=True, kw_only=True):
    """Its lists are complete, so nothing is added. Its date holds only the tools that build sdists."""

    needed: tuple[str, ...] = ()  # local code, which a folder, a file or a URL in `pypi` has to supply


def exact_spec(spec: StackSpec | None, packages: Sequence[Package], python: str | None = None) -> ExactSpec:
    """`spec` is None for a user's own interpreter, whose version `python` then gives."""
    conda = [one for one in packages if one.index is Index.CONDA]
    pypi = [one for one in packages if one.index is Index.PYPI and one.name != "leakbench"]
    for one in pypi:  # someone else's file must not name a URL to install from
        PACKAGE.check(one.name)
        _RECORDED.check(one.version)
    recorded_python = next((one.version for one in conda if one.name == "python"), python)
    if recorded_python is None:
        raise UsageError("The result records no Python, so it cannot be replayed. Measure it again.")
    library = spec.library if spec else None
    if library:
        versions = {(canonicalize_name(one.name), one.index): one.version for one in packages}
        version = versions.get((canonicalize_name(library.package), library.index), library.version)
        library = structs.replace(library, version=version)
    return ExactSpec(
        python=recorded_python,
        frozen=spec.frozen if spec else None,
        conda=tuple(f"{one.name} =={one.version} {one.build or '*'}" for one in conda),
        pypi=tuple(f"{one.name}=={one.version}" for one in pypi if one.build != LOCAL_BUILD),
        library=library,
    )
