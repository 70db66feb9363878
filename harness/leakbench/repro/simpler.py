"""Takes statements out of a program for as long as a test accepts what is left. No I/O."""

import ast
import copy
from collections.abc import Callable, Collection, Iterator

from leakbench.repro.excerpt import bound_name, has_yield, used_names
from leakbench.repro.inlining import inlined_calls, with_plain_names, without_self

_IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_RAISES = ("raises", "assert_raises", "assertRaises", "assert_raises_regex", "assertRaisesRegex")
_MOST_CHOICES = 6


def simplified(source: str, function: str, accepts: Callable[[str], bool]) -> str:
    """`function` is the one that is stepped. Comments are lost, unless nothing could be taken out."""
    program = _Program(source, function, accepts)
    while program.simplify(program.tree.body) | program.leave_the_suite() | program.move_out_of_the_loop():
        pass
    return program.text() if program.has_changed else source


class _Program:
    def __init__(self, source: str, function: str, accepts: Callable[[str], bool]) -> None:
        self.tree = ast.parse(source)
        self.has_changed = False
        self._function = function
        self._accepts = accepts
        self._refused: set[str] = set()
        self._mentioned = used_names(self.tree)

    def text(self) -> str:
        tree = ast.fix_missing_locations(copy.deepcopy(self.tree))
        used = used_names(tree)
        if "contextlib" in used and "import contextlib\n" not in ast.unparse(tree):
            futures = sum(getattr(node, "module", "") == "__future__" for node in tree.body)
            tree.body.insert(futures, ast.Import([ast.alias("contextlib")]))
        # An import that nothing ever mentioned is there for its effect.
        unused = self._mentioned - used
        drop_imports(tree, unused)
        return ast.unparse(tree) + "\n"

    def simplify(self, block: list[ast.stmt]) -> bool:
        """Works backwards, so that a statement is removed before the ones that it depends on are tried."""
        changed, index = False, len(block)
        while (index := index - 1) >= 0:
            node = block[index]
            for replacement in self._replacements(node):
                block[index : index + 1] = replacement
                if self._holds():
                    changed, index = True, index + len(replacement)
                    break
                block[index : index + len(replacement)] = [node]
            else:
                changed |= self._drop_with_its_uses(block, index) or self._inline(block, index)
                if node in block:
                    for name in ("orelse", "body"):
                        changed |= self.simplify(getattr(node, name, []))
        return changed

    def _replacements(self, node: ast.stmt) -> Iterator[list[ast.stmt]]:
        if getattr(node, "name", None) != self._function:  # the workload itself must stay
            yield from _simpler(node)
            yield from inlined_calls(self.tree, node)

    def _drop_with_its_uses(self, block: list[ast.stmt], index: int) -> bool:
        """Neither of `file = open(...)` and `file.close()` can go alone."""
        node, before = block[index], block[:]
        names = used_names(*node.targets) if isinstance(node, ast.Assign) else set()
        uses = [statement for statement in block[index:] if used_names(statement) & names]
        if len(uses) < 2 or any(
            has_yield(statement) or isinstance(statement, _DEFINITIONS) for statement in uses
        ):
            return False
        block[:] = [statement for statement in block if statement not in uses]
        if not self._holds():
            block[:] = before
        return block != before

    def _inline(self, block: list[ast.stmt], index: int) -> bool:
        """Substitutes a variable that only stands for a constant or another name."""
        node, before = block[index], block[:]
        if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Name | ast.Constant)):
            return False
        name, value = ast.unparse(node.targets[0]), node.value

        class Substitution(ast.NodeTransformer):
            def visit_Name(self, name_node: ast.Name) -> ast.expr:
                return value if name_node.id == name and isinstance(name_node.ctx, ast.Load) else name_node

        block[index:] = [Substitution().visit(copy.deepcopy(statement)) for statement in block[index + 1 :]]
        if not self._holds():
            block[:] = before
        return block != before

    def leave_the_suite(self) -> bool:
        before = self.tree.body
        for body in filter(None, [*with_plain_names(self.tree), without_self(self.tree)]):
            self.tree.body = body
            if self._holds():
                return True
            self.tree.body = before
        return False

    def move_out_of_the_loop(self) -> bool:
        """What need not be repeated is done once, which leaves the leaking call alone in the loop."""
        step = self.tree.body[-1] if self.tree.body else None
        if not (isinstance(step, ast.FunctionDef) and step.name == self._function) or has_yield(step):
            return False
        moved = False
        while len(step.body) > 1:
            self.tree.body.insert(-1, step.body.pop(0))
            if not self._holds():
                step.body.insert(0, self.tree.body.pop(-2))
                break
            moved = True
        return moved

    def _holds(self) -> bool:
        text = self.text()
        if text in self._refused or not self._accepts(text):
            self._refused.add(text)
            return False
        self.has_changed = True
        return True


