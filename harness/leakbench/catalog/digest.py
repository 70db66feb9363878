"""A digest of a workload, by which a stored result is known to be about the workload as it is now."""

import ast
import hashlib
from functools import lru_cache
from pathlib import Path

import msgspec

from leakbench.catalog.target import Target
from leakbench.wording import digest

_CODE = (".py", ".so")
_NOT_DATA = ("case.toml", "README.md")  # a case's expectations and prose change no measurement
_LONGEST_NAME = 255
_CHUNK_BYTES = 1 << 20
_FILES_REMEMBERED = 4096


def workload_digest(target: Target) -> str | None:
    """It is the same on any machine. None for a test, whose code only pytest can find."""
    if target.pytest_arguments is not None:
        return None
    folder = target.file.parent
    contents = {str(file.relative_to(folder)): _content_digest(file) for file in files_used(target.file)}
    settings = [target.function, target.step, target.steps, target.env, target.stack_in_case]
    return digest(sorted(contents.items()), msgspec.json.encode(settings, order="sorted"))


def files_used(workload: Path) -> set[Path]:
    """The workload, and the files in its folder that it imports or names, directly or not."""
    used: set[Path] = set()
    waiting = {workload}
    while waiting:
        file = waiting.pop()
        used.add(file)
        if file.suffix == ".py" or file == workload:
            waiting |= _referred_to(file, workload.parent) - used
    return used


def _referred_to(file: Path, folder: Path) -> set[Path]:
    references = _references(file, _stamp(file))
    if references is None:  # it may be written for a newer Python, and may import anything
        return {*folder.glob("*.py"), *folder.glob("*.so")}
    modules, texts = references
    entries = {entry.name: entry for entry in folder.glob("*")}
    found: set[Path] = set()
    for name, entry in entries.items():
        module = name.partition(".")[0]
        if entry.is_dir():
            is_named_package = name in texts and (entry / "__init__.py").is_file()
            if name in modules or is_named_package:
                found |= {inner for inner in entry.rglob("*") if inner.suffix in _CODE}
            found |= {folder / text for text in texts if text.startswith(f"{name}/")}
        elif entry.suffix in _CODE:
            if module in modules or module in texts or name in texts:
                found.add(entry)
        elif name in texts and name not in _NOT_DATA:
            found.add(entry)
    return {path for path in found if _stamp(path) and path.is_file()}


@lru_cache(_FILES_REMEMBERED)
def _references(file: Path, stamp: object) -> tuple[set[str], set[str]] | None:
    """The top-level modules that a file imports, and its strings, which may name a module or a data file."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None
    modules: set[str] = set()
    texts: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.add(node.value[:_LONGEST_NAME])
    return modules, texts


def _content_digest(file: Path) -> str | None:
    return _hashed(file, _stamp(file))


@lru_cache(_FILES_REMEMBERED)
def _hashed(file: Path, stamp: object) -> str | None:
    content = hashlib.sha256()
    try:
        with file.open("rb") as opened:
            while chunk := opened.read(_CHUNK_BYTES):
                content.update(chunk)
    except OSError:  # the measurement will say so
        return None
    return content.hexdigest()


def _stamp(file: Path) -> tuple[int, ...] | None:
    """It changes when the file does, which empties the caches of that file."""
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
