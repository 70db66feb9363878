"""The values of context variables. A thread's context belongs to the interpreter, so no root leads to it."""

from __future__ import annotations

import gc
from _operator import is_
from itertools import compress, repeat

from leakbench_agent.census.objects import identity, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_contexts: list[list[Any]] = []  # the one answer of `all_contexts`, once it has been asked in this copy


def context_type() -> Any:
    """None in a program that has not imported contextvars."""
    return loaded("_contextvars", "Context")


def is_variable(candidate: object) -> bool:
    return type(candidate) is loaded("_contextvars", "ContextVar")


def all_contexts() -> list[Any]:
    """Those of every thread, task and greenlet. Call it only in a copy, since it unfreezes the collector."""
    if context_type() is None:
        return []
    if not _contexts:
        gc.unfreeze()  # the collector does not list frozen objects
        tracked = gc.get_objects()
        _contexts.append(list(compress(tracked, map(is_, map(type, tracked), repeat(context_type())))))
    return _contexts[0]


def values_of(variable: object) -> list[object]:
    """What `variable.get()` gives in each context that has set it."""
    values = (context[variable] for context in all_contexts() if variable in context)
    return list({identity(value): value for value in values}.values())
