"""Loads a workload, and turns either kind of function into one generator of steps."""

from __future__ import annotations

import inspect
import os
import sys
from types import ModuleType

TYPE_CHECKING = False  # importing typing would add to every run
if TYPE_CHECKING:
    from collections.abc import Callable, Generator


class Unusable(Exception):
    """The function cannot serve as a workload."""


def _load(file: str) -> ModuleType:
    # As for a script, its folder comes first: for its neighbours, and so that spawned workers find it.
    sys.path.insert(0, os.path.dirname(file))
    sys.argv = [file]
    name = os.path.splitext(os.path.basename(file))[0]
    module = ModuleType("workload_" + name if name in sys.modules else name)
    module.__file__ = file
    sys.modules[module.__name__] = module
    with open(file, "rb") as source:
        code = compile(source.read(), file, "exec", dont_inherit=True)
    exec(code, module.__dict__)
    return module


def _find(module: ModuleType, name: str) -> Callable[..., object]:
    function: Callable[..., object] | None = getattr(module, name, None)
    if function is None or not callable(function):
        own = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        hint = "Choose from: {}.".format(", ".join(own)) if own else "Define one."
        raise Unusable(f"{module.__file__} has no function {name!r}. {hint}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise Unusable(f"{name} is asynchronous. Call it with asyncio.run from a plain function.")
    return function


def steps(file: str, function: str, device: str) -> Generator[object, None, None]:
    workload = _find(_load(file), function)
    signature = inspect.signature(workload)
    arguments = {"device": device} if "device" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise Unusable(f"{function} cannot be called: {error}. Give its arguments defaults.") from None
    first = workload(**arguments)
    if inspect.isgenerator(first):
        yield from first
        return
    del first
    while True:
        yield None
        workload(**arguments)
