"""Checks that a built stack contains the packages that were asked for."""

from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from leakbench.catalog import StackSpec
from leakbench.catalog.names import source_of
from leakbench.model.terms import Index
from leakbench.stacks.interpreter import installed_in
from leakbench.stacks.model import Stack
from leakbench.stacks.specs import ExactSpec


def lacks_in_stack(stack: Stack, spec: StackSpec) -> str | None:
    wanted = [Requirement(text) for text in spec.pypi if not source_of(text)]
    python = {"python_version": stack.python_version.rpartition(".")[0]}
    python["python_full_version"] = stack.python_version
    left_out = {"apex", *map(canonicalize_name, spec.excludes)}
    pins = [
        (requirement.name, str(requirement.specifier))
        for requirement in wanted
        if canonicalize_name(requirement.name) not in left_out
        and (not requirement.marker or requirement.marker.evaluate(python))
    ]
    if (library := spec.library) and library.version and not isinstance(spec, ExactSpec):
        if library.index is Index.PYPI:
            pins.append((library.package, f"=={library.version}"))
        elif (library.package.lower(), _bare(library.version)) not in {
            (package.name, _bare(package.version)) for package in stack.packages
        }:
            return f"it does not hold {library.package} {library.version}"
    held = {package.name: package.version for package in stack.packages if package.index is Index.PYPI}
    if any(canonicalize_name(name) not in held for name, _ in pins):  # conda may know it by another name
        held = versions_in(Path(stack.env["CONDA_PREFIX"])) | held
    return lacks(held, pins)


def versions_in(prefix: Path) -> dict[str, str]:
    return {
        name: distribution.package.version
        for name, distribution in installed_in(prefix.glob("lib/*/site-packages")).items()
    }


def lacks(held: dict[str, str], pins: Iterable[tuple[str, str]]) -> str | None:
    """Describes the first pin that is not met, or returns None if all are."""
    for name, specifier in pins:
        version = held.get(canonicalize_name(name))
        try:
            if version and (not specifier or SpecifierSet(specifier).contains(version, prereleases=True)):
                continue
        except InvalidVersion:
            pass
        return f"it holds {f'{name} {version}' if version else f'no {name}'} in place of {name}{specifier}"
    return None


def _bare(version: str) -> str:
    """To conda, 1.2 is 1.2.0."""
    return _bare(version[:-2]) if version.endswith(".0") else version.lower()
