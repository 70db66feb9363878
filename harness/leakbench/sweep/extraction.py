"""Writes a test as a plain script whose `step` is one run of it, with its parameters and fixtures inlined.

The script is a guess, and is used only if it shows the same leak.
"""

import ast
from collections.abc import Iterator, Sequence
from importlib.util import decode_source, resolve_name
from pathlib import Path

from msgspec import Struct

from leakbench.files import read_limited
from leakbench.measure.protocol import Request
from leakbench.repro.excerpt import bound_name, excerpt, used_names
from leakbench.repro.neighbours import FILE_LIMIT_BYTES
from leakbench.repro.simpler import drop_imports

FUNCTION = "step"
Function = ast.FunctionDef | ast.AsyncFunctionDef
# Stand-ins for pytest's own fixtures.
_BUILT_IN_FIXTURES = """
def tmp_path():
    with tempfile.TemporaryDirectory() as folder:
        yield pathlib.Path(folder)

def tmpdir(tmp_path):
    return py.path.local(tmp_path)

def monkeypatch():
    with pytest.MonkeyPatch.context() as patch:
        yield patch
"""
_IMPORTS = ("contextlib", "pathlib", "py", "pytest", "tempfile")
_NEVER_UNUSED = ("*", "annotations")


class Place(Struct, frozen=True):
    file: str = ""
    line: int = 0
    package: str = ""
    name: str = ""  # only for a class
    wider: bool = False  # only for a fixture: its scope is wider than one test


class Parts(Struct, frozen=True):
    """What leakbench_agent/suites/parts.py says of a test."""

    function: Place | None = None
    cls: Place | None = None
    hooks: dict[str, int] = {}  # its class's set-up and tear-down methods, with their numbers of arguments
    fixtures: dict[str, Place] = {}
    values: dict[str, tuple[str, str]] = {}  # of parameters: an import, and an expression
    examples: list[str] = []  # of a doctest
    module: str = ""


class FindParts(Request[Parts], frozen=True):
    handler = "parts"
    file: str
    name: str


def script_of(parts: Parts) -> str | None:
    try:
        module = _from_doctest(parts) if parts.examples else _Script(parts).module()
        cut = excerpt(ast.unparse(ast.fix_missing_locations(module)), [FUNCTION])
        tree = ast.parse("\n".join([*cut.futures, *(f"import {name}" for name in _IMPORTS), cut.code]))
    except (SyntaxError, LookupError, ImportError):
        return None
    # A file of tests imports much that this test does not need.
    aliases = [
        node for node in ast.walk(tree) if isinstance(node, ast.alias) and node.name not in _NEVER_UNUSED
    ]
    drop_imports(tree, set(map(bound_name, aliases)) - used_names(tree))
    return ast.unparse(tree) + "\n"


