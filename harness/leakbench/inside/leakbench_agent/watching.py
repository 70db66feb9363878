"""The agent's answers under `watch --explain`. They come while the job runs, and must never harm it."""

from __future__ import annotations

import atexit
import ctypes
import marshal
import os
import sys
from time import monotonic

from leakbench_agent import collecting, forks, notebook, out_of_memory, process_copy, quiet, server, thread
from leakbench_agent.census import counting, inventory
from leakbench_agent.readers import memory
from leakbench_agent.trace import captures, handles
from leakbench_agent.trace.gpu_history import History
from leakbench_agent.unpatched import allocate_lock, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SNAPSHOT_INTERVAL_MS = 50
_FORK_PATIENCE_S = 10
_LONGEST_FAILURE = 200
_python = ctypes.PyDLL(None)
_profilers: list[object] = [None]  # the last is the main thread's
_at_exit: list[Callable[[], None]] = []
_note_profiler = collecting.for_the_main_thread(map(_profilers.append, iter(sys.getprofile, False)))


def describe() -> dict[str, Any]:
    del _profilers[:-1]
    _note_profiler()
    script = getattr(sys.modules.get("__main__"), "__dict__", {}).get("__file__")
    return {
        "python": sys.executable or "",
        "script": os.path.abspath(script) if type(script) is str else "",
        "search_path": [os.path.abspath(str(folder)) for folder in sys.path],
    }


def _is_the_jobs(profiler: object) -> bool:
    """An older memray leaves its own behind after a window, or a number that stands for it."""
    is_memrays = type(profiler) is int or type(profiler).__module__.startswith("memray")
    return profiler is not None and not is_memrays


class Window:
    """A short stretch of the job under memray, which is imported only in a process that needs it."""

    def __init__(self) -> None:
        self._capture: captures.Capture | None = None
        self._busy = allocate_lock()
        self._forking = False
        self._deadline = 0.0
        self._history = History()
        forks.register(
            before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._forget
        )

    def begin(self, tools: str, folder: str, small_objects: bool, seconds: float) -> str | None:
        """Returns the capture's file, or None where memray would displace the job's own profiler."""
        quiet.wait(sleep, sys.getswitchinterval())  # for the main thread to note its profiler
        self.end()
        self._deadline = monotonic() + seconds
        if _is_the_jobs(_profilers[-1]):
            return None
        file = os.path.join(folder, f"{os.getpid()}.capture")
        with self._busy:
            memray = captures.load_memray(tools)
            # memray's hook must come first in a child, or the agent would write into the parent's file.
            thread.follow_forks()
            self._capture = captures.Capture(
                memray, file, small_objects, native=False, interval_ms=_SNAPSHOT_INTERVAL_MS
            )
            self._history = History()
            self._history.begin()
        return file

    def end(self) -> None:
        with self._busy:
            capture, self._capture = self._capture, None
            if capture:
                capture.stop()
                history, self._history = self._history, History()
                history.end()
                survivors = history.survivors()
                if survivors:
                    with open(capture.file + ".gpu", "wb") as file:
                        marshal.dump(survivors, file)

    def at_a_sample(self) -> None:
        # The request to end the window never comes to a process that was late with an answer.
        if self._capture and monotonic() > self._deadline:
            self.end()
        self._history.glance()

    def _before_fork(self) -> None:
        """A child must not inherit half an import, or half a tracker."""
        self._forking = self._busy.acquire(timeout=_FORK_PATIENCE_S)

    def _after_fork(self) -> None:
        if self._forking:
            self._forking = False
            self._busy.release()

    def _forget(self) -> None:
        self._busy, self._forking, self._history = allocate_lock(), False, History()
        if self._capture:  # memray has switched it off, and it must not be closed from here
            _python.Py_IncRef(ctypes.py_object(self._capture))
            self._capture = None


def _harmless(handler: Callable[..., object]) -> Callable[..., object]:
    """An error in the handler is sent to leakbench, and the agent goes on."""

    def answer(**arguments: object) -> object:
        try:
            return handler(**arguments)
        except Exception as error:
            return server.Failure(f"{type(error).__name__}: {error}"[:_LONGEST_FAILURE])

    return answer


def install() -> dict[str, Callable[..., object]]:
    """Returns the requests that the agent can now answer."""
    window = Window()
    collecting.install()
    _at_exit.extend([window.end, out_of_memory.await_leakbench])
    for call in _at_exit:
        atexit.register(call)

    def census(**arguments: Any) -> int:
        window.end()  # or the copy would write into this process's capture
        return counting.take(**arguments, waits=False)

    def take_inventory(**arguments: Any) -> int:
        window.end()
        return inventory.take(**arguments, waits=False)

    def farewell() -> None:
        out_of_memory.stop_waiting()
        process_copy.reap(ends_them=True)
        window.end()

    at_a_sample = _harmless(window.at_a_sample)

    def read(**arguments: bool) -> object:
        at_a_sample()
        process_copy.reap()
        reply = memory.read(**arguments)
        if out_of_memory.error_name():
            reply["counters"]["out_of_memory"] = 1
        return reply

    requests: dict[str, Callable[..., object]] = {
        "describe": describe,
        "cells": notebook.cells,
        "inventory": take_inventory,
        "memory_error": out_of_memory.error_name,
        "dismiss_error": out_of_memory.dismiss,
        "collect_fully": collecting.collect,
        "handles": lambda: handles.listed(job_goes_on=True),
        "window_begin": window.begin,
        "window_end": window.end,
        "farewell": farewell,
    }
    return {
        "census": census,
        "read": read,
        **{name: _harmless(handler) for name, handler in requests.items()},
    }


def uninstall() -> None:
    collecting.uninstall()
    for call in _at_exit:
        atexit.unregister(call)
