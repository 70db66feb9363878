"""Describes an object whose references leak: its type, where it is reached from, and where its count rises.

It never gives a value, which may be private.
"""

from __future__ import annotations

import gc
import os
import sys
from collections import deque
from types import CodeType, FunctionType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SMALL_INTEGERS = range(-5, 257)
_OF_EVERY_MODULE = ("__builtins__", "__loader__", "__spec__")
_A_CONSTANT = ", as a constant in its code"


def describe(target: object, item: Any, step: Callable[[], object], runs: int) -> dict[str, object]:
    """`item` is the test, and `runs` is how many steps it takes for the leak to happen."""
    path, owner = _place(target, item)
    kind = "type" if isinstance(target, type) else _name_of(type(target))  # whatever its metaclass is
    return {"type": kind, "path": path, "owner": owner, "calls": _calls(target, step, runs)}


def _name_of(cls: type) -> str:
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"


def _place(target: Any, item: Any) -> tuple[str, str]:
    """The path, and whether the object belongs to "everyone", to the "test" or to a "library"."""
    if target is None or type(target) is bool or (type(target) is int and target in _SMALL_INTEGERS):
        return repr(target), "everyone"
    test_module = getattr(item, "module", None)
    if isinstance(target, type):
        is_the_tests = sys.modules.get(target.__module__) is test_module
        return _name_of(target), "test" if is_the_tests else "library"
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    own_roots = [(f"the parameter {name}", value) for name, value in parameters.items()]
    if hasattr(item, "function"):
        own_roots.append((item.function.__qualname__, item.function))
    for module in (test_module, sys.modules.get("_pytest_fixture_values")):
        if module is not None:
            own_roots.append((module.__name__, module))
    modules = [
        (name, module)
        for name, module in sys.modules.items()
        if not name.startswith(("leakbench_", "__main__"))
    ]
    for roots, owner in ((own_roots, "test"), (modules, "library")):
        path = _shortest_path(roots, target)
        if path:
            return path, owner
    return "", "test"


def _shortest_path(roots: list[tuple[str, Any]], target: object) -> str:
    waiting, seen = deque(roots), {id(root) for _, root in roots}
    while waiting:
        path, reached = waiting.popleft()
        if reached is target:
            return path
        for label, child in _children(reached):
            if id(child) not in seen and _may_lead_on(child):
                seen.add(id(child))
                waiting.append((path if path.endswith(_A_CONSTANT) else path + label, child))
    return ""


def _may_lead_on(reached: object) -> bool:
    """Modules are roots of their own. Through pytest or leakbench, everything can be reached."""
    kind = type(reached)
    is_machinery = str(vars(kind).get("__module__")).startswith(("_pytest.", "pluggy.", "leakbench_"))
    return not is_machinery and not issubclass(kind, ModuleType)


def _children(parent: Any) -> Iterator[tuple[str, object]]:
    kind = type(parent)
    if kind is FunctionType:
        yield _A_CONSTANT, parent.__code__
        yield ".__defaults__", parent.__defaults__
        yield ".__closure__", parent.__closure__
    elif kind is CodeType:
        yield from (("", constant) for constant in parent.co_consts)
    elif issubclass(kind, dict):
        yield from (("[...]", entry) for pair in list(dict.items(parent)) for entry in pair)
    elif issubclass(kind, (list, tuple, set, frozenset, deque)):
        yield from (("[...]", entry) for entry in gc.get_referents(parent))
    else:
        try:  # this way runs none of the object's own code
            attributes = dict(object.__getattribute__(parent, "__dict__"))
        except Exception:
            attributes = {}
        yield from ((f".{name}", value) for name, value in attributes.items() if name not in _OF_EVERY_MODULE)
        if not attributes:
            yield from (("", part) for part in gc.get_referents(parent) if not isinstance(part, type))


def _calls(target: object, step: Callable[[], object], runs: int) -> list[str]:
    """The native functions of libraries that leave the count higher than they found it.

    A function that returns the object does that too, and Python does not report calls of a type or of an
    operator. So this is only a lead.
    """
    counts: list[int] = []
    names: set[str] = set()

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            counts.append(sys.getrefcount(target))
        elif event in ("c_return", "c_exception") and counts and sys.getrefcount(target) > counts.pop():
            names.add(_library_name(function))

    sys.setprofile(note)
    try:
        for _ in range(runs):
            step()
    finally:
        sys.setprofile(None)
    return sorted(names - {""})


def _library_name(function: Any) -> str:
    """Empty for a function of Python's own."""
    module = getattr(function, "__module__", None) or type(getattr(function, "__self__", None)).__module__
    file = getattr(sys.modules.get(module), "__file__", None) or _STANDARD_LIBRARY
    if file.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in file:
        return ""
    return f"{module}.{function.__qualname__}"
