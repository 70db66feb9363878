"""A library that was imported from a source folder. A report names it, and never copies it."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from packaging.utils import canonicalize_name

from leakbench.stacks import checkout
from leakbench.stacks.model import Origin
from leakbench.stacks.modules import extension_modules, is_helper_name

_PROJECT_FILES = (*checkout.PROJECT_FILES, "setup.cfg")
_DECLARED_NAME = re.compile(r"""(?m)(?:^\s*|[(,]\s*)name\s*=\s*["']?([\w.-]+)""")
_DECLARED_MODULES = re.compile(r"\b(?:packages|py[_-]modules)\s*=\s*\[([^]]*)")


class Checkout(Struct, frozen=True, kw_only=True):
    module: str
    package: str | None  # the installed distribution that has a module of this name
    origin: Origin
    folder: str  # from which it is imported, relative to the top of its project
    sign_of_build: str  # a pattern that matches a file in that folder once it can be used from there
    compiled: tuple[str, ...]  # its extension modules


def describe_checkout(module: str, package: str | None, root: Path, files: Sequence[Path]) -> Checkout:
    """`files` are the module's, relative to `root`."""
    project = _project_above(root) or root
    extensions = extension_modules(root, map(str, files))
    if extensions:
        binary = min(extensions.values()).relative_to(root)
        sign = binary.with_name(f"{binary.name.partition('.')[0]}.*so")  # for whichever Python
    else:
        sign = Path(module) if (root / module).is_dir() else files[0]
    return Checkout(
        module=module,
        package=package,
        origin=Origin(None, *checkout.commit_of(checkout.root_of(project))),
        folder=str(root.relative_to(project)),
        sign_of_build=str(sign),
        compiled=tuple(sorted(extensions)),
    )


def is_built_by_its_project(module: str, root: Path) -> bool:
    """Whether the project around `root` would install this module, as far as its files show."""
    project = _project_above(root)
    if project is None:
        return False
    files = [project / name for name in _PROJECT_FILES if (project / name).is_file()]
    text = "\n".join(file.read_text(errors="replace") for file in files)
    names = [canonicalize_name(name) for name in _DECLARED_NAME.findall(text)]
    if canonicalize_name(module) in names:
        return True
    if is_helper_name(module):
        return False
    if any(module in re.findall(r"\w+", listed) for listed in _DECLARED_MODULES.findall(text)):
        return True
    is_package = (root / module / "__init__.py").is_file()
    return is_package and (root.name == "src" or any(canonicalize_name(module) in name for name in names))


def _project_above(root: Path) -> Path | None:
    places = [root, root.parent] if root.name in ("src", "lib", "python") else [root]
    return next((place for place in places if any((place / name).is_file() for name in _PROJECT_FILES)), None)
