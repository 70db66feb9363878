"""A function under `functools.cache`, which remembers every call."""

import ast

from leakbench.endless.calls import calls_of
from leakbench.endless.flow import runs_once
from leakbench.endless.keys import is_always_new
from leakbench.endless.source import Source, name_of


def calls_with_new_arguments(name: str, source: Source) -> list[ast.AST]:
    """The calls that are repeated. There are none if one of them may find its answer, or empty the cache."""
    functions = source.functions_named(name)
    if source.mentions("cache_clear"):  # it may be found without its name
        return []
    if len(functions) != 1 or not isinstance(source.parent(functions[0]), ast.Module):
        return []
    (function,) = functions
    decorators = [node.func if isinstance(node, ast.Call) else node for node in function.decorator_list]
    if list(map(name_of, decorators)) not in (["cache"], ["lru_cache"]):
        return []
    repeated = [call for call in calls_of(function, source) if not runs_once(call, source)]
    for call in repeated:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if not any(is_always_new(argument, source) for argument in arguments):
            return []
    return list(repeated)
