"""The syntax trees of a workload's own files, with each place where a name is mentioned."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef
# With these, code can reach a variable or an attribute without spelling its name.
_REFLECTING_FUNCTIONS = ("setattr", "delattr", "vars", "globals", "locals", "exec", "eval")
_REFLECTING_ATTRIBUTES = ("__dict__", "__setattr__", "__delattr__")
# With these, code can get at a module, and so at all of its functions.
_FIND_DEFINITIONS = ("modules", "getmembers", "getmodule", "import_module", "__import__")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Source:
    """Names are matched by their spelling alone, so two things of one name count as one."""

    def __init__(self, trees: Mapping[Path, ast.Module], workload: Function) -> None:
        self.workload = workload
        self._parents: dict[ast.AST, ast.AST] = {}
        self._files: dict[ast.AST, Path] = {tree: file for file, tree in trees.items()}
        self._mentions: dict[str, list[ast.AST]] = defaultdict(list)
        self._functions: dict[str, list[Function]] = defaultdict(list)
        self._classes: set[str] = set()
        for node in (node for tree in trees.values() for node in ast.walk(tree)):
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, Function):
                self._functions[node.name].append(node)
            if isinstance(node, ast.ClassDef):
                self._classes.add(node.name)
            for name in _names_in(node):
                self._mentions[name].append(node)

    def mentions(self, name: str) -> list[ast.AST]:
        """Variables, attributes, parameters, keywords, renamed imports and strings."""
        return self._mentions.get(name, [])

    def bindings(self, name: str, kind: type[ast.AST]) -> list[ast.AST]:
        """Where a variable (`ast.Name`) or an attribute (`ast.Attribute`) is given a value, or deleted."""
        kinds = (ast.Name, ast.arg) if kind is ast.Name else (ast.Name, ast.Attribute)
        found = [mention for mention in self.mentions(name) if isinstance(mention, kinds)]
        if kind is ast.Attribute:  # a variable in the body of a class is an attribute
            found = [node for node in found if isinstance(node, kind) or self._is_in_a_class_body(node)]
        return [node for node in found if not isinstance(getattr(node, "ctx", None), ast.Load)]

    def _is_in_a_class_body(self, node: ast.AST) -> bool:
        return any(isinstance(outer, ast.ClassDef) for outer in self.within_its_scope(node))

    def defines(self, name: str) -> bool:
        return name in self._classes or name in self._functions

    def functions_named(self, name: str) -> list[Function]:
        return self._functions.get(name, [])

    @property
    def uses_reflection(self) -> bool:
        functions = [mention for name in _REFLECTING_FUNCTIONS for mention in self.mentions(name)]
        if any(isinstance(mention, ast.Name) for mention in functions):  # and not `model.eval()`
            return True
        if any(map(self.mentions, _REFLECTING_ATTRIBUTES)):
            return True
        calls = map(self.parent, self.mentions("getattr"))
        return not all(isinstance(call, ast.Call) and _names_its_attribute(call) for call in calls)

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def scope_of(self, node: ast.AST) -> Function | ast.Lambda | None:
        """None for code that runs at import."""
        return next((outer for outer in self.ancestors(node) if isinstance(outer, _SCOPES)), None)

    def within_its_scope(self, node: ast.AST) -> list[ast.AST]:
        """What encloses it, innermost first, up to its function or module."""
        outers = list(self.ancestors(node))
        return outers[: outers.index(self.scope_of(node) or outers[-1])]

    def own_nodes(self, function: Function) -> list[ast.AST]:
        """Without those of the functions that it defines."""
        return [node for node in ast.walk(function) if self.scope_of(node) is function]

    def file_of(self, node: ast.AST) -> Path:
        *_, module = self.ancestors(node)
        return self._files[module]


def read_source(workload: Path, function: str, files: Iterable[Path]) -> Source | None:
    """None if a file cannot be parsed by this Python, or the workload is not one plain definition."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as those about invalid escapes
            trees = {file: ast.parse(file.read_bytes()) for file in {workload, *files}}
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None
    found = [node for node in trees[workload].body if isinstance(node, Function) and node.name == function]
    if len(found) != 1:
        return None
    trees[workload].body = _in_use(trees, workload, found[0])
    return Source(trees, found[0])


def _in_use(trees: Mapping[Path, ast.Module], file: Path, workload: Function) -> list[ast.stmt]:
    """The file without what never runs, such as its other workloads, which may use the same names."""
    statements = [statement for statement in trees[file].body if not _is_for_the_script(statement)]
    unused = {statement for statement in statements if statement is not workload and _only_defines(statement)}
    used: list[ast.AST] = [tree for other, tree in trees.items() if other != file]
    used += [statement for statement in statements if statement not in unused]
    for part in used:  # the list grows meanwhile
        words = {word for node in ast.walk(part) for word in _words_in(node)}
        if words.intersection(_FIND_DEFINITIONS):
            return statements
        named = {definition for definition in unused if getattr(definition, "name", "") in words}
        used += named
        unused -= named
    return [statement for statement in statements if statement not in unused]


def _words_in(node: ast.AST) -> Iterable[str]:
    """A library may be told of a function in a text, such as "train:flush"."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return re.findall(r"\w+", node.value)
    return _names_in(node)


def _is_for_the_script(statement: ast.stmt) -> bool:
    """The workload's file is imported, so it is never `__main__`."""
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    return ast.unparse(statement.test) == "__name__ == '__main__'"


def _only_defines(statement: ast.stmt) -> bool:
    """Whether it does nothing until its name is used. A decorator or a base class may register it."""
    if not isinstance(statement, Function | ast.ClassDef) or statement.decorator_list:
        return False
    if isinstance(statement, ast.ClassDef):
        is_idle = all(_only_defines(member) or _is_a_docstring(member) for member in statement.body)
        return is_idle and not (statement.bases or statement.keywords)
    defaults = filter(None, [*statement.args.defaults, *statement.args.kw_defaults])
    return all(isinstance(default, ast.Constant) for default in defaults)


def _is_a_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def name_of(node: ast.AST) -> str | None:
    """Of a variable, or the last part of `a.b.c`."""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else None


def line_of(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)


def _names_in(node: ast.AST) -> Iterator[str]:
    if name := name_of(node):
        yield name
    elif isinstance(node, ast.arg | ast.keyword) and node.arg:
        yield node.arg
    elif isinstance(node, ast.Global | ast.Nonlocal):
        yield from node.names
    elif isinstance(node, ast.alias) and node.asname:
        yield from (node.name, node.asname)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
        yield node.value


def _names_its_attribute(call: ast.Call) -> bool:
    return len(call.args) > 1 and isinstance(call.args[1], ast.Constant)
