"""Whether the key of a dict or a set never comes again. A cache's keys do, and it then stops growing."""

import ast

from leakbench.endless.flow import calls_of, is_in_a_constructor, runs_in_every_step, runs_once
from leakbench.endless.source import Function, Source, name_of

_ALWAYS_NEW = ("uuid1", "uuid4", "time_ns", "monotonic_ns")
_KEEP_KEYS_APART = ("str", "repr")
_MOST_HOPS = 6  # through variables and parameters


def is_always_new(key: ast.AST, source: Source, hops: int = 0) -> bool:
    if hops > _MOST_HOPS:
        return False
    match key:
        case ast.Tuple(elts=parts) | ast.JoinedStr(values=parts):
            return any(is_always_new(part, source, hops) for part in parts)
        case (
            ast.FormattedValue(value=inner, format_spec=None) | ast.Attribute(value=inner, attr="hex" | "int")
        ):
            return is_always_new(inner, source, hops)
        case ast.Call(func=function) if name_of(function) in _ALWAYS_NEW:
            return True
        case ast.Call(func=ast.Name(id="next"), args=[iterator]):
            return _is_a_count(iterator, source)
        case ast.Call(func=ast.Name(id=function), args=[inner]) if function in _KEEP_KEYS_APART:
            return is_always_new(inner, source, hops)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return _is_a_counter(name, source) or _is_bound_to_new_keys(key, source, hops + 1)
    return False


def _is_a_count(iterator: ast.AST, source: Source) -> bool:
    """`itertools.count()`, or a variable that is set to it once."""
    if isinstance(iterator, ast.Call):
        return name_of(iterator.func) == "count" and not iterator.args[1:] and not iterator.keywords
    bindings = _bindings(name_of(iterator) or "", source)
    if len(bindings) != 1:
        return False
    assignment = source.parent(bindings[0])
    if not (isinstance(assignment, ast.Assign) and isinstance(assignment.value, ast.Call)):
        return False
    return _is_set_up(assignment, source) and _is_a_count(assignment.value, source)


def _is_a_counter(name: str, source: Source) -> bool:
    """It is raised in every step, and never set back."""
    is_raised = False
    for binding in _bindings(name, source):
        match source.parent(binding):
            case ast.AugAssign(op=ast.Add(), value=ast.Constant(value=int(rise))) as statement if rise > 0:
                is_raised = is_raised or runs_in_every_step(statement, source)
            case ast.Assign() | ast.AnnAssign() as statement if _is_set_up(statement, source):
                pass
            case _:
                return False
    return is_raised


def _is_bound_to_new_keys(variable: ast.AST, source: Source, hops: int) -> bool:
    scope = source.scope_of(variable)
    if not (isinstance(variable, ast.Name) and isinstance(scope, Function)):
        return False
    bindings = [binding for binding in _bindings(variable.id, source) if source.scope_of(binding) is scope]
    if len(bindings) != 1:
        return False
    if isinstance(bindings[0], ast.arg):
        arguments = [_argument_for(bindings[0], scope, call) for call in calls_of(scope, source)]
        return bool(arguments) and all(key and is_always_new(key, source, hops) for key in arguments)
    match source.parent(bindings[0]):
        case ast.For(iter=iterator) as loop:
            return runs_once(loop, source) and _is_a_count(iterator, source)
        case ast.Assign(value=value) as statement:
            return runs_in_every_step(statement, source) and is_always_new(value, source, hops)
    return False


def _argument_for(parameter: ast.arg, function: Function, call: ast.Call) -> ast.AST | None:
    for keyword in call.keywords:
        if keyword.arg == parameter.arg:
            return keyword.value
    parameters = [*function.args.posonlyargs, *function.args.args]
    if parameters and parameters[0].arg in ("self", "cls"):
        del parameters[0]
    return dict(zip(parameters, call.args, strict=False)).get(parameter)


def _bindings(name: str, source: Source) -> list[ast.AST]:
    return [
        mention
        for mention in source.mentions(name)
        if isinstance(mention, ast.arg) or isinstance(getattr(mention, "ctx", None), ast.Store)
    ]


def _is_set_up(statement: ast.AST, source: Source) -> bool:
    return runs_once(statement, source) or is_in_a_constructor(statement, source)
