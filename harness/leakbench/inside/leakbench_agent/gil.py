"""Runs a few lines while every other Python thread stands still."""

from __future__ import annotations

import ctypes
import sys
from _functools import partial  # type: ignore[import-not-found]  # it starts faster than its wrapper

from leakbench_agent import quiet
from leakbench_agent.unpatched import sleep, stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    Returned = TypeVar("Returned")

# A thread asks for the GIL after it has waited this long. Longer would hold up the job's own threads.
SWITCH_INTERVAL_S = 0.25
_LINKS_WITH_ONE_THREAD = 3
_jobs_interval_s: float | None = None  # while it is replaced
_own_interval_s = SWITCH_INTERVAL_S  # what it is replaced with
_python = ctypes.PyDLL(None)


def is_enabled() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def keeping_it(function: Callable[[], Returned], patience_s: float = 0) -> Returned:
    """The function must not block or touch a file, since that lets go of the GIL.

    `patience_s` is for a function that may take longer than the usual interval.
    """
    global _jobs_interval_s, _own_interval_s
    _jobs_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(max(SWITCH_INTERVAL_S, patience_s))
    _own_interval_s = sys.getswitchinterval()
    try:
        # A thread that was waiting already would still ask after the old interval.
        if not _is_the_only_thread():
            quiet.wait(sleep, min(_jobs_interval_s, SWITCH_INTERVAL_S))
        return function()
    finally:
        restore_interval()


def _is_the_only_thread() -> bool:
    """A folder has two links, and one more for each folder in it."""
    try:
        return stat("/proc/self/task").st_nlink == _LINKS_WITH_ONE_THREAD
    except OSError:
        return False


def restore_interval() -> None:
    """Also for a child that the job has forked meanwhile. An interval that the job has set since stays."""
    global _jobs_interval_s
    if _jobs_interval_s is not None and sys.getswitchinterval() == _own_interval_s:
        # Python cuts the interval down to whole microseconds, and so would lose one to rounding.
        sys.setswitchinterval(_jobs_interval_s + 1e-7)
    _jobs_interval_s = None


def stopping_the_world(calls: Iterator[None]) -> None:
    """Runs the iterator to its end, in a Python without the GIL.

    Python has no public call that stops its threads, but it stops them while it visits all objects. The
    iterator must be written in C: any instruction could start a collection, which would wait for ever.
    """
    no_further_object = 0
    visitor = ctypes.PYFUNCTYPE(ctypes.c_int)(partial(next, filter(None, calls), no_further_object))
    _python.PyUnstable_GC_VisitObjects(visitor, None)
