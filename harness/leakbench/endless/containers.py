"""Goes through every mention of a container, and of each name on the way to it."""

import ast
import re
from enum import Enum, auto

from leakbench.endless import memos, tables
from leakbench.endless.flow import is_one_object, is_set_up, runs_once
from leakbench.endless.keys import is_always_new, recurs_for_ever
from leakbench.endless.reading import only_reads
from leakbench.endless.source import Source, line_of, name_of
from leakbench.model.series import MAIN, Container

# A subclass, or a library's own kind, may drop entries by itself.
_PLAIN_TYPES = ("list", "deque", "dict", "defaultdict", "OrderedDict", "set", "str", "bytes", "bytearray")
_GRAPH, _MEMO = "autograd graph", "lru_cache"
_PASSIVE_BASES = ("object", "ABC", "Module", "Dataset")  # they leave a list or a dict of a subclass alone
_NAME_ON_A_PATH = re.compile(r"(\w+)(\[)?")


class _Use(Enum):
    HARMLESS = auto()  # it sets the container up, or reads it
    ADDS = auto()
    UNKNOWN = auto()


def endless_addition(container: Container, source: Source) -> str:
    """The file and line that go on adding to it. Empty if the source does more than that and reading."""
    is_plain = container.type in (*_PLAIN_TYPES, _GRAPH, _MEMO) and container.limit is None
    # A worker may be restarted, and a library has code of its own that is not read here.
    is_the_users = container.process == MAIN and (container.package is None or container.type == _GRAPH)
    if not (is_plain and is_the_users) or source.uses_reflection:
        return ""
    path = re.sub(r"\[[^]]*\]", "[]", container.path)
    names = _NAME_ON_A_PATH.findall(path)
    is_in_a_dict = path.endswith("]")
    if not names or path.endswith("[][]") or (is_in_a_dict and container.type != "list"):
        return ""
    *way, (name, _) = names
    if not container.function:
        del way[:1]  # the module
    if not all(_stays_in_place(owner, bool(has_entries), source) for owner, has_entries in way):
        return ""
    if container.type == _MEMO:
        additions = [] if is_in_a_dict else memos.calls_with_new_arguments(name, source)
    else:
        additions = _additions_to(name, container, is_in_a_dict, source)
    if not additions or not all(recurs_for_ever(node, source) for node in additions):
        return ""
    return f"{source.file_of(additions[0]).name}:{line_of(additions[0])}"


def _additions_to(name: str, container: Container, is_in_a_dict: bool, source: Source) -> list[ast.AST]:
    """Those that are repeated. There are none if any mention does something that is not known."""
    mentions = source.mentions(name)
    is_made_here = tables.is_made_of_new_lists if is_in_a_dict else _is_made_afresh
    if not any(is_made_here(mention, source) for mention in mentions):
        return []
    additions = []
    for mention in mentions:
        use, node = _use_of_a_dict(mention, source) if is_in_a_dict else _use_of(mention, container, source)
        if use is _Use.UNKNOWN or not _has_a_class_in_sight(mention, source):
            return []
        if use is _Use.ADDS and not runs_once(node, source):
            if isinstance(mention, ast.Attribute) and not is_one_object(mention.value, source):
                return []
            additions.append(node)
    return additions


def _stays_in_place(name: str, has_entries: bool, source: Source) -> bool:
    """Whether an object on the way is never replaced or dropped, which would free the container too."""
    mentions = source.mentions(name)
    bindings = [mention for mention in mentions if _context(mention) in (ast.Store, ast.Del)]
    is_a_class = not bindings and name[0].isupper() and not has_entries
    if not (is_a_class or (bindings and all(is_set_up(binding, source) for binding in bindings))):
        return False
    loads = [mention for mention in mentions if _context(mention) is ast.Load]
    is_harmless = only_reads if has_entries else _stays_in_sight
    return all(is_harmless(mention, source) for mention in loads)


def _stays_in_sight(mention: ast.AST, source: Source) -> bool:
    """Whether this use of an owner hands it to no code that was not read."""
    outer = source.parent(mention)
    if isinstance(outer, ast.keyword):
        outer = source.parent(outer)
    if isinstance(outer, ast.Call) and outer.func is not mention:
        return source.defines(name_of(outer.func) or "") or only_reads(mention, source)
    return isinstance(outer, ast.Attribute | ast.Call | ast.Return) or only_reads(mention, source)


