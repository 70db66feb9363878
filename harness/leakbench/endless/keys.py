"""Whether the key of a dict or a set never comes again. A cache's keys do, and it then stops growing."""

import ast

from leakbench.endless.calls import arguments_for
from leakbench.endless.flow import (
    is_a_generator,
    is_one_object,
    is_set_up,
    loop_of,
    runs_in_every_step,
    runs_once,
)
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
            return _is_a_count(iterator, source) and runs_in_every_step(key, source)
        case ast.Call(func=ast.Name(id=function), args=[inner]) if function in _KEEP_KEYS_APART:
            return is_always_new(inner, source, hops)
        case ast.Name() | ast.Attribute():
            return _is_a_counter(key, source) or _is_bound_to_new_keys(key, source, hops + 1)
    return False


def recurs_for_ever(statement: ast.AST, source: Source) -> bool:
    """Whether it runs in every step, or directly under a test such as `if step % 100 == 0`."""
    line = source.parent(statement) if isinstance(source.parent(statement), ast.Expr) else statement
    match source.parent(line):
        case (
            ast.If(
                test=ast.Compare(
                    left=ast.BinOp(left=ast.Name() | ast.Attribute() as counter, op=ast.Mod(), right=period),
                    ops=[ast.Eq()],
                    comparators=[ast.Constant()],
                )
            ) as test
        ) if line in test.body:
            if any(isinstance(inner, ast.Return) for inner in ast.walk(test)):
                return False
            has_a_period = _is_fixed(period, source) and is_always_new(counter, source)
            return has_a_period and runs_in_every_step(test, source)
    return runs_in_every_step(statement, source)


def _is_fixed(number: ast.AST, source: Source) -> bool:
    if isinstance(number, ast.Constant):
        return True
    name = name_of(number) or ""
    is_a_variable = bool(source.bindings(name, type(number))) and not source.defines(name)  # and no property
    return is_a_variable and is_one_object(number, source)


def _is_a_count(iterator: ast.AST, source: Source) -> bool:
    """`itertools.count()`, or a variable that is set to it once."""
    if isinstance(iterator, ast.Call):
        return name_of(iterator.func) == "count" and not iterator.args[1:] and not iterator.keywords
    bindings = source.bindings(name_of(iterator) or "", type(iterator))
    if len(bindings) != 1 or not is_one_object(iterator, source):
        return False
    value = getattr(source.parent(bindings[0]), "value", None)
    return isinstance(value, ast.Call) and _is_a_count(value, source)


def _is_a_counter(variable: ast.Name | ast.Attribute, source: Source) -> bool:
    """It is raised in every step, and never set back."""
    if isinstance(variable, ast.Attribute) and not is_one_object(variable.value, source):
        return False
    is_raised = False
    for binding in source.bindings(name_of(variable) or "", type(variable)):
        match source.parent(binding):
            case ast.AugAssign(op=ast.Add(), value=ast.Constant(value=int(rise))) as statement if rise > 0:
                is_this_one = ast.unparse(binding) == ast.unparse(variable)
                is_raised |= is_this_one and runs_in_every_step(statement, source)
            case ast.Assign() | ast.AnnAssign() if is_set_up(binding, source):
                pass
            case _:
                return False
    return is_raised


def _is_bound_to_new_keys(variable: ast.AST, source: Source, hops: int) -> bool:
    scope = source.scope_of(variable)
    if not (isinstance(variable, ast.Name) and isinstance(scope, Function)):
        return False
    bindings = [node for node in source.bindings(variable.id, ast.Name) if source.scope_of(node) is scope]
    if len(bindings) != 1:
        return False
    (binding,) = bindings
    if isinstance(binding, ast.arg):
        # A generator gets its arguments once, and then takes many steps.
        keys = [] if is_a_generator(scope, source) else arguments_for(binding, source)
        return bool(keys) and all(_is_new_in_every_step(key, source, hops) for key in keys)
    match source.parent(binding):
        case ast.For(iter=iterator) as loop:
            return _is_a_count(iterator, source) and _has_a_turn_for_each_use(loop, variable, source)
        case ast.Tuple(elts=[index, _]) as pair if index is binding:
            return _numbers_its_turns(source.parent(pair), variable, source)
        case ast.Assign(value=value):
            return _is_new_in_every_step(value, source, hops)
    return False


def _is_new_in_every_step(key: ast.AST, source: Source, hops: int) -> bool:
    return runs_in_every_step(key, source) and is_always_new(key, source, hops)


def _numbers_its_turns(loop: ast.AST, variable: ast.AST, source: Source) -> bool:
    """As in `for number, batch in enumerate(stream)`, if no outer loop starts it again."""
    if not (isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call)):
        return False
    return name_of(loop.iter.func) == "enumerate" and _has_a_turn_for_each_use(loop, variable, source)


def _has_a_turn_for_each_use(loop: ast.AST, variable: ast.AST, source: Source) -> bool:
    return runs_once(loop, source) and loop_of(variable, source) is loop
