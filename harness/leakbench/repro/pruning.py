"""Takes out of a program whatever a run of it did not reach. No I/O.

Shrinking starts from what is left, so it cannot switch on code that the author had switched off.
"""

import ast
from collections.abc import Callable, Collection

from leakbench.repro.excerpt import used_names
from leakbench.repro.simpler import drop_imports

# A file that is mapped also gets the marks of forked workers, and of a run that crashes.
_PRELUDE = """
import mmap as _leakbench_mmap
with open({file!r}, "r+b") as _leakbench_file:
    _leakbench_marks = _leakbench_mmap.mmap(_leakbench_file.fileno(), 0)
def _leakbench_mark(number):
    _leakbench_marks[number] = 1
"""
# Not every annotation is evaluated, and before Python 3.9 a decorator cannot be any expression.
_LEFT_ALONE = ("annotation", "returns", "decorator_list")


def with_marks(source: str, marks_file: str) -> tuple[str, int]:
    """A program that sets byte N of the file when it reaches part N, and the number of its parts."""

    def marked_statement(number: int, node: ast.stmt) -> list[ast.stmt]:
        return [ast.Expr(_mark(number)), node]

    def marked_call(number: int, node: ast.Call) -> ast.expr:
        return ast.BoolOp(ast.Or(), [_mark(number), node])

    tree = ast.parse(source)
    parts = _Parts(marked_statement, marked_call)
    parts.visit(tree)
    start = next((index for index, node in enumerate(tree.body) if not _does_nothing(node)), len(tree.body))
    tree.body[start:start] = ast.parse(_PRELUDE.format(file=marks_file)).body
    return ast.unparse(tree) + "\n", parts.count


def pruned(source: str, reached: Collection[int]) -> str:
    """Keeps only the parts with these numbers. Comments are lost, unless every part was reached."""

    def statement_if_reached(number: int, node: ast.stmt) -> list[ast.stmt]:
        return [node] if number in reached else []

    def call_if_reached(number: int, node: ast.Call) -> ast.expr:
        return node if number in reached else ast.Constant(None)

    tree = ast.parse(source)
    mentioned = used_names(tree)
    parts = _Parts(statement_if_reached, call_if_reached)
    parts.visit(tree)
    if len(reached) == parts.count:
        return source
    drop_imports(tree, mentioned - used_names(tree))
    return ast.unparse(tree) + "\n"


def _mark(number: int) -> ast.expr:
    return ast.Call(ast.Name("_leakbench_mark", ast.Load()), [ast.Constant(number)], [])


def _does_nothing(node: ast.stmt) -> bool:
    """A docstring or a future import. Both must stay first in their block."""
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


class _Parts(ast.NodeTransformer):
    """Numbers and replaces the parts: statements, and calls too, since `reset and wipe()` is a branch."""

    def __init__(
        self,
        on_statement: Callable[[int, ast.stmt], list[ast.stmt]],
        on_call: Callable[[int, ast.Call], ast.expr],
    ) -> None:
        self.count = 0
        self._on_statement = on_statement
        self._on_call = on_call

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if isinstance(node, ast.stmt) and _does_nothing(node):
            return node
        set_aside = {name: vars(node).pop(name) for name in _LEFT_ALONE if name in vars(node)}
        self.generic_visit(node)
        vars(node).update(set_aside)
        if isinstance(node, ast.Try) and not (node.handlers or node.finalbody):
            node.finalbody = [ast.Pass()]
        if isinstance(node, ast.Call):
            self.count += 1
            return self._on_call(self.count - 1, node)
        if isinstance(node, ast.stmt):
            self.count += 1
            return self._on_statement(self.count - 1, node)
        return node
