"""Lets a job enter a new user or mount namespace, which the kernel allows only a process with one thread."""

from __future__ import annotations

import ctypes
import os

from leakbench_agent.thread import without_it

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CALLS = ("unshare", "setns")


def install() -> None:
    """Python has these calls from 3.12. Before that, programs reach them through ctypes."""
    for name in _CALLS:
        if hasattr(os, name):
            setattr(os, name, _alone(getattr(os, name)))
    look_up = ctypes.CDLL.__getitem__

    def look_up_alone(library: Any, name: str) -> Any:
        function = look_up(library, name)
        return _alone_in_ctypes(library, name) if name in _CALLS else function

    ctypes.CDLL.__getitem__ = look_up_alone  # type: ignore[method-assign]


def _alone(call: Callable[..., Any]) -> Callable[..., Any]:
    def alone(*arguments: Any, **keywords: Any) -> Any:
        return without_it(call, *arguments, **keywords)

    alone.__name__, alone.__doc__ = call.__name__, call.__doc__
    return alone


def _alone_in_ctypes(library: Any, name: str) -> Any:
    """It is still a foreign function, on which a program can set `argtypes` and `errcheck`."""
    plain = library._FuncPtr
    members = {"_flags_": plain._flags_, "_restype_": plain._restype_, "__call__": _alone(plain.__call__)}
    function = type(plain)(plain.__name__, (plain,), members)((name, library))
    function.__name__ = name
    return function
