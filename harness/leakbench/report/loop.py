"""Reads a workload for the top of a report: the call that leaks, and the few lines around it. No I/O."""

import ast
import builtins
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from math import inf

from leakbench.repro.excerpt import bound_name, excerpt, has_yield, imported_modules

MOST_LINES = 20
_TIDIES_UP = re.compile(
    r"close|free|release|shutdown|destroy|stop|join|commit|abort|clear|delete|remove", re.I
)
_ONLY_IN_A_FUNCTION = (ast.Return, ast.Global, ast.Nonlocal, ast.Assign, ast.AnnAssign, ast.AugAssign)
Function = ast.FunctionDef | ast.AsyncFunctionDef


def leaking_call(
    source: str,
    function: str,
    line: int | None,
    entered: Sequence[str],
    modules: Collection[str],
    is_shrunk: bool = False,
    traced: str | None = None,
) -> str | None:
    """Names the call that leaks, for example "scipy.integrate.solve_ivp", or "File.close" for a method.

    `line` is the line of the workload that allocates, and `entered` are the functions that it called. If that
    line calls nothing in the library's `modules`, it may reach the library indirectly, as through an event
    loop. `traced` then names the library's function in the call stack. If there is none, the line only made
    an argument, and the last call of the step is blamed for keeping it. In a shrunk workload, a later call
    that shrinking could not remove is blamed first, unless it only cleans up.
    """
    tree = ast.parse(source)
    names = _Names(tree)
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Call | ast.Subscript | ast.Attribute)]
    uses = [node for node in uses if not names.is_foreign(_used(node), modules)]
    on_line = [node for node in uses if line and node.lineno <= line <= (node.end_lineno or 0)]
    words = " ".join(entered)
    named = [node for node in on_line if _method(node) in words]
    steps = [node for node in ast.walk(tree) if isinstance(node, Function) and node.name == function]
    repeated = [statement for step in steps for statement in reversed(_repeated(step))]
    in_step = [node for statement in repeated for node in ast.walk(statement) if node in uses]
    needed = [
        node for node in in_step if is_shrunk and isinstance(node, ast.Call) and node.lineno > (line or inf)
    ]
    needed = [node for node in needed if not _TIDIES_UP.search(_method(node))]
    needed.sort(key=lambda node: -node.lineno)
    candidates = [*needed, *named, *(node for node in on_line if isinstance(node, ast.Call))]
    if traced and not candidates:
        return traced
    candidates += [*(node for node in in_step if isinstance(node, ast.Call)), *in_step]
    chosen = candidates[0] if candidates else None
    if not isinstance(chosen, ast.expr):
        return None
    shown = names.shown(_used(chosen))
    return f"{shown}[...]" if isinstance(chosen, ast.Subscript) else shown


def _repeated(step: Function) -> list[ast.stmt]:
    """The statements that run in every step. What is around a generator's loop runs only once."""
    loops = [node for node in ast.walk(step) if isinstance(node, ast.For | ast.AsyncFor | ast.While)]
    for loop in loops:  # the outermost comes first
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(loop)):
            return [loop]
    return step.body


def _used(node: ast.expr) -> ast.expr:
    return (
        node.func if isinstance(node, ast.Call) else node.value if isinstance(node, ast.Subscript) else node
    )


def _method(node: ast.expr) -> str:
    if isinstance(node, ast.Subscript):
        return "__setitem__" if isinstance(node.ctx, ast.Store) else "__getitem__"
    return ast.unparse(_used(node)).rpartition(".")[2]


