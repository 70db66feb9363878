"""Whether a piece of a workload's source runs only once, or in every step and on the same object."""

import ast
from collections.abc import Sequence

from leakbench.endless.calls import RUN_BY_A_CALL, arguments_for, calls_of
from leakbench.endless.reading import only_reads
from leakbench.endless.source import Function, Source, line_of, name_of

_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_YIELDS = (ast.Yield, ast.YieldFrom)
_CONSTRUCTORS = ("__init__", "__post_init__")
# Whatever these hold is evaluated whenever they are.
_TRANSPARENT = (
    *(ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.With, ast.AsyncWith, ast.withitem),
    *(ast.Call, ast.keyword, ast.Await, ast.Attribute, ast.Subscript, ast.BinOp, ast.Tuple, *_YIELDS),
)
# Any other decorator may be a cache, which stops calling the function.
_PLAIN_DECORATORS = ("staticmethod", "classmethod", "no_grad", "inference_mode")


def runs_once(node: ast.AST, source: Source, callers: Sequence[Function] = ()) -> bool:
    """`callers` are the functions whose calls led here."""
    if any(isinstance(outer, _LOOPS) for outer in source.within_its_scope(node)):
        return False
    scope = source.scope_of(node)
    if scope is None:
        return True
    if isinstance(scope, ast.Lambda) or scope in callers or scope.name in RUN_BY_A_CALL:
        return False
    yields = _yields_of(scope, source)
    if yields:  # what comes after a step may be the start of a new phase
        is_set_up = all(line_of(node) <= line_of(pause) for pause in yields)
        if not is_set_up or scope is source.workload:
            return is_set_up
    calls = calls_of(scope, source)
    if scope is source.workload or not calls:
        return False
    return all(runs_once(call, source, [*callers, scope]) for call in calls)


def _is_in_a_constructor(node: ast.AST, source: Source) -> bool:
    """Whether it runs once for each object. Such a method may also be called again, to start afresh."""
    scope = source.scope_of(node)
    if not isinstance(scope, Function) or scope.name not in _CONSTRUCTORS:
        return False
    callers = map(source.scope_of, source.mentions(scope.name))
    return all(isinstance(caller, Function) and caller.name in _CONSTRUCTORS for caller in callers)


def runs_in_every_step(node: ast.AST, source: Source, callers: Sequence[Function] = ()) -> bool:
    """An exception could still skip it, so nothing that catches one may be in the way."""
    scope = source.scope_of(node)
    if not isinstance(scope, Function) or scope in callers or not _is_plain(scope):
        return False
    own_nodes, yields = source.own_nodes(scope), _yields_of(scope, source)
    if any(isinstance(other, ast.Return) and line_of(other) < line_of(node) for other in own_nodes):
        return False
    outers = source.within_its_scope(node)
    jumps = [other for other in own_nodes if isinstance(other, ast.Break | ast.Continue)]
    if any(loop_of(jump, source) in outers for jump in jumps):
        return False
    stepping_loops = [outer for outer in outers if isinstance(outer, _LOOPS) and _has(outer, yields)]
    if not all(outer in stepping_loops or _always_runs(node, outer, source) for outer in outers):
        return False
    # A step that ends outside the loop has not come this way, and nor has one of a loop inside it.
    for pause in yields:
        if isinstance(pause, ast.YieldFrom) or loop_of(pause, source) not in stepping_loops[:1]:
            return False
    if scope is source.workload:
        return True
    calls = calls_of(scope, source)
    if not calls or not all(is_one_object(call.func, source) for call in calls):
        return False
    if yields:
        return all(_hands_over_for_good(call, source) for call in calls)
    repeated = [call for call in calls if not runs_once(call, source)]
    return bool(repeated) and all(runs_in_every_step(call, source, [*callers, scope]) for call in repeated)


def is_set_up(binding: ast.AST, source: Source) -> bool:
    """Whether a variable gets this value only once, or an attribute once for each object."""
    if isinstance(binding, ast.Attribute) and _is_in_a_constructor(binding, source):
        return name_of(binding.value) == "self"
    return runs_once(binding, source)


