"""Sorts a workload's imports into helpers that go with its script, checkouts, and installed modules."""

import sys
from collections.abc import Sequence
from importlib.util import decode_source
from io import BytesIO
from pathlib import Path
from tokenize import detect_encoding

from msgspec import Struct

from leakbench.files import read_limited
from leakbench.masking.literals import learn_file
from leakbench.masking.source import mask_compiled, mask_source
from leakbench.repro.checkouts import Checkout, describe_checkout, is_built_by_its_project
from leakbench.repro.excerpt import imported_modules
from leakbench.repro.pins import packages_by_module, search_path
from leakbench.stacks import Stack
from leakbench.stacks.modules import BUILT_MODULES, is_library_module
from leakbench.units import MIB

FILE_LIMIT_BYTES = 64 * MIB
_CODE = (".py", ".so")


class Neighbours(Struct, frozen=True):
    helpers: dict[Path, bytes] = {}  # masked, by relative path
    links: dict[Path, Path] = {}  # to the checkouts that a script in another folder would not find
    checkouts: tuple[Checkout, ...] = ()
    others: frozenset[str] = frozenset()  # the names of the modules that are installed, or missing

    @property
    def beside(self) -> dict[Path, bytes | Path]:
        """What a copy of the workload needs in its folder."""
        return {**self.helpers, **self.links}


def neighbours(source: str, folders: Sequence[Path], stack: Stack, tests_a_project: bool) -> Neighbours:
    """`folders` begin the workload's search path, and only their modules are copied.

    With `tests_a_project`, pure Python that a project there would install is a library too.
    """
    packages = packages_by_module(stack)
    path = [*folders, *map(Path, search_path(stack))]
    built = stack.env.get(BUILT_MODULES, "").split()
    helpers: dict[Path, Path] = {}
    links: dict[Path, Path] = {}
    checkouts: list[Checkout] = []
    others: set[str] = set()
    seen: set[str] = set()
    waiting = imported_modules(source)
    while waiting:
        name = waiting.pop()
        seen.add(name)
        folder = None if name in built else _source_folder(name, path, is_installed=name in packages)
        if folder is None:
            others.add(name)
            continue
        files = _files_of(name, folder)
        tops = {Path(file.parts[0]) for file in files}
        root = (folder / min(tops)).resolve().parent  # in a copy of the workload's folder, it is a link
        package = packages.get(name)
        is_library = (
            folder not in folders
            or any(file.suffix == ".so" for file in files)
            or (package is not None and is_library_module(name, package))
            or (tests_a_project and is_built_by_its_project(name, root))
        )
        if is_library:
            checkouts.append(describe_checkout(name, package, root, files))
        if folder not in folders:
            continue
        if is_library:
            links |= {top: (folder / top).resolve() for top in tops}
        else:
            helpers |= {file: folder / file for file in files}
        for file in files:
            if file.suffix == ".py":
                waiting |= _imports(read_limited(folder / file, FILE_LIMIT_BYTES)) - seen
    for file in helpers.values():  # all of them first, since one may repeat a secret that another names
        learn_file(file)
    return Neighbours(
        helpers={
            name: _masked(read_limited(file, FILE_LIMIT_BYTES)) for name, file in sorted(helpers.items())
        },
        links=links,
        checkouts=tuple(sorted(checkouts, key=lambda checkout: checkout.module)),
        others=frozenset(others),
    )


def _source_folder(name: str, path: Sequence[Path], is_installed: bool) -> Path | None:
    """The folder from which Python imports the module. None if it is installed there, or is missing."""
    for folder in path:
        if _module_files(name, folder) or any((folder / name).glob("__init__.*")):
            return None if _is_installed_in(name, folder) or not _files_of(name, folder) else folder
    # A folder without __init__.py, such as the top of a checkout, loses to an installed package.
    if is_installed or name in sys.stdlib_module_names:
        return None
    return next((folder for folder in path if not _is_pythons(folder) and _files_of(name, folder)), None)


def _is_pythons(folder: Path) -> bool:
    return "/lib/python3" in str(folder) or "/lib64/python3" in str(folder)


def _is_installed_in(name: str, folder: Path) -> bool:
    if _is_pythons(folder):
        return True
    records = (record.read_text(errors="replace") for record in folder.glob("*.dist-info/RECORD"))
    return any(line.startswith((f"{name}/", f"{name}.")) for text in records for line in text.splitlines())


def _module_files(name: str, folder: Path) -> list[Path]:
    return [file for file in [folder / f"{name}.py", *folder.glob(f"{name}.*so")] if file.is_file()]


def _files_of(name: str, folder: Path) -> list[Path]:
    """Relative to `folder`."""
    files = _module_files(name, folder)
    if not files or (folder / name / "__init__.py").is_file():
        files += [file for file in (folder / name).rglob("*") if file.suffix in _CODE and file.is_file()]
    return sorted(file.relative_to(folder) for file in files)


def _masked(content: bytes) -> bytes:
    try:
        source, encoding = decode_source(content), detect_encoding(BytesIO(content).readline)[0]
    except (SyntaxError, ValueError):
        return mask_compiled(content)
    masked = mask_source(source)
    return content if masked == source else masked.encode(encoding, errors="backslashreplace")


def _imports(content: bytes) -> set[str]:
    try:
        return imported_modules(decode_source(content))
    except (SyntaxError, ValueError):  # a package may hold files that are never imported
        return set()