class _Names:
    def __init__(self, tree: ast.Module) -> None:
        self._imported: dict[str, str] = {}
        self._made: dict[str, ast.expr] = {}
        self._defined = {node.name for node in ast.walk(tree) if isinstance(node, Function | ast.ClassDef)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self._imported |= {
                    bound_name(alias): alias.name if alias.asname else bound_name(alias)
                    for alias in node.names
                }
            elif isinstance(node, ast.ImportFrom):
                self._imported |= {bound_name(alias): f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call | ast.Name | ast.Attribute):
                self._made[ast.unparse(node.targets[0])] = node.value
            elif isinstance(node, ast.withitem) and node.optional_vars:
                self._made[ast.unparse(node.optional_vars)] = node.context_expr

    def of(self, node: ast.expr, depth: int = 0) -> str:
        text = ast.unparse(node)
        if isinstance(node, ast.Call | ast.Subscript):
            return self.of(_used(node), depth)
        if text in self._made and text != "self" and depth < 3:
            return self.of(self._made[text], depth + 1)
        if isinstance(node, ast.Attribute):
            owner = node.value
            # In a chain of methods, each is taken to return the first one's object.
            made = self._made.get(ast.unparse(owner), owner)
            while isinstance(made, ast.Call) and isinstance(getattr(made.func, "value", None), ast.Call):
                owner = made = vars(made.func)["value"]
            return f"{self.of(owner, depth)}.{node.attr}".removeprefix("self.")
        return self._imported.get(text, text) if isinstance(node, ast.Name) else "..."

    def shown(self, node: ast.expr) -> str:
        """A method is named after its class, or the function that made its object, or else its variable."""
        while isinstance(node, ast.Subscript):
            node = node.value
        text, resolved = ast.unparse(node).removeprefix("self."), self.of(node)
        owner = resolved.rpartition(".")[0].rpartition(".")[2]
        if isinstance(node, ast.Attribute) and (
            owner[:1].isupper() or text.partition(".")[0] in self._imported
        ):
            return resolved
        maker = self._made.get(ast.unparse(node.value)) if isinstance(node, ast.Attribute) else None
        if (
            isinstance(maker, ast.Call)
            and ast.unparse(maker).partition("(")[0].split(".")[0] in self._imported
        ):
            return "(...).".join(resolved.rsplit(".", 1))
        return text if text.replace(".", "").isidentifier() and text not in self._imported else resolved

    def is_foreign(self, called: ast.expr, modules: Collection[str]) -> bool:
        name = self.of(called)
        root = name.partition(".")[0]
        if re.match(r"assert|setUp|tearDown", name.rpartition(".")[2]) or ".tests." in name:
            return True
        if root in modules:
            return False
        is_imported = any(root == dotted_name.partition(".")[0] for dotted_name in self._imported.values())
        return is_imported or root in (*vars(builtins), *sys.stdlib_module_names, "") or name in self._defined


def loop_text(
    source: str, function: str, line: int | None, needs_all: bool, most_lines: int = MOST_LINES
) -> tuple[str, bool]:
    """The lines to show, and whether they are a whole program."""
    tree = ast.parse(excerpt(source, None if needs_all else [function]).code)
    step = next((node for node in tree.body if isinstance(node, Function) and node.name == function), None)
    whole = _with_loop(tree, step) if step else ""
    if "os.environ" in whole and "os" not in imported_modules(source):  # where a secret was masked
        whole = f"import os\n{whole}"
    if whole and len([text for text in whole.splitlines() if text]) <= most_lines:
        return whole, True
    shown: list[str] = []
    wanted = {node.name for node in ast.walk(tree) if isinstance(node, Function)}
    for part in dict.fromkeys(_parts(ast.parse(source), function, line, wanted | {function})):
        if not shown or len("\n".join([*shown, part]).splitlines()) <= MOST_LINES:
            shown.append(part)
    lines = "\n\n".join(shown).splitlines()
    return "\n".join(lines if len(lines) <= MOST_LINES + 4 else [*lines[:MOST_LINES], "    ..."]), False


def _with_loop(tree: ast.Module, step: Function) -> str:
    text, call = ast.unparse(tree), f"{step.name}()"
    if isinstance(step, ast.AsyncFunctionDef):
        return f"{text}\n\n# {call} is {'iterated' if has_yield(step) else 'awaited'} again and again."
    if has_yield(step):
        return f"{text}\n\nfor _ in {call}:\n    pass"
    # In a bare loop a variable would keep its object into the next round, and a file would still be open.
    needs_a_function = any(isinstance(node, _ONLY_IN_A_FUNCTION) for node in ast.walk(step))
    is_plain = step is tree.body[-1] and not step.args.args and not step.decorator_list
    if is_plain and not needs_a_function and f"def {call}:" in text:
        return text.replace(f"def {call}:", "while True:")
    return f"{text}\n\nwhile True:\n    {call}"


def _parts(tree: ast.Module, function: str, line: int | None, wanted: Collection[str]) -> Iterator[str]:
    """The stepped function, the one that allocates, and those that end a step."""
    functions = [
        (top, node)
        for top in tree.body
        for node in (top.body if isinstance(top, ast.ClassDef) else [top])
        if isinstance(node, Function)
    ]
    named = [pair for pair in functions if pair[1].name == function]
    allocating = [pair for pair in functions if line and pair[1].lineno <= line <= (pair[1].end_lineno or 0)]
    stepping = [
        pair for pair in functions if has_yield(pair[1]) and pair[1].name in wanted and pair[0] is pair[1]
    ]
    for top, node in [*named[:1], *allocating, *stepping]:
        if isinstance(top, ast.ClassDef):
            top = ast.parse(ast.unparse(top)).body[0]
            vars(top).update(body=[node], decorator_list=[])
        yield ast.unparse(top).replace(":\n\n", ":\n")
