"""Finds the limit that a container's owner declares for it, such as a queue's `maxsize`."""

from __future__ import annotations

import dis
import sys
from _functools import partial  # type: ignore[import-not-found]

from leakbench_agent.census import rings
from leakbench_agent.census.objects import (
    FUNCTION,
    MODULE,
    attributes,
    kind_of,
    module_of,
    mro_of,
    name_of,
    namespace,
)
from leakbench_agent.census.paths import ENTRY, frame_of, named

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

# An attribute with one of these names, less its underscores, may be the limit of a container beside it.
_NAMES = {
    "maxsize",
    "maxlen",
    "maxlength",
    "maxentries",
    "maxitems",
    "capacity",
    "buffersize",
    "cachesize",
    "limit",
}
_REMOVING = {"pop", "popleft", "popitem", "clear", "remove", "DELETE_SUBSCR"}
_MODULO = "%"
_NOT_LIMITING = {*rings.ADDING, _MODULO}  # `len(rows) % self.buffer_size` only does something now and then
_CONSTRUCTORS = ("__init__", "__setstate__")
_QUEUES = {
    ("queue", "Queue"): "queue",
    ("asyncio.queues", "Queue"): "_queue",
}  # with where they keep their items


def limit_of_owner(steps: list[tuple[Any, str, Any]]) -> tuple[int | None, int]:
    """The limit, and how many of the steps to show: a queue or a cache is named in place of its insides."""
    for index, (obj, label, _) in enumerate(steps):
        classes = {(module_of(base), name_of(base)) for base in mro_of(type(obj))}
        own, rest = attributes(obj), [later for _, later, _ in steps[index + 1 :]]
        if not rest and any(_QUEUES.get(name) == label for name in classes):
            return _as_limit(own.get("maxsize", own.get("_maxsize"))), index
        # Whatever cachetools keeps beside its values has an entry for each of them.
        if (
            "_Cache__maxsize" in own
            and "Cache__" in label
            and not (label == "_Cache__data" and ENTRY in rest)
        ):
            limit, used = _as_limit(own["_Cache__maxsize"]), own.get("_Cache__currsize", 0)
            # It may count in the user's own units.
            return (
                int(limit * len(own["_Cache__data"]) / used) if limit and _as_limit(used) else limit
            ), index
    owner, label, container = steps[-1]
    limit = _enforced(container, "len") or _enforced(owner, label)
    return limit or _ring_size(owner, label, container), len(steps)


def _as_limit(value: object) -> int | None:
    is_number = type(value) is int or type(value) is float
    return int(value) if is_number and 0 < value < 2**62 else None  # type: ignore[call-overload,operator]


def _enforced(owner: object, container: str) -> int | None:
    """The owner's limit, if a method compares it with the container, or reads it and removes entries."""
    for name, value in attributes(owner).items():
        if _as_limit(value) and name.rpartition("__")[2].replace("_", "").lower() in _NAMES:
            for lines in _methods(type(owner)):
                compares = any({name, container} <= line and not line & _NOT_LIMITING for line in lines)
                removes = any(container in line and line & _REMOVING for line in lines)
                if compares or (removes and any(name in line and not line & rings.ADDING for line in lines)):
                    return _as_limit(value)
    return None


def _methods(cls: type) -> Iterator[list[set[str]]]:
    """For each method but the constructor, the names and operations on each of its lines."""
    for method in _functions_of(cls):
        code, line = method.__code__, None
        starts = dict(dis.findlinestarts(code))
        lines: dict[object, set[str]] = {}
        for step in dis.get_instructions(code):
            line = starts.get(step.offset, line)
            operation = _MODULO if rings.is_modulo(step) else step.opname
            lines.setdefault(line, set()).add(step.argval if step.opcode in dis.hasname else operation)
        yield list(lines.values())


def _functions_of(cls: type) -> list[Any]:
    members = [item for base in mro_of(cls) for item in namespace(base).items()]
    return [member for name, member in members if type(member) is FUNCTION and name not in _CONSTRUCTORS]


def _ring_size(owner: Any, label: str, container: object) -> int | None:
    """The size at which the container's own methods, or the code of its owner, wrap an index into it."""
    collection = kind_of(container).collection
    if collection is None:
        return None
    for writer, name in ((container, (rings.SELF,)), (owner, (rings.SELF, label))):
        codes, variables = _code_and_variables(writer, label)
        if rings.SELF not in variables or variables[rings.SELF] is not writer:
            name = (label,)  # it is a variable, and no attribute
        size = rings.ring_size(codes, name, partial(_value_of, variables), is_dict=collection is dict)
        if size:
            return size
    return None


def _code_and_variables(owner: Any, label: str) -> tuple[list[CodeType], dict[str, Any]]:
    """The code that may write to what the owner keeps under that label, and the variables that it sees."""
    frame = frame_of(owner)
    if frame:
        return [frame.f_code], {**frame.f_globals, **named(owner)}
    if type(owner) is FUNCTION:
        return [owner.__code__], {**owner.__globals__, **named(owner)}
    if type(owner) is MODULE:
        variables = namespace(owner)
        functions = [value for value in variables.values() if type(value) is FUNCTION]
        codes = [function.__code__ for function in functions if function.__globals__ is variables]
        codes += _top_level_code(variables)
        return [code for code in codes if label in code.co_names], variables
    methods = _functions_of(type(owner))
    variables = methods[0].__globals__ if methods else {}
    return [method.__code__ for method in methods], {**variables, rings.SELF: owner}


def _top_level_code(variables: dict[str, Any]) -> Iterator[CodeType]:
    """A script's loop may be in no function."""
    frame: Any
    for frame in sys._current_frames().values():
        while frame is not None:
            if frame.f_globals is variables and frame.f_code.co_name == "<module>":
                yield frame.f_code
            frame = frame.f_back


def _value_of(variables: dict[str, Any], name: tuple[str, ...]) -> object:
    """The value of a name such as `self.config.size`, or None if only a property could give it."""
    value = variables.get(name[0])
    for attribute in name[1:]:
        scopes = [attributes(value), *map(namespace, mro_of(type(value)))]
        value = next((scope[attribute] for scope in scopes if attribute in scope), None)
    return value
