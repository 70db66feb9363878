"""What a maintainer installs: the PEP 723 header of repro.py, and environment.yml where conda is needed."""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from importlib.metadata import Distribution, distributions

from msgspec import Struct, structs
from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.catalog.names import conda_name, same_package, source_of
from leakbench.masking.data import mask_data
from leakbench.model.terms import Index
from leakbench.repro.checkouts import Checkout
from leakbench.repro.script import MARK
from leakbench.stacks import Package, Stack
from leakbench.stacks.cache import store
from leakbench.stacks.interpreter import describe
from leakbench.stacks.model import LOCAL_BUILD
from leakbench.stacks.modules import extensions_of, name_of, top_modules

_APEX = canonicalize_name("apex")
_COMPILERS = ("c-compiler", "cxx-compiler")
_TEST_TOOLS = ("pytest", "hypothesis")  # a sweep needs them, and its script only if it imports them


class Pins(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    header: str
    conda_file: str | None
    create_command: str | None
    local: tuple[str, ...]  # measured, but only the reporter's machine has them
    clone_command: str | None = None  # for a library that was copied from a tag, and may not build


def pins_for(
    spec: StackSpec | None, stack: Stack, modules: Collection[str], checkouts: Sequence[Checkout] = ()
) -> Pins:
    """The script imports `modules` and `checkouts`. `spec` is None for a user's own interpreter."""
    spec = spec and stack.named(spec)
    from_pypi = spec.pypi if spec else ()
    from_conda = spec.conda if spec else ()
    texts = [f"{source.name}{source.extras}" if (source := source_of(text)) else text for text in from_pypi]
    asked = {canonicalize_name(requirement.name): requirement for requirement in map(Requirement, texts)}
    named = {*asked, *(canonicalize_name(conda_name(text)) for text in from_conda)}
    named = {name for name in named if not name.startswith(_TEST_TOOLS)}
    if spec and spec.library:
        named.add(canonicalize_name(spec.library.package))
    from_elsewhere = {
        package.name: _url(package) for package in stack.packages if package.build == LOCAL_BUILD
    }
    copied = _copied_library(spec, stack)
    pinned: dict[NormalizedName, str] = {}
    for distribution in _distributions(stack):
        name = name_of(distribution)
        if (
            name
            and name not in pinned
            and (name in named or not top_modules(distribution).isdisjoint(modules))
        ):
            pinned[name] = _pin(name, distribution, asked.get(name), from_elsewhere.get(name))
    unpinned = {name for name, url in from_elsewhere.items() if url is None}
    local = [package.name for package in stack.packages if package.is_local and package.name in unpinned]
    if pinned.get(_APEX, "").startswith("apex==") and _APEX not in unpinned:  # that would be PyPI's
        local.append(_APEX)
        unpinned.add(_APEX)
    # Whatever release is installed under the same name, it is not what ran.
    in_folders = [checkout.package or checkout.module for checkout in checkouts]
    local = list(dict.fromkeys([*local, *in_folders]))
    unpinned.update(in_folders)
    if copied:
        unpinned.add(copied.name)
        stack = structs.replace(
            stack, packages=tuple(package for package in stack.packages if package is not copied)
        )
    requirements = tuple(sorted(pin for name, pin in pinned.items() if name not in unpinned))
    conda_file, create_command = _conda(spec, stack) if spec and _conda_specs(spec) else (None, None)
    clone_command = _clone_command(copied) if copied else None
    pins = Pins(
        requirements=requirements,
        header=_header(requirements, stack, spec) + _note(local) + _clone_note(clone_command),
        conda_file=conda_file,
        create_command=create_command,
        local=tuple(local),
        clone_command=clone_command,
    )
    return mask_data(pins)


def local_extensions(stack: Stack, modules: Collection[str]) -> list[tuple[str, ...]]:
    """The extension modules of each installed local package that has one of these `modules`."""
    local = {package.name for package in stack.packages if package.is_local}
    return [
        tuple(sorted(extensions_of(distribution)))
        for distribution in _distributions(stack)
        if name_of(distribution) in local and not top_modules(distribution).isdisjoint(modules)
    ]


def packages_by_module(stack: Stack) -> dict[str, str]:
    return {
        module: name_of(distribution)
        for distribution in _distributions(stack)
        for module in top_modules(distribution)
    }


def search_path(stack: Stack) -> list[str]:
    return describe(stack.python, os.environ | stack.env).path


def installed_first(stack: Stack) -> list[str]:
    """The search path for packages' records. A checkout on PYTHONPATH may have one of another version."""
    path = search_path(stack)
    if not stack.built:
        return path
    return sorted(path, key=lambda entry: not entry.startswith(str(store())))


def _distributions(stack: Stack) -> Iterable[Distribution]:
    return distributions(path=installed_first(stack))


def _url(package: Package) -> str | None:
    return package.origin.url if package.origin else None


def _copied_library(spec: StackSpec | None, stack: Stack) -> Package | None:
    """Returns the library if it was copied from a tag of a remote repository. Otherwise it is local code."""
    if not (spec and spec.library and spec.library.repository):
        return None
    name = spec.library.package
    from_git = (package for package in stack.packages if (_url(package) or "").startswith("git+"))
    return next((package for package in from_git if same_package(package.name, name)), None)


def _clone_command(package: Package) -> str:
    url, _, commit = str(_url(package)).removeprefix("git+").rpartition("@")
    folder = f"{package.name}-source"
    return (
        f"git clone {shlex.quote(url)} {folder}\n"
        f"git -C {folder} checkout {commit}\n"
        f'export PYTHONPATH="$PWD/{folder}:$PWD/{folder}/src"'
    )


def _clone_note(command: str | None) -> str:
    if command is None:
        return ""
    lines = "".join(f"#   {line}\n" for line in command.splitlines())
    return f"\n# The library under test is used from its repository, with no build. First run:\n{lines}"


def _note(local: Collection[str]) -> str:
    if not local:
        return ""
    return f"\n# Local code was measured, and is not pinned here. Install it yourself: {', '.join(local)}.\n"


def _pin(name: str, distribution: Distribution, asked: Requirement | None, url: str | None) -> str:
    # "+cpu", and the ".post100" of conda's builds, name no release on PyPI.
    from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    version = re.sub(r"(\.post\d+)?(\+.*)?$" if from_conda else r"\+.*", "", distribution.version)
    extras = f"[{','.join(sorted(asked.extras))}]" if asked and asked.extras else ""
    return f"{name}{extras} @ {url}" if url else f"{name}{extras}=={version}"


def _header(requirements: tuple[str, ...], stack: Stack, spec: StackSpec | None) -> str:
    lines = [f'requires-python = "=={_minor(stack)}.*"', f"dependencies = {json.dumps(requirements)}"]
    if spec and spec.frozen:
        lines.append(f'tool.uv.exclude-newer = "{spec.frozen + timedelta(days=1)}T00:00:00Z"')
    if spec and spec.excludes:
        lines.append(f"tool.uv.exclude-dependencies = {json.dumps(spec.excludes)}")
    return "".join(f"# {line}\n" for line in ["/// script", *lines, "///"])


def _conda(spec: StackSpec, stack: Stack) -> tuple[str, str]:
    versions = {package.name: package.version for package in stack.packages if package.index is Index.CONDA}
    local = {package.name: _url(package) for package in stack.packages if package.build == LOCAL_BUILD}
    wanted = {conda_name(text): text for text in _conda_specs(spec) if conda_name(text) not in local}
    wanted |= {name: name for name in _COMPILERS if name in versions}  # added for a package with no wheel
    conda = [f"python={_minor(stack)}"]
    for name, text in wanted.items():
        names_a_build = re.search(r"[\d*][= ]\S", text)
        conda.append(text if names_a_build or name not in versions else f"{name}={versions[name]}")
    pip = [
        f"{package.name} @ {_url(package)}"
        if _url(package)
        else f"{package.name}=={package.version.partition('+')[0]}"
        for package in stack.packages
        if package.index is Index.PYPI and (package.name not in local or _url(package))
    ]
    variables = []
    if local or spec.excludes or (spec.library and not spec.library.dependencies):
        variables.append("PIP_NO_DEPS")  # the list is complete, and leaves some declared ones out
    if not versions.keys().isdisjoint(_COMPILERS):
        variables.append("PIP_NO_CACHE_DIR")  # a wheel built in another prefix would crash in this one
    command = "".join(f"{name}=1 " for name in variables) + "micromamba create -y -f environment.yml"
    lines = [f"# {MARK}", f"# {command}", "name: leak-repro", "channels: [conda-forge, nodefaults]"]
    lines += ["dependencies:", *(f"  - {text}" for text in conda)]
    lines += ["  - pip"] if pip or local else []
    if pip:
        lines += [
            "  - pip:",
            *(f"      - {json.dumps(text) if ' ' in text else text}" for text in pip),
        ]
    if variables:
        lines += ["variables:", *(f'  {name}: "1"' for name in variables)]
    return "\n".join(lines) + "\n" + _note([name for name in local if not local[name]]), command


def _conda_specs(spec: StackSpec) -> list[str]:
    library = [spec.conda_library.package] if spec.conda_library else []
    return [*spec.conda, *library]


def _minor(stack: Stack) -> str:
    return ".".join(stack.python_version.split(".")[:2])
