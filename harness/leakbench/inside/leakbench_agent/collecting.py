"""Asks a watched job for a full garbage collection, on a thread where it could have had one anyway."""

from __future__ import annotations

import ctypes
import gc
from collections import deque
from functools import partial

from leakbench_agent.unpatched import _count as count_threads
from leakbench_agent.unpatched import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_REMEMBERED_COLLECTIONS = 8
main_thread = get_ident()
_python = ctypes.PyDLL(None)
# For each of the latest collections: its thread, and how many there were beside the main one.
_collections: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED_COLLECTIONS)


def for_the_main_thread(calls: Iterator[object]) -> Callable[[], object]:
    """Returns a function that makes the main thread advance `calls` once, between two of its instructions.

    No Python code runs there for this, since it would swallow a KeyboardInterrupt that came meanwhile.
    """
    errand = type("Errand", (), {"__bool__": staticmethod(map(callable, calls).__next__)})()
    _python.Py_IncRef(ctypes.py_object(errand))  # a call may still be pending when the agent has left
    return lambda: _python.Py_AddPendingCall(_python.PyObject_IsTrue, ctypes.py_object(errand))


_collect_on_the_main_thread = for_the_main_thread(iter(gc.collect, None))


# It notes where the job's own collections run. For the same reason as above, no Python code does that.
_notes = map(_collections.append, zip(iter(get_ident, None), iter(count_threads, None)))
_phases = type("Phases", (), {"start": property(partial(next, _notes))})()
_note_collection = partial(getattr, _phases)  # it is called with the phase's name, and a dict


def install() -> None:
    gc.callbacks.append(_note_collection)


def uninstall() -> None:
    if _note_collection in gc.callbacks:
        gc.callbacks.remove(_note_collection)


def collect() -> str:
    """Returns why it did not, or nothing. Only the main thread can be given work to do."""
    if not gc.isenabled() or gc.get_threshold()[0] == 0:
        return "it has switched collection off"
    if not _main_thread_collects():
        return "it has several threads, and its finalizers may have to run on another than the main one"
    return "" if _collect_on_the_main_thread() == 0 else "its main thread is busy"


def _main_thread_collects() -> bool:
    """Whether the job's finalizers are known to run on its main thread when the job is alone."""
    collections = list(_collections)
    if count_threads() > 1:  # the agent's is one
        collections = [(thread, others) for thread, others in collections if others > 1]
        if not collections:
            return False
    on_the_main_thread = [thread for thread, _ in collections if thread == main_thread]
    return 2 * len(on_the_main_thread) >= len(collections)
