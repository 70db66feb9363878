"""Finds the string literals of a Python file that are secrets, by the names that they are given."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from itertools import pairwise
from pathlib import Path

from leakbench.masking.names import kind_of
from leakbench.masking.text import learn, learn_value

_LARGEST_FILE_BYTES = 1_000_000  # a larger one is generated data, and slow to parse
_SETS_BY_NAME = ("get", "getenv", "setenv", "putenv", "setdefault", "add_header", "add_argument", "addoption")
_KEEPS_ITS_ARGUMENT = ("SecretStr", "SecretBytes", "str", "bytes", "fromhex", "b64decode", "param")
_Named = Iterator[tuple[str, ast.expr | None]]


def parse(source: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a bad escape in someone's code is not for leakbench to report
        return ast.parse(source)


def text_of(node: ast.AST | None) -> str | None:
    """The value of a string or bytes literal."""
    if isinstance(node, ast.Constant) and isinstance(node.value, bytes):
        return node.value.decode("latin-1")
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def learn_file(path: Path) -> None:
    """Remembers the secrets of a Python file and of those that it imports from its own folder.

    They are then masked in its output and its errors too.
    """
    waiting, seen = {path}, set()
    while waiting:
        file = waiting.pop()
        seen.add(file)
        with suppress(OSError, SyntaxError, ValueError, RecursionError):  # running it will say what is wrong
            if file.suffix == ".py" and file.is_file() and file.stat().st_size <= _LARGEST_FILE_BYTES:
                for module in _learn_version(file, file.stat().st_mtime_ns):
                    place = file.parent.joinpath(*module.split("."))
                    waiting |= {Path(f"{place}.py"), place / "__init__.py"} - seen


def learn_cell(source: str) -> None:
    """The same for a notebook's cell, which is in no file."""
    with suppress(SyntaxError, ValueError, RecursionError):
        learn_literals(parse(source))


@lru_cache(maxsize=4096)
def _learn_version(path: Path, modified_ns: int) -> list[str]:
    """Returns the modules that the file may import."""
    tree = parse(decode_source(path.read_bytes()))
    learn_literals(tree)
    modules = []
    for node in tree.body:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return modules


def learn_literals(tree: ast.AST) -> dict[ast.AST, str]:
    """Returns the literals that are secrets as a whole, with their kinds."""
    nodes = list(ast.walk(tree))
    parameters = {
        node.name: [argument.arg for argument in node.args.args if argument.arg not in ("self", "cls")]
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    secrets: dict[ast.AST, str] = {}
    for node in nodes:
        if text := text_of(node):
            learn(text)
        for name, value in _named_values(node, parameters):
            for literal in _literals(value):
                text = text_of(literal) or ""
                if kind := kind_of(name, text):
                    secrets[literal] = kind
                    learn_value(text, kind)
    return secrets


def _name_of(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=key):
            return text_of(key) or ""
    return text_of(node) or ""


def _named_values(node: ast.AST, parameters: dict[str, list[str]]) -> _Named:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(map(_name_of, targets), values, strict=False)
        case ast.Assign(targets=targets, value=value):
            yield from ((_name_of(target), value) for target in targets)
        case ast.AnnAssign() | ast.NamedExpr():
            yield _name_of(node.target), node.value
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[right]):
            yield _name_of(left), right
        case ast.keyword(arg=str(name), value=ast.Tuple(elts=[_, password])) if name.endswith("auth"):
            yield "password", password
        case ast.keyword(arg=str(name), value=value):
            yield name, value
        case ast.Dict(keys=keys, values=values):
            yield from zip(map(_name_of, keys), values, strict=True)
        case ast.arguments():
            positional = [argument.arg for argument in (*node.posonlyargs, *node.args)]
            yield from zip(reversed(positional), reversed(node.defaults), strict=False)
            yield from zip([argument.arg for argument in node.kwonlyargs], node.kw_defaults, strict=True)
        case ast.FunctionDef(name=name, body=body):  # such as a fixture named `api_token`
            if not name.startswith("test"):
                yield from ((name, last.value) for last in body if isinstance(last, ast.Return))
        case ast.List(elts=words):  # a command
            for flag, word in pairwise(words):
                if (text_of(flag) or "").startswith("--") and not (text_of(word) or "").startswith("-"):
                    yield _name_of(flag), word
        case ast.Call():
            yield from _named_arguments(node, parameters)


def _named_arguments(call: ast.Call, parameters: dict[str, list[str]]) -> _Named:
    function, arguments = _name_of(call.func), call.args
    yield from zip(parameters.get(function, ()), arguments, strict=False)
    if function in _SETS_BY_NAME and arguments:
        defaults = [keyword.value for keyword in call.keywords if keyword.arg == "default"]
        if not function.startswith(("add_argument", "addoption")):
            defaults += arguments[1:2]
        yield from ((_name_of(arguments[0]), default) for default in defaults)
    elif function == "parametrize" and len(arguments) > 1:
        yield from _parameters_of_test(arguments[0], arguments[1])
    elif function.lower().endswith(("auth", "login")) and len(arguments) in (1, 2):
        yield "password" if len(arguments) == 2 else "token", arguments[-1]


def _parameters_of_test(names_node: ast.expr, rows: ast.expr) -> _Named:
    names = [name.strip() for part in _literals(names_node) for name in (text_of(part) or "").split(",")]
    for row in getattr(rows, "elts", ()):
        values: Sequence[ast.expr] = [row]
        if len(names) > 1:
            values = getattr(row, "elts", None) or getattr(row, "args", ())
        yield from zip(names, values, strict=False)


def _literals(node: ast.AST | None) -> Iterator[ast.Constant]:
    """The literals from which an expression's value is made."""
    parts: Sequence[ast.AST] = ()
    match node:
        case ast.Constant(value=str() | bytes()):
            yield node
        case ast.BinOp(op=ast.Add()):
            parts = [node.left, node.right]
        case ast.IfExp():
            parts = [node.body, node.orelse]
        case ast.BoolOp(values=values) | ast.JoinedStr(values=values):
            parts = values
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            parts = items
        case ast.Call(func=ast.Attribute(attr="encode" | "strip", value=text)):
            parts = [text]
        case ast.Call(func=function) if _name_of(function) in _KEEPS_ITS_ARGUMENT:
            parts = node.args[:1]
        case ast.Call(func=function) if _name_of(function) == "getenv" or _reads_environment(function):
            parts = node.args[1:2]
    for part in parts:
        yield from _literals(part)


def _reads_environment(function: ast.expr) -> bool:
    return isinstance(function, ast.Attribute) and _name_of(function.value) == "environ"