def is_one_object(node: ast.AST, source: Source) -> bool:
    """Whether an expression leads to the same objects in every step. For `self`, the calls decide that."""
    match node:
        case ast.Name(id="self" | "cls"):
            return True
        case ast.Name(id=name):
            bindings = source.bindings(name, ast.Name)
            local = [binding for binding in bindings if source.scope_of(binding) is source.scope_of(node)]
            is_shared = any(isinstance(other, ast.Global | ast.Nonlocal) for other in source.mentions(name))
            deciding = local if local and not is_shared else bindings
            return all(_binds_one_object(binding, source) for binding in deciding)
        case ast.Attribute(value=owner, attr=name):
            bindings = source.bindings(name, ast.Attribute)
            return is_one_object(owner, source) and all(is_set_up(binding, source) for binding in bindings)
        case ast.Subscript(value=collection, slice=ast.Constant()):
            return _keeps_its_entries(collection, source)
    return False


def _binds_one_object(binding: ast.AST, source: Source) -> bool:
    if isinstance(binding, ast.arg):
        arguments = arguments_for(binding, source)
        # An argument that is itself a parameter could lead round in a circle.
        passed_on = [argument for argument in arguments if _starts_at_a_parameter(argument, source)]
        return bool(arguments) and not passed_on and all(is_one_object(one, source) for one in arguments)
    loop = source.parent(binding)
    if isinstance(loop, ast.For):
        return name_of(loop.iter) != name_of(binding) and _keeps_its_entries(loop.iter, source)
    return runs_once(binding, source)


def _starts_at_a_parameter(node: ast.AST, source: Source) -> bool:
    scope = source.scope_of(node)
    parameters = {other.arg for other in ast.walk(scope.args) if isinstance(other, ast.arg)} if scope else ()
    names = [other.id for other in ast.walk(node) if isinstance(other, ast.Name)]
    return any(name in parameters and name != "self" for name in names)


def _keeps_its_entries(collection: ast.AST, source: Source) -> bool:
    """Whether it is set up from a literal, and only read afterwards."""
    if not (name := name_of(collection)):
        return False
    changes = [mention for mention in source.mentions(name) if not only_reads(mention, source)]
    for change in changes:
        value = getattr(source.parent(change), "value", None)
        if not (isinstance(value, ast.List | ast.Tuple | ast.Dict) and is_set_up(change, source)):
            return False
    return bool(changes) and is_one_object(collection, source)


def is_a_generator(function: Function, source: Source) -> bool:
    return bool(_yields_of(function, source))


def loop_of(node: ast.AST, source: Source) -> ast.AST | None:
    """The innermost."""
    return next((outer for outer in source.within_its_scope(node) if isinstance(outer, _LOOPS)), None)


def _always_runs(node: ast.AST, outer: ast.AST, source: Source) -> bool:
    if isinstance(outer, ast.Try):
        return not outer.handlers
    if isinstance(outer, ast.With | ast.AsyncWith):
        contexts = [item.context_expr for item in outer.items]
        return not any(isinstance(call, ast.Call) and name_of(call.func) == "suppress" for call in contexts)
    if isinstance(outer, ast.For):
        return _has_a_fixed_length(outer.iter) or _calls_each_of_a_list(node, outer)
    return isinstance(outer, _TRANSPARENT)


def _has_a_fixed_length(iterable: ast.expr) -> bool:
    if not (isinstance(iterable, ast.Call) and name_of(iterable.func) == "range"):
        return False
    return all(isinstance(argument, ast.Constant) for argument in iterable.args)


def _calls_each_of_a_list(node: ast.AST, loop: ast.For) -> bool:
    """As in `for callback in self.callbacks: callback.on_step()`."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and name_of(loop.iter)):
        return False
    return isinstance(loop.target, ast.Name) and name_of(node.func.value) == loop.target.id


def _hands_over_for_good(call: ast.Call, source: Source) -> bool:
    """Whether the workload ends its steps nowhere but in `yield from` this call."""
    return _yields_of(source.workload, source) == [source.parent(call)] and isinstance(
        source.parent(call), ast.YieldFrom
    )


def _is_plain(function: Function) -> bool:
    decorators = [node.func if isinstance(node, ast.Call) else node for node in function.decorator_list]
    return all(name_of(decorator) in _PLAIN_DECORATORS for decorator in decorators)


def _yields_of(function: Function, source: Source) -> list[ast.AST]:
    return [node for node in source.own_nodes(function) if isinstance(node, _YIELDS)]


def _has(outer: ast.AST, nodes: Sequence[ast.AST]) -> bool:
    return any(inner in nodes for inner in ast.walk(outer))
