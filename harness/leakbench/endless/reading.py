"""The uses of a container that can neither empty it nor hand it to someone who might."""

import ast

from leakbench.endless.source import Source, name_of

_READING_METHODS = ("get", "items", "keys", "values", "count", "index", "copy", "item", "detach")
_READING_FUNCTIONS = (
    *("len", "sum", "min", "max", "sorted", "print", "list", "tuple", "any", "all", "float"),
    *("mean", "fmean", "median", "std", "percentile", "array", "stack", "concatenate", "cat"),
)


def only_reads(mention: ast.AST, source: Source) -> bool:
    if not isinstance(getattr(mention, "ctx", None), ast.Load):
        return False
    outer = source.parent(mention)
    match outer:
        case ast.Subscript(ctx=ast.Load()) | ast.Compare() | ast.FormattedValue():
            return True
        case ast.For(iter=iterable) | ast.comprehension(iter=iterable):
            return iterable is mention
        case ast.Attribute(attr=method):
            return method in _READING_METHODS
        case ast.If() | ast.While() | ast.UnaryOp():
            return True
        case ast.Call(func=function):
            return name_of(function) in _READING_FUNCTIONS and not source.defines(name_of(function) or "")
    return False
