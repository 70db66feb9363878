"""Cuts a Python file down to what a script needs, keeping its comments."""

import ast
import copy
import re
from collections.abc import Collection, Iterator

from msgspec import Struct

_IMPORTS = (ast.Import, ast.ImportFrom)
_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")
_SCRIPT_METADATA = re.compile(r"(?m)\A#!.*\n|^# /// script\n(^#( .*)?\n)+?^# ///$\n?")


class Excerpt(Struct, frozen=True):
    futures: tuple[str, ...]  # `from __future__` lines, which must lead whatever file the code goes into
    code: str


class _Piece(Struct, frozen=True):
    """The top-level statements that share lines, with the comments and blank lines above them."""

    nodes: tuple[ast.stmt, ...]
    above: str
    text: str


def excerpt(source: str, roots: Collection[str] | None = None) -> Excerpt:
    """With `roots`, only those names, what they use, and statements that run for their effect.

    The `__main__` block always goes, because leakbench never runs it.
    """
    pieces = list(_pieces(_SCRIPT_METADATA.sub("", source)))
    needed = None if roots is None else _needed(pieces, roots)
    futures, kept = [], []
    for index, piece in enumerate(pieces):
        node = piece.nodes[0]
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            futures.append(piece.text.strip())
        elif index == 0 and (summary := _docstring(piece)):
            kept.append(piece.above + "".join(f"# {line}".rstrip() + "\n" for line in summary.split("\n")))
        elif text := _kept_text(piece, needed):
            kept.append(re.sub(r"\n{2,}", "\n", piece.above) + text)  # one blank line keeps a script short
    return Excerpt(tuple(futures), "".join(kept).strip("\n") + "\n")


def definitions(source: str, roots: Collection[str]) -> str:
    """Those names and what they use, without any statement that is there for its effect."""
    pieces = [piece for piece in _pieces(source) if _defined(piece) and not _is_typing(piece.nodes[0])]
    needed = _closure(pieces, set(roots))
    return "\n".join(piece.text for piece in pieces if _defined(piece) & needed)


def imported_modules(source: str) -> set[str]:
    """Top-level packages, wherever in the file they are imported."""
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.add(node.module)
    return {module.partition(".")[0] for module in modules}


def used_names(*nodes: ast.AST) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def has_yield(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Yield | ast.YieldFrom) for part in ast.walk(node))


def _pieces(source: str) -> Iterator[_Piece]:
    lines = [line + "\n" for line in source.split("\n")]
    groups: list[list[ast.stmt]] = []
    for node in ast.parse(source).body:
        if groups and node.lineno == groups[-1][-1].end_lineno:
            groups[-1].append(node)
        else:
            groups.append([node])
    end = 0
    for group in groups:
        start = min(node.lineno for node in [group[0], *getattr(group[0], "decorator_list", [])]) - 1
        above, end = "".join(lines[end:start]), group[-1].end_lineno or start
        yield _Piece(tuple(group), above, "".join(lines[start:end]))


def _docstring(piece: _Piece) -> str | None:
    return ast.get_docstring(ast.Module(list(piece.nodes), [])) if len(piece.nodes) == 1 else None


def _defined(piece: _Piece) -> set[str]:
    """Returns the names that a piece defines, or none if it may be there for a side effect."""
    match piece.nodes:
        case [ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name)]:
            return {name}
        case [ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name))]:
            return {name}
        case [ast.Import(names=aliases) | ast.ImportFrom(names=aliases)]:
            return set(map(bound_name, aliases))
    return set()


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_TESTS


def _is_typing(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "typing"


def _needed(pieces: list[_Piece], roots: Collection[str]) -> set[str]:
    mentioned = used_names(*(node for piece in pieces for node in piece.nodes))
    # An import that nothing mentions is there for its effect, such as the order in which libraries load.
    imported = (name for piece in pieces if isinstance(piece.nodes[0], _IMPORTS) for name in _defined(piece))
    return _closure(pieces, {*roots, *(name for name in imported if name not in mentioned)})


def _closure(pieces: list[_Piece], needed: set[str]) -> set[str]:
    while True:
        kept = (piece for piece in pieces if not _defined(piece) or _defined(piece) & needed)
        used = used_names(*(node for piece in kept for node in piece.nodes if not _is_main_block(node)))
        if used <= needed:
            return needed
        needed |= used


def _kept_text(piece: _Piece, needed: set[str] | None) -> str:
    node = piece.nodes[0]
    if isinstance(node, ast.If) and _is_main_block(node):
        return "".join(ast.unparse(statement) + "\n" for statement in node.orelse)
    if needed is None or _defined(piece) <= needed:
        return piece.text
    if isinstance(node, _IMPORTS) and _defined(piece) & needed:
        shorter = copy.copy(node)
        shorter.names = [alias for alias in node.names if bound_name(alias) in needed]
        return ast.unparse(shorter) + "\n"
    return ""