def _statements(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


def _step(body: Sequence[ast.stmt], asynchronous: bool = False) -> ast.stmt:
    keyword = "async def" if asynchronous else "def"
    (step,) = _statements(f"{keyword} {FUNCTION}(): pass")
    vars(step)["body"] = list(body) or vars(step)["body"]
    return step


def _from_doctest(parts: Parts) -> ast.Module:
    body = _statements("".join(parts.examples))
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    names = _statements(f"from {parts.module} import *") if parts.module not in ("", "__main__") else []
    return ast.Module([*names, *imports, _step([node for node in body if node not in imports])], [])


def _arguments(function: Function) -> list[str]:
    arguments = function.args.args[: len(function.args.args) - len(function.args.defaults)]
    return [argument.arg for argument in arguments if argument.arg not in ("self", "cls")]


def _is_pytests(node: ast.stmt) -> bool:
    """A test, a fixture or a mark."""
    if isinstance(node, Function):
        return node.name.startswith("test") or any(
            "fixture" in ast.unparse(decorator) for decorator in node.decorator_list
        )
    return ast.unparse(node).startswith("pytestmark")


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for part in ast.walk(node):
        yield from (
            block for name in ("body", "orelse") if isinstance(block := getattr(part, name, None), list)
        )


class _Script:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._trees: dict[str, ast.Module] = {}
        self._once: list[ast.stmt] = []  # what is done before the first step
        self._missing: set[str] = set()

    def module(self) -> ast.Module:
        parts = self._parts
        if parts.function is None:
            raise LookupError("it is no function")
        test = self._function_at(parts.function)
        body = [
            *self._calls("setUp", "setup_method"),
            *test.body,
            *self._calls("teardown_method", "tearDown"),
        ]
        automatic = [name for name, place in parts.fixtures.items() if place.file == parts.function.file]
        for name in reversed(self._in_order([*automatic, *_arguments(test)])):
            body = self._provide(name, body)
        if parts.cls:
            self._tree(parts.cls)
            if "tearDown" in parts.hooks:
                body += _statements("self.doCleanups()")
            body[:0] = _statements(f"self = {parts.cls.name}()")
            self._once[:0] = self._calls("setUpClass", "setup_class", on=parts.cls.name)
        step = _step(self._without_missing(body), isinstance(test, ast.AsyncFunctionDef))
        top = [node for tree in reversed(self._trees.values()) for node in tree.body if not _is_pytests(node)]
        for cls in (node for node in top if isinstance(node, ast.ClassDef)):
            cls.body = [node for node in cls.body if not _is_pytests(node)] or [ast.Pass()]
            cls.decorator_list = [
                decorator for decorator in cls.decorator_list if "mark" not in ast.unparse(decorator)
            ]
        return ast.Module([*top, *self._once, step], [])

    def _calls(self, *hooks: str, on: str = "self") -> list[ast.stmt]:
        calls = []
        for hook in hooks:
            if hook in self._parts.hooks:
                argument = "None" if self._parts.hooks[hook] > 0 else ""
                calls.append(f"{on}.{hook}({argument})")
        return _statements("\n".join(calls))

    def _tree(self, place: Place) -> ast.Module:
        if place.file not in self._trees:
            tree = ast.parse(decode_source(read_limited(Path(place.file), FILE_LIMIT_BYTES)))
            for node in ast.walk(tree):
                if isinstance(node, ast.ImportFrom) and node.level:
                    node.module = resolve_name("." * node.level + (node.module or ""), place.package)
                    node.level = 0
            self._trees[place.file] = tree
        return self._trees[place.file]

    def _function_at(self, place: Place) -> Function:
        for node in ast.walk(self._tree(place)):
            if isinstance(node, Function) and place.line in [
                part.lineno for part in [node, *node.decorator_list]
            ]:
                return node
        raise LookupError("its source has changed")

    def _fixture(self, name: str) -> Function | None:
        if name in self._parts.fixtures:
            return self._function_at(self._parts.fixtures[name])
        own = (node for node in _statements(_BUILT_IN_FIXTURES) if isinstance(node, Function))
        return next((node for node in own if node.name == name and name not in self._parts.values), None)

    def _in_order(self, names: Sequence[str], above: tuple[str, ...] = ()) -> list[str]:
        """Orders the fixtures so that each comes after those that it depends on."""
        ordered = []
        for name in (name for name in names if name not in (*above, "request")):
            fixture = self._fixture(name)
            ordered += [*self._in_order(_arguments(fixture) if fixture else [], (*above, name)), name]
        return list(dict.fromkeys(ordered))

    def _provide(self, name: str, rest: list[ast.stmt]) -> list[ast.stmt]:
        """The statements that give `name` its value, around the `rest`."""
        needs, value = self._parts.values.get(name, ("", ""))
        self._once[:0] = _statements(needs)
        fixture = self._fixture(name)
        if fixture is None:
            if value:
                self._once[:0] = _statements(f"{needs}\n{name} = {value}")
            else:
                self._missing.add(name)
            return rest
        is_wider = self._parts.fixtures.get(name, Place()).wider
        own = ast.parse(
            ast.unparse(ast.Module(fixture.body, [])).replace("request.param", value or "request.param")
        )
        positions = [(block, index) for block in _blocks(own) for index in range(len(block))]
        for block, index in positions:
            node = block[index]
            ending = node.value if isinstance(node, ast.Expr) else node
            if isinstance(ending, ast.Yield) or (isinstance(ending, ast.Return) and block is own.body):
                given = _statements(f"{name} = {ast.unparse(ending.value)}") if ending.value else []
                given = [statement for statement in given if ast.unparse(statement) != f"{name} = {name}"]
                if is_wider:  # it is set up once, and never torn down
                    block[index:] = given or [ast.Pass()]
                else:
                    block[index : index + 1] = [*given, *rest] or [ast.Pass()]
                break
        else:
            if not is_wider:
                own.body += rest
        if is_wider:
            self._once[:0] = own.body
            return rest
        return own.body

    def _without_missing(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Drops the statements that need a fixture that only pytest can provide, directly or indirectly."""
        kept, missing = [], {*self._missing, "request"}
        for node in body:
            if used_names(node).isdisjoint(missing):
                kept.append(node)
            elif isinstance(node, ast.With) and used_names(*node.items).isdisjoint(missing):
                node.body = self._without_missing(node.body) or [ast.Pass()]
                kept.append(node)
            elif isinstance(node, ast.Assign):
                missing |= used_names(*node.targets)
        return kept
