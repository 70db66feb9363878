"""What a maintainer installs: the PEP 723 header of repro.py, and environment.yml where conda is needed."""

import json
import os
import re
from collections.abc import Collection, Iterable
from datetime import timedelta
from importlib.metadata import Distribution, distributions

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.catalog.names import conda_name
from leakbench.report.script import MARK
from leakbench.stacks import Stack
from leakbench.stacks.interpreter import describe
from leakbench.stacks.model import LOCAL_BUILD
from leakbench.terms import Index

_COMPILERS = ("c-compiler", "cxx-compiler")


class Pins(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    header: str
    conda_file: str | None
    create_command: str | None
    local: tuple[str, ...]  # needed, but installed from a folder or a URL


def pins_for(spec: StackSpec | None, stack: Stack, modules: Collection[str]) -> Pins:
    """`modules` are what the script imports. `spec` is None for a user's own interpreter."""
    asked = {canonicalize_name(one.name): one for one in map(Requirement, spec.pypi if spec else ())}
    named = {*asked, *(canonicalize_name(conda_name(text)) for text in (spec.conda if spec else ()))}
    named |= {canonicalize_name(spec.library.package)} if spec and spec.library else set()
    from_elsewhere = {package.name for package in stack.packages if package.build == LOCAL_BUILD}
    pinned: dict[NormalizedName, str] = {}
    for distribution in _distributions(stack):
        name = canonicalize_name(str(distribution.metadata.json.get("name", "")))
        if name and name not in pinned and (name in named or not _modules(distribution).isdisjoint(modules)):
            pinned[name] = _pin(name, distribution, asked.get(name))
    local = [name for name in pinned if name in from_elsewhere and not (name in asked and asked[name].url)]
    requirements = tuple(sorted(pin for name, pin in pinned.items() if name not in local))
    conda_file, create_command = _conda(spec, stack) if spec and _conda_specs(spec) else (None, None)
    return Pins(
        requirements=requirements,
        header=_header(requirements, stack, spec),
        conda_file=conda_file,
        create_command=create_command,
        local=tuple(local),
    )


def installed_modules(stack: Stack) -> set[str]:
    return {module for distribution in _distributions(stack) for module in _modules(distribution)}


def _distributions(stack: Stack) -> Iterable[Distribution]:
    return distributions(path=describe(stack.python, os.environ | stack.env).path)


def _modules(distribution: Distribution) -> set[str]:
    listed = "\n".join(distribution.read_text(name) or "" for name in ("RECORD", "top_level.txt"))
    return set(re.findall(r"(?m)^(\w+)(?:/|\.py,|\.[\w.-]*so,|$)", listed))


def _pin(name: str, distribution: Distribution, asked: Requirement | None) -> str:
    if asked and asked.url:
        return str(asked)
    # "+cpu", and the ".post100" of conda's builds, name no release on PyPI.
    from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    version = re.sub(r"(\.post\d+)?(\+.*)?$" if from_conda else r"\+.*", "", distribution.version)
    extras = f"[{','.join(sorted(asked.extras))}]" if asked and asked.extras else ""
    return f"{name}{extras}=={version}"


def _header(requirements: tuple[str, ...], stack: Stack, spec: StackSpec | None) -> str:
    lines = [f'requires-python = "=={_minor(stack)}.*"', f"dependencies = {json.dumps(requirements)}"]
    if spec and spec.frozen:
        lines.append(f'tool.uv.exclude-newer = "{spec.frozen + timedelta(days=1)}T00:00:00Z"')
    if spec and spec.excludes:
        lines.append(f"tool.uv.exclude-dependencies = {json.dumps(spec.excludes)}")
    return "".join(f"# {line}\n" for line in ["/// script", *lines, "///"])


def _conda(spec: StackSpec, stack: Stack) -> tuple[str, str]:
    versions = {package.name: package.version for package in stack.packages if package.index is Index.CONDA}
    wanted = {conda_name(text): text for text in _conda_specs(spec)}
    wanted |= {name: name for name in _COMPILERS if name in versions}  # added for a package with no wheel
    conda = [f"python={_minor(stack)}"]
    for name, text in wanted.items():
        names_a_build = re.search(r"[\d*][= ]\S", text)
        conda.append(text if names_a_build or name not in versions else f"{name}={versions[name]}")
    urls = {canonicalize_name(one.name): str(one) for one in map(Requirement, spec.pypi) if one.url}
    pip = [
        urls.get(canonicalize_name(package.name), f"{package.name}=={package.version.partition('+')[0]}")
        for package in stack.packages
        if package.index is Index.PYPI
    ]
    variables = []
    if spec.excludes or (spec.library and not spec.library.dependencies):
        variables.append("PIP_NO_DEPS")  # the list is complete, and leaves some declared ones out
    if not versions.keys().isdisjoint(_COMPILERS):
        variables.append("PIP_NO_CACHE_DIR")  # a wheel built in another prefix would crash in this one
    command = "".join(f"{name}=1 " for name in variables) + "micromamba create -y -f environment.yml"
    lines = [f"# {MARK}", f"# {command}", "name: leak-repro", "channels: [conda-forge, nodefaults]"]
    lines += ["dependencies:", *(f"  - {text}" for text in conda)]
    if pip:
        lines += [
            "  - pip",
            "  - pip:",
            *(f"      - {json.dumps(text) if ' ' in text else text}" for text in pip),
        ]
    if variables:
        lines += ["variables:", *(f'  {name}: "1"' for name in variables)]
    return "\n".join(lines) + "\n", command


def _conda_specs(spec: StackSpec) -> list[str]:
    library = [spec.library.package] if spec.library and spec.library.index is Index.CONDA else []
    return [*spec.conda, *library]


def _minor(stack: Stack) -> str:
    return ".".join(stack.python_version.split(".")[:2])