def _has_a_class_in_sight(mention: ast.AST, source: Source) -> bool:
    """A base class from a library may empty the container, and so may a library that is handed `self`."""
    owner = next((outer for outer in source.ancestors(mention) if isinstance(outer, ast.ClassDef)), None)
    if owner is None:
        return True
    bases = [name_of(base) or "" for base in owner.bases]
    selves = [node for node in ast.walk(owner) if isinstance(node, ast.Name) and node.id == "self"]
    has_known_bases = all(base in _PASSIVE_BASES or source.defines(base) for base in bases)
    return has_known_bases and all(_stays_in_sight(node, source) for node in selves)


def _is_made_afresh(mention: ast.AST, source: Source) -> bool:
    """Whether it is set to a new container, of which nobody else can have kept a reference."""
    statement = source.parent(mention)
    if _context(mention) is not ast.Store or not isinstance(statement, ast.Assign | ast.AnnAssign):
        return False
    if isinstance(statement, ast.Assign) and len(statement.targets) > 1:
        return False
    value = statement.value
    is_a_literal = isinstance(value, ast.List | ast.Dict | ast.Set | ast.Constant)
    is_a_call = isinstance(value, ast.Call) and name_of(value.func) in (*_PLAIN_TYPES, "field")
    return (is_a_literal or is_a_call) and is_set_up(mention, source)


def _use_of(mention: ast.AST, container: Container, source: Source) -> tuple[_Use, ast.AST]:
    """With the statement or the call that adds."""
    if _is_made_afresh(mention, source) or only_reads(mention, source):
        return _Use.HARMLESS, mention
    outer = source.parent(mention)
    match outer:
        case ast.AugAssign(op=ast.Add(), value=added) if outer.target is mention:
            adds = container.type == _GRAPH or _is_never_empty(added)
            return _Use.ADDS if adds else _Use.UNKNOWN, outer
        case ast.Subscript(ctx=ast.Store(), slice=key) if outer.value is mention:
            return _Use.ADDS if _is_a_new_key(key, mention, source) else _Use.UNKNOWN, outer
        case ast.Attribute(attr=method) if isinstance(call := source.parent(outer), ast.Call):
            is_keyed = method in ("add", "setdefault") and bool(call.args)
            adds = method in ("append", "appendleft") or (
                is_keyed and _is_a_new_key(call.args[0], mention, source)
            )
            return _Use.ADDS if adds and call.func is outer else _Use.UNKNOWN, call
    return _Use.HARMLESS if _is_only_a_word(mention, source) else _Use.UNKNOWN, mention


def _use_of_a_dict(mention: ast.AST, source: Source) -> tuple[_Use, ast.AST]:
    """For the lists in it."""
    if one_list := tables.list_taken_from(mention, source):
        method = source.parent(one_list)
        call = source.parent(method)
        if name_of(method) == "append" and isinstance(call, ast.Call) and call.func is method:
            return _Use.ADDS, call
        is_harmless = only_reads(one_list, source)
    else:
        is_harmless = tables.is_made_of_new_lists(mention, source) or tables.gives_no_list_away(
            mention, source
        )
    return _Use.HARMLESS if is_harmless or _is_only_a_word(mention, source) else _Use.UNKNOWN, mention


def _is_only_a_word(mention: ast.AST, source: Source) -> bool:
    """A string is harmless as a dict's key, and counts only if it is handed to `getattr` or the like."""
    if isinstance(mention, ast.Constant):
        return not isinstance(source.parent(mention), ast.Call)
    return isinstance(mention, ast.Global | ast.Nonlocal)


def _is_a_new_key(key: ast.AST, container: ast.AST, source: Source) -> bool:
    match key:
        case ast.Call(func=ast.Name(id="len"), args=[measured]):
            return name_of(measured) == name_of(container)
    return is_always_new(key, source)


def _is_never_empty(added: ast.AST) -> bool:
    match added:
        case ast.Constant(value=str(text) | bytes(text)):
            return bool(text)
        case ast.List(elts=parts):
            return not all(isinstance(part, ast.Starred) for part in parts)
        case ast.JoinedStr(values=parts):
            return any(map(_is_never_empty, parts))
        case ast.BinOp(op=ast.Add(), left=left, right=right):
            return _is_never_empty(left) or _is_never_empty(right)
        case ast.BinOp(op=ast.Mult(), left=left, right=ast.Constant()):
            return _is_never_empty(left)
    return False


def _context(mention: ast.AST) -> type:
    return type(getattr(mention, "ctx", None))
