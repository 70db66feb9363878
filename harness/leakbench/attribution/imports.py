"""Finds the packages that a test's own code imports."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path


def imported_by_tests(files: Iterable[Path]) -> tuple[str, ...]:
    """The top-level names that these files import, or any conftest.py above them."""
    paths = set(files)
    paths |= {folder / "conftest.py" for file in paths for folder in file.parents}
    return tuple(sorted({name.partition(".")[0] for path in paths for name in _imports(path)}))


def _imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (
        OSError,
        SyntaxError,
        ValueError,
    ):  # it is not there, is a doctest's text, or needs a newer Python
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
