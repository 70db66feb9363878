"""Runs a few lines while every other Python thread stands still."""

from __future__ import annotations

import ctypes
import sys
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Returned = TypeVar("Returned")

# A thread asks for the GIL after it has waited this long. Longer would hold up the job's own threads.
_SWITCH_INTERVAL_S = 0.25
_jobs_interval_s: float | None = None  # while it is replaced
_python = ctypes.PyDLL(None)


def is_enabled() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def keeping_it(function: Callable[[], Returned]) -> Returned:
    """The function must not block or touch a file, since that lets go of the GIL."""
    global _jobs_interval_s
    _jobs_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    try:
        sleep(0)  # a thread that was waiting already would still ask after the old interval
        return function()
    finally:
        restore_interval()


def restore_interval() -> None:
    """Also for a child that the job has forked meanwhile. An interval that the job has set since stays."""
    global _jobs_interval_s
    if _jobs_interval_s is not None and sys.getswitchinterval() == _SWITCH_INTERVAL_S:
        # Python cuts the interval down to whole microseconds, and so would lose one to rounding.
        sys.setswitchinterval(_jobs_interval_s + 1e-7)
    _jobs_interval_s = None


def stopping_the_world(function: Callable[[], object]) -> None:
    """For a Python without the GIL. The function must take no lock, since a stopped thread may hold it.

    Python has no public call that stops its threads, but it stops them while it visits all objects.
    """

    def at_the_first_object(_object: int, _argument: int) -> int:
        function()
        return 0  # no further object

    visitor = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    _python.PyUnstable_GC_VisitObjects(visitor(at_the_first_object), None)
