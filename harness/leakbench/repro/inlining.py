"""Inlines a test's helper functions and its class. Each change is a guess that a run must confirm."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence

from leakbench.repro.excerpt import bound_name

Statements = list[ast.stmt]


def inlined_calls(module: ast.Module, node: ast.stmt) -> Iterator[Statements]:
    """For `helper(x)` or `y = self.helper(x)`: the body of each function of that name, in its place."""
    if not (isinstance(node, ast.Expr | ast.Assign) and isinstance(call := node.value, ast.Call)):
        return
    owner, _, name = ast.unparse(call.func).rpartition(".")
    places = {"": [module.body], "self": _class_bodies(module)}.get(owner, [])
    functions = (statement for body in places for statement in body if isinstance(statement, ast.FunctionDef))
    for function in (candidate for candidate in functions if candidate.name == name):
        given = _arguments(function, call, is_method=bool(owner))
        *body, last = copy.deepcopy(function.body) or [ast.Pass()]  # shrinking may have emptied it
        moved = body if isinstance(last, ast.Return) else [*body, last]
        if given is None or _cannot_move(function, moved):
            continue
        if isinstance(last, ast.Return):
            last, value = copy.deepcopy(node), last.value or ast.Constant(None)
            last.value = value
        yield [*given, *body, last]


def without_self(module: ast.Module) -> Statements | None:
    """Once no method is called, the attributes of the test's instance can be plain variables."""
    made = [
        statement
        for statement in module.body
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "self"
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
        statement
        for members in reversed(_class_bodies(module))
        for statement in members
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in used
    ]
    after = max(
        (index + 1 for index, statement in enumerate(body) if isinstance(statement, ast.ClassDef)), default=0
    )
    return [*body[:after], *copy.deepcopy(constants), *body[after:]]


def with_plain_names(module: ast.Module) -> Iterator[Statements]:
    """Replaces calls of a suite's helpers that take no arguments with a fixed string.

    Most such helpers only make up a name, for example for a temporary file.
    """
    imports = [statement for statement in module.body if isinstance(statement, ast.ImportFrom)]
    helpers = {
        bound_name(name)
        for statement in imports
        if "test" in (statement.module or "")
        for name in statement.names
    }
    calls = [
        node for node in ast.walk(module) if isinstance(node, ast.Call) and not (node.args or node.keywords)
    ]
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
    return [statement.body for statement in reversed(module.body) if isinstance(statement, ast.ClassDef)]


def _cannot_move(function: ast.FunctionDef, statements: Sequence[ast.stmt]) -> bool:
    """It is decorated, calls itself, or leaves before its end."""
    waiting: list[ast.AST] = list(statements)
    for node in waiting:
        if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom):
            return True
        waiting += [] if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    calls = [ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)]
    return bool(function.decorator_list) or function.name in calls or f"self.{function.name}" in calls


def _arguments(function: ast.FunctionDef, call: ast.Call, is_method: bool) -> Statements | None:
    """The assignments that give its parameters their values."""
    parameters = function.args.args[1:] if is_method else function.args.args
    names, defaults = [parameter.arg for parameter in parameters], function.args.defaults
    values = dict(zip(reversed(names), reversed(defaults), strict=False))
    values |= dict(zip(names, call.args, strict=False)) | {
        str(keyword.arg): keyword.value for keyword in call.keywords
    }
    is_plain = len(call.args) <= len(names) and not any(
        isinstance(argument, ast.Starred) for argument in call.args
    )
    if not is_plain or values.keys() != set(names):
        return None
    texts = {name: ast.unparse(values[name]) for name in names}
    return ast.parse("\n".join(f"{name} = {text}" for name, text in texts.items() if name != text)).body
