"""The lists in a dict, as in `history["loss"].append(loss)`. Whichever key is used, together they grow."""

import ast

from leakbench.endless.flow import is_set_up
from leakbench.endless.reading import only_reads
from leakbench.endless.source import Source, name_of


def is_made_of_new_lists(mention: ast.AST, source: Source) -> bool:
    statement = source.parent(mention)
    if not (isinstance(statement, ast.Assign) and statement.targets == [mention]):
        return False
    match statement.value:
        case ast.Dict(values=lists):
            has_new_lists = all(isinstance(entry, ast.List) for entry in lists)
        case ast.DictComp(value=ast.List()):
            has_new_lists = True
        case ast.Call(func=function, args=[ast.Name(id="list")], keywords=[]):
            has_new_lists = name_of(function) == "defaultdict"
        case _:
            has_new_lists = False
    return has_new_lists and is_set_up(mention, source)


def list_taken_from(mention: ast.AST, source: Source) -> ast.AST | None:
    """The expression that stands for one of its lists, if this mention is part of one."""
    outer = source.parent(mention)
    if isinstance(outer, ast.Subscript) and outer.value is mention and isinstance(outer.ctx, ast.Load):
        return outer
    if not isinstance(outer, ast.Attribute):
        return None
    match source.parent(outer):
        case ast.Call(func=ast.Attribute(attr="setdefault") as method, args=[_, ast.List()]) as call:
            return call if method is outer else None
    return None


def gives_no_list_away(mention: ast.AST, source: Source) -> bool:
    """`values`, `items`, `get` and `copy` would hand the lists to code that may empty them."""
    outer = source.parent(mention)
    if isinstance(outer, ast.Attribute) and outer.attr != "keys":
        return False
    return only_reads(mention, source)