def drop_imports(tree: ast.Module, unused: Collection[str]) -> None:
    """Drops the imports of `unused` names, and repeated imports. A block that is left empty gets a `pass`."""
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            seen: set[str] = set()
            for statement in (statement for statement in body if isinstance(statement, _IMPORTS)):
                statement.names = [alias for alias in statement.names if bound_name(alias) not in unused]
                statement.names *= ast.dump(statement) not in seen
                seen.add(ast.dump(statement))
            body[:] = [
                statement for statement in body if not isinstance(statement, _IMPORTS) or statement.names
            ]
            if not body:
                body.append(ast.Pass())


def _simpler(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    """Yields simpler replacements for a statement, the shortest first."""
    if isinstance(node, _IMPORTS):  # screening has already imported them, so cannot tell if one is needed
        return
    is_a_step = has_yield(node) and not isinstance(node, _DEFINITIONS)
    if not is_a_step:
        yield []
    if isinstance(node, ast.With | ast.If | ast.Try):
        yield from filter(None, [node.body, getattr(node, "orelse", [])])
    if isinstance(node, ast.For) and not is_a_step:
        yield node.body
        if isinstance(node.iter, ast.List | ast.Tuple):
            for item in node.iter.elts[:_MOST_CHOICES]:
                yield [*_parsed(f"{ast.unparse(node.target)} = {ast.unparse(item)}"), *node.body]
    if isinstance(node, ast.With) and len(node.items) == 1 and (name := node.items[0].optional_vars):
        value = ast.unparse(node.items[0].context_expr).replace("tempfile.TemporaryDirectory()", "'.'")
        yield [*_parsed(f"{ast.unparse(name)} = {value}"), *node.body]
    if isinstance(node, ast.ClassDef) and not node.body and len(node.bases) == 1:
        yield _parsed(f"{node.name} = {ast.unparse(node.bases[0])}")
    if isinstance(node, ast.With) and (suppressed := _suppressed(node.items[0].context_expr)):
        yield [ast.With([ast.withitem(suppressed), *node.items[1:]], node.body)]
    if isinstance(node, ast.Expr | ast.Assign | ast.Assert | ast.Return) and not is_a_step:
        yield from _simpler_calls(node)


def _simpler_calls(node: ast.Expr | ast.Assign | ast.Assert | ast.Return) -> Iterator[list[ast.stmt]]:
    value = node.test if isinstance(node, ast.Assert) else node.value
    if value is None:
        return
    if isinstance(value, ast.Call) and (suppressed := _suppressed(value)):
        function = 2 if "regex" in ast.unparse(value.func).lower() else 1
        for called in value.args[function : function + 1]:
            call = ast.Call(called, value.args[function + 1 :], value.keywords)
            yield [ast.With([ast.withitem(suppressed)], [ast.Expr(call)])]
    for inner in list(_outermost_calls(value))[:_MOST_CHOICES]:
        yield [ast.Expr(inner)]
    if not isinstance(node, ast.Expr) and not isinstance(value, ast.Name | ast.Constant):
        yield [ast.Expr(value)]
    if isinstance(value, ast.Call) and not isinstance(node, ast.Assert):
        for keyword in value.keywords:
            shorter = copy.deepcopy(node)
            del vars(shorter)["value"].keywords[vars(value)["keywords"].index(keyword)]
            yield [shorter]


def _outermost_calls(node: ast.AST) -> Iterator[ast.expr]:
    """Indexing and properties are calls too."""
    for child in ast.iter_child_nodes(node):
        is_called = isinstance(node, ast.Call) and child is node.func
        if isinstance(child, ast.Call | ast.Await | ast.Subscript | ast.Attribute) and not is_called:
            yield child
        else:
            yield from _outermost_calls(child)


def _suppressed(node: ast.expr) -> ast.expr | None:
    """Turns `pytest.raises(Error)` and its like into `contextlib.suppress(Error)`."""
    if isinstance(node, ast.Call) and node.args and ast.unparse(node.func).rpartition(".")[2] in _RAISES:
        return ast.parse(f"contextlib.suppress({ast.unparse(node.args[0])})", mode="eval").body
    return None


def _parsed(text: str) -> list[ast.stmt]:
    return ast.parse(text).body
