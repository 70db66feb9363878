"""The places that call a function of the workload's source, and what they give it."""

import ast

from leakbench.endless.source import Function, Source, name_of

# Calling an object runs these. The first is PyTorch's.
RUN_BY_A_CALL = ("forward", "__call__")
_RETURN_THE_MODULE = ("to", "cuda", "cpu", "train", "eval", "half", "float")


def calls_of(function: Function, source: Source) -> list[ast.Call]:
    """There are none if it is also handed to someone, who may call it at any time."""
    owner = source.parent(function)
    if (
        function.name in RUN_BY_A_CALL
        and isinstance(owner, ast.ClassDef)
        and not source.mentions(function.name)
    ):
        return _calls_of_instances(owner, source)
    if len(source.functions_named(function.name)) > 1:  # a call may be to the other
        return []
    calls = []
    for mention in source.mentions(function.name):
        call = source.parent(mention)
        if not (isinstance(call, ast.Call) and call.func is mention):
            return []
        calls.append(call)
    return calls


def _calls_of_instances(owner: ast.ClassDef, source: Source) -> list[ast.Call]:
    """As in `model = Net().to(device)`, and then `model(batch)`. A parent module may call it too."""
    calls = []
    for mention in source.mentions(owner.name):
        variable = _variable_of_the_instance(mention, source)
        if variable is None:
            return []
        for use in source.mentions(name_of(variable) or ""):
            outer = source.parent(use)
            if isinstance(outer, ast.Call) and outer.func is use:
                calls.append(outer)
            elif not (use is variable or (isinstance(outer, ast.Attribute) and outer.value is use)):
                return []
    return calls


def _variable_of_the_instance(class_name: ast.AST, source: Source) -> ast.AST | None:
    made = source.parent(class_name)
    if not (isinstance(made, ast.Call) and made.func is class_name):
        return None
    while name_of(source.parent(made)) in _RETURN_THE_MODULE:
        made = source.parent(source.parent(made))
    statement = source.parent(made)
    return statement.targets[0] if isinstance(statement, ast.Assign) and len(statement.targets) == 1 else None


def arguments_for(parameter: ast.arg, source: Source) -> list[ast.expr]:
    """What each call gives it. There are none if that is not known for some call."""
    function = source.scope_of(parameter)
    if not isinstance(function, Function) or function.name in RUN_BY_A_CALL:
        return []
    names = [other.arg for other in (*function.args.posonlyargs, *function.args.args)]
    names = [name for name in names if name not in ("self", "cls")]
    arguments = []
    for call in calls_of(function, source):
        given: dict[str | None, ast.expr] = dict(zip(names, call.args, strict=False))
        given.update((keyword.arg, keyword.value) for keyword in call.keywords)
        if parameter.arg not in given:
            return []
        arguments.append(given[parameter.arg])
    return arguments
