"""Inlines a test's helper functions and its class. Each change is a guess that a run must confirm."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence

from leakbench.report.excerpt import bound_name

Statements = list[ast.stmt]


def inlined_calls(module: ast.Module, node: ast.stmt) -> Iterator[Statements]:
    """For `helper(x)` or `y = self.helper(x)`: the body of each function of that name, in its place."""
    if not (isinstance(node, ast.Expr | ast.Assign) and isinstance(call := node.value, ast.Call)):
        return
    owner, _, name = ast.unparse(call.func).rpartition(".")
    places = {"": [module.body], "self": _class_bodies(module)}.get(owner, [])
    functions = (one for body in places for one in body if isinstance(one, ast.FunctionDef))
    for function in (one for one in functions if one.name == name):
        given = _arguments(function, call, is_method=bool(owner))
        *body, last = copy.deepcopy(function.body) or [ast.Pass()]  # shrinking may have emptied it
        if given is None or _cannot_move(function, [*body, *[last] * (not isinstance(last, ast.Return))]):
            continue
        if isinstance(last, ast.Return):
            last, value = copy.deepcopy(node), last.value or ast.Constant(None)
            last.value = value
        yield [*given, *body, last]


def without_self(module: ast.Module) -> Statements | None:
    """Once no method is called, the attributes of the test's instance can be plain variables."""
    made = [
        one for one in module.body if isinstance(one, ast.Assign) and ast.unparse(one.targets[0]) == "self"
    ]
    used: set[str] = set()

    class Renaming(ast.NodeTransformer):
        def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
            return node

        def visit_Assign(self, node: ast.Assign) -> ast.AST | Statements:
            return [] if ast.unparse(node.targets[0]) == "self" else self.generic_visit(node)

        def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
            if ast.unparse(node.value) != "self":
                return self.generic_visit(node)
            used.add(node.attr)
            return ast.Name(node.attr, node.ctx)

    body = Renaming().visit(copy.deepcopy(module)).body
    if not (made or used):
        return None
    constants = [
        one
        for members in reversed(_class_bodies(module))
        for one in members
        if isinstance(one, ast.Assign) and ast.unparse(one.targets[0]) in used
    ]
    after = max((index + 1 for index, one in enumerate(body) if isinstance(one, ast.ClassDef)), default=0)
    return [*body[:after], *copy.deepcopy(constants), *body[after:]]


def with_plain_names(module: ast.Module) -> Iterator[Statements]:
    """Replaces calls of a suite's helpers that take no arguments with a fixed string.

    Most such helpers only make up a name, for example for a temporary file.
    """
    imports = [one for one in module.body if isinstance(one, ast.ImportFrom)]
    helpers = {bound_name(name) for one in imports if "test" in (one.module or "") for name in one.names}
    calls = [one for one in ast.walk(module) if isinstance(one, ast.Call) and not (one.args or one.keywords)]
    for text in dict.fromkeys(map(ast.unparse, calls)):
        if re.split(r"\W", text)[0] in (*helpers, "self"):
            yield _Naming(text).visit(copy.deepcopy(module)).body


class _Naming(ast.NodeTransformer):
    def __init__(self, call: str) -> None:
        self._call = call

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return ast.Constant("name") if ast.unparse(node) == self._call else self.generic_visit(node)


def _class_bodies(module: ast.Module) -> list[Statements]:
    """A subclass comes before its bases."""
    return [one.body for one in reversed(module.body) if isinstance(one, ast.ClassDef)]


def _cannot_move(function: ast.FunctionDef, statements: Sequence[ast.stmt]) -> bool:
    """It is decorated, calls itself, or leaves before its end."""
    waiting: list[ast.AST] = list(statements)
    for node in waiting:
        if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom):
            return True
        waiting += [] if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    calls = [ast.unparse(one.func) for one in ast.walk(function) if isinstance(one, ast.Call)]
    return bool(function.decorator_list) or function.name in calls or f"self.{function.name}" in calls


def _arguments(function: ast.FunctionDef, call: ast.Call, is_method: bool) -> Statements | None:
    """The assignments that give its parameters their values."""
    names, defaults = [one.arg for one in function.args.args[is_method:]], function.args.defaults
    values = dict(zip(reversed(names), reversed(defaults), strict=False))
    values |= dict(zip(names, call.args, strict=False)) | {str(one.arg): one.value for one in call.keywords}
    is_plain = len(call.args) <= len(names) and not any(isinstance(one, ast.Starred) for one in call.args)
    if not is_plain or values.keys() != set(names):
        return None
    texts = {name: ast.unparse(values[name]) for name in names}
    return ast.parse("\n".join(f"{name} = {text}" for name, text in texts.items() if name != text)).body
