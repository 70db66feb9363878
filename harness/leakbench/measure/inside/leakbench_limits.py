"""Finds the limit that a container's owner declares for it, such as a queue's `maxsize`."""

from __future__ import annotations

import dis

from leakbench_objects import FUNCTION, attributes, module_of, mro_of, name_of, namespace
from leakbench_paths import ENTRY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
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
_ADDING = {"append", "appendleft", "add", "extend", "insert", "put", "setdefault", "update"}
_REMOVING = {"pop", "popleft", "popitem", "clear", "remove", "DELETE_SUBSCR"}
_QUEUES = {
    ("queue", "Queue"): "queue",
    ("asyncio.queues", "Queue"): "_queue",
}  # with where they keep their items


def limit_of_owner(steps: list[tuple[Any, str, Any]]) -> tuple[int | None, int]:
    """The limit, and how many of the steps to show: a queue or a cache is named in place of its insides."""
    for index, (one, label, _) in enumerate(steps):
        classes = {(module_of(base), name_of(base)) for base in mro_of(type(one))}
        own, rest = attributes(one), [later for _, later, _ in steps[index + 1 :]]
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
    return _enforced(container, "len") or _enforced(owner, label), len(steps)


def _as_limit(value: object) -> int | None:
    is_number = type(value) is int or type(value) is float
    return int(value) if is_number and 0 < value < 2**62 else None  # type: ignore[call-overload,operator]


def _enforced(owner: object, container: str) -> int | None:
    """The owner's limit, if a method compares it with the container, or reads it and removes entries."""
    for name, value in attributes(owner).items():
        if _as_limit(value) and name.rpartition("__")[2].replace("_", "").lower() in _NAMES:
            for lines in _methods(type(owner)):
                compares = any({name, container} <= line and not line & _ADDING for line in lines)
                removes = any(container in line and line & _REMOVING for line in lines)
                if compares or (removes and any(name in line and not line & _ADDING for line in lines)):
                    return _as_limit(value)
    return None


def _methods(cls: type) -> Iterator[list[set[str]]]:
    """For each method but the constructor, the names and operations on each of its lines."""
    for base in mro_of(cls):
        for name, member in namespace(base).items():
            if type(member) is FUNCTION and name != "__init__":
                code, line = member.__code__, None
                starts = dict(dis.findlinestarts(code))
                lines: dict[object, set[str]] = {}
                for step in dis.get_instructions(code):
                    line = starts.get(step.offset, line)
                    lines.setdefault(line, set()).add(
                        step.argval if step.opcode in dis.hasname else step.opname
                    )
                yield list(lines.values())
