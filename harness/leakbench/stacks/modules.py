"""Which modules a distribution installs, and which of a stack's must be imported from the stack."""

import re
from collections.abc import Collection, Iterable
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.catalog.names import conda_name, same_package, source_of

BUILT_MODULES = "LEAKBENCH_BUILT_MODULES"  # leakbench_agent/built.py reads it
_NAMES_OF_TESTS = re.compile(r"tests?|conftest|test_\w+")
# Some wheels install these by accident. A module of the user's that has such a name is no copy of theirs.
_COMMON_NAMES = re.compile(
    r"benchmarks?|build|docs?|examples?|helpers?|scripts|setup|src|testing|tools|utils?"
)
_EXTENSION_FILE = re.compile(r"(\w+(?:/\w+)*)(?:\.[\w-]+)?\.so")


def name_of(distribution: Distribution) -> NormalizedName:
    return canonicalize_name(str(distribution.metadata.json.get("name", "")))


def top_modules(distribution: Distribution) -> set[str]:
    listed = "\n".join(distribution.read_text(name) or "" for name in ("RECORD", "top_level.txt"))
    return set(re.findall(r"(?m)^(\w+)(?:/|\.py,|\.[\w.-]*so,|$)", listed)) - {"__pycache__"}


def is_helper_name(module: str) -> bool:
    """Whether any project might have a module of this name beside its library."""
    return bool(_NAMES_OF_TESTS.fullmatch(module) or _COMMON_NAMES.fullmatch(module))


def is_library_module(module: str, package: str) -> bool:
    return same_package(module, package) or not is_helper_name(module)


def extension_modules(root: Path, files: Iterable[str]) -> dict[str, Path]:
    """The extension modules among `files`, which are relative to `root`, by their dotted names."""
    modules = {}
    for file in files:
        match = _EXTENSION_FILE.fullmatch(file)
        # A plain shared library, as for ctypes, has no function by which Python could import it.
        if match and (root / file).is_file() and b"PyInit" in (root / file).read_bytes():
            modules[match[1].removesuffix("/__init__").replace("/", ".")] = root / file
    return modules


def extensions_of(distribution: Distribution) -> dict[str, Path]:
    files = [line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines()]
    return extension_modules(Path(str(distribution.locate_file(""))), files)


def asked_for(spec: StackSpec) -> set[str]:
    """The names of the published packages that the specification lists."""
    names = [Requirement(text).name for text in spec.pypi if not source_of(text)]
    names += map(conda_name, spec.conda)
    if spec.library:
        names.append(spec.library.package)
    return set(map(canonicalize_name, names))


def modules_to_protect(
    prefixes: Iterable[Path], published: Collection[str], local: Collection[str] = ()
) -> dict[str, str]:
    """The environment in which no source folder can shadow these packages."""
    sites = [str(site) for prefix in prefixes for site in prefix.glob("lib/*/site-packages")]
    modules: set[str] = set()
    for package in {*published, *local}:
        for distribution in distributions(name=package, path=sites):
            for module in top_modules(distribution):
                is_own_code = package in local and not _NAMES_OF_TESTS.fullmatch(module)
                if is_own_code or is_library_module(module, package):
                    modules.add(module)
    return {BUILT_MODULES: " ".join(sorted(modules))}
