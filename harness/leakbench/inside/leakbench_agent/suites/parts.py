"""Says where the parts of a collected test are written, so that a script can be made of them."""

from __future__ import annotations

import ast
import inspect
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOOKS = ("setUpClass", "setup_class", "setUp", "setup_method", "teardown_method", "tearDown")
_LONGEST_VALUE = 4000  # enough for a private key


def parts_of(item: Any) -> dict[str, Any]:
    if hasattr(item, "dtest"):
        examples = [example.source for example in item.dtest.examples if example.exc_msg is None]
        return {"examples": examples, "module": item.dtest.globs.get("__name__", "")}
    if not hasattr(item, "function"):
        return {}
    values = getattr(getattr(item, "callspec", None), "params", {})
    fixtures = {}
    for name in item.fixturenames:
        for definition in item._fixtureinfo.name2fixturedefs.get(name, ())[-1:]:
            place = _place(definition.func)
            if place and not place["package"].startswith("_pytest"):
                fixtures[name] = {**place, "wider": definition.scope != "function"}
    own = {name: vars(base)[name] for base in getattr(item.cls, "__mro__", ())[::-1] for name in vars(base)}
    hooks = {name: getattr(own[name], "__func__", own[name]) for name in _HOOKS if name in own}
    return {
        "function": _place(item.function),
        "cls": item.cls and {**(_place(item.cls) or {}), "name": item.cls.__qualname__},
        "hooks": {
            name: len(inspect.signature(hook).parameters) - 1
            for name, hook in hooks.items()
            if inspect.isfunction(hook) and not hook.__module__.startswith("unittest")
        },
        "fixtures": fixtures,
        "values": {name: _expression(value) for name, value in values.items()},
    }


def _place(defined: Any) -> dict[str, Any] | None:
    defined = inspect.unwrap(defined)
    module = sys.modules.get(getattr(defined, "__module__", ""))
    code = getattr(defined, "__code__", None)
    file = code.co_filename if code else getattr(module, "__file__", None)
    package = getattr(module, "__package__", None) or ""
    return {"file": file, "line": code.co_firstlineno if code else 0, "package": package} if file else None


def _expression(value: Any) -> tuple[str, str]:
    """The import that it needs, if any, and source text for the value. The text may turn out not to work."""
    top = sys.modules.get(str(getattr(value, "__module__", type(value).__module__)).partition(".")[0])
    name = getattr(value, "__name__", None)
    if isinstance(name, str):
        for module in (top, sys.modules.get(getattr(value, "__module__", ""))):
            if module and vars(module).get(name) is value:
                return "" if module.__name__ == "builtins" else f"from {module.__name__} import {name}", name
    try:
        text = repr(value)
        if len(text) > _LONGEST_VALUE:
            return "", ""
        call = ast.parse(text, mode="eval").body
    except Exception:
        return "", ""
    if top and isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id in vars(top):
        return f"from {top.__name__} import {call.func.id}", text
    return "", text
