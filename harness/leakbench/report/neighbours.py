"""Finds the modules and packages that a workload imports from its own folder."""

import sys
from collections.abc import Collection
from importlib.util import decode_source
from io import BytesIO
from pathlib import Path
from tokenize import detect_encoding

from leakbench.files import read_limited
from leakbench.masking.literals import learn_file
from leakbench.masking.source import mask_compiled, mask_source
from leakbench.report.excerpt import imported_modules
from leakbench.units import MIB

FILE_LIMIT_BYTES = 64 * MIB
_CODE = (".py", ".so")


def neighbours(source: str, folder: Path, installed: Collection[str]) -> tuple[dict[Path, bytes], set[str]]:
    """Returns their masked files by relative path, and the names of all other modules that are imported."""
    files: dict[Path, bytes] = {}
    others: set[str] = set()
    seen: set[str] = set()
    waiting = imported_modules(source)
    while waiting:
        name = waiting.pop()
        seen.add(name)
        candidates = [folder / f"{name}.py", *folder.glob(f"{name}.*so")]
        # A folder without __init__.py, such as a checkout of the library, loses to an installed package.
        if (folder / name / "__init__.py").exists() or name not in {*installed, *sys.stdlib_module_names}:
            candidates += (folder / name).rglob("*")
        paths = [path for path in candidates if path.suffix in _CODE and path.is_file()]
        if not paths:
            others.add(name)
        for path in paths:
            content = read_limited(path, FILE_LIMIT_BYTES)
            files[path.relative_to(folder)] = content
            waiting |= _imports(content) - seen if path.suffix == ".py" else set()
    for path in files:  # all of them first, since one may repeat a secret that another names
        learn_file(folder / path)
    return {path: _masked(path, content) for path, content in sorted(files.items())}, others


def _masked(path: Path, content: bytes) -> bytes:
    if path.suffix != ".py":
        return mask_compiled(content)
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
