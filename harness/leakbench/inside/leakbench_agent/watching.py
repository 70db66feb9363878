"""The agent's answers under `watch --explain`. They come while the job runs, and must never harm it."""

from __future__ import annotations

import atexit
import ctypes
import marshal
import os
import sys

# These are bound before gevent or eventlet can replace them with versions that run the job's event loop.
from _thread import allocate_lock
from time import monotonic, sleep

from leakbench_agent import collecting, quiet, thread
from leakbench_agent.census import counting
from leakbench_agent.readers import memory
from leakbench_agent.trace import handles, memray_loader
from leakbench_agent.trace.gpu_history import History

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SNAPSHOT_INTERVAL_MS = 50
_FORK_PATIENCE_S = 10
_ONLY_CRITICAL = 50
_python = ctypes.PyDLL(None)
_profilers: list[object] = [None]  # the last is the main thread's
_note_profiler = collecting.for_the_main_thread(map(_profilers.append, iter(sys.getprofile, False)))


def describe() -> dict[str, Any]:
    del _profilers[:-1]
    _note_profiler()
    return {
        "python": sys.executable or "",
        "search_path": [os.path.abspath(str(folder)) for folder in sys.path],
    }


class Window:
    """A short stretch of the job under memray, which is imported only in a process that needs it."""

    def __init__(self) -> None:
        self._tracker: Any = None
        self._busy = allocate_lock()
        self._forking = False
        self._deadline = 0.0
        self._history, self._capture = History(), ""
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._forget
        )

    def begin(self, tools: str, folder: str, small_objects: bool, seconds: float) -> str | None:
        """Returns the capture's file, or None where memray would displace the job's own profiler."""
        quiet.wait(sleep, sys.getswitchinterval())  # for the main thread to note its profiler
        self.end()
        self._deadline = monotonic() + seconds
        if _profilers[-1] is not None:
            return None
        capture = os.path.join(folder, f"{os.getpid()}.capture")
        with self._busy:
            memray = memray_loader.load(tools)
            memray.set_log_level(_ONLY_CRITICAL)  # its warnings would go among the job's output
            # memray's hook must come first in a child, or the agent would write into the parent's file.
            thread.follow_forks()
            tracker = memray.Tracker(
                destination=memray.FileDestination(capture, overwrite=True, compress_on_exit=False),
                trace_python_allocators=small_objects,
                memory_interval_ms=SNAPSHOT_INTERVAL_MS,
            )
            tracker.__enter__()
            self._tracker, self._history, self._capture = tracker, History(), capture
            self._history.begin()
            atexit.register(self.end)
        return capture

    def end(self) -> None:
        with self._busy:
            tracker, self._tracker = self._tracker, None
            if tracker:
                tracker.__exit__(None, None, None)
                history, self._history = self._history, History()
                history.end()
                survivors = history.survivors()
                if survivors:
                    with open(self._capture + ".gpu", "wb") as file:
                        marshal.dump(survivors, file)

    def at_a_sample(self) -> None:
        # The request to end the window never comes to a process that was late with an answer.
        if self._tracker and monotonic() > self._deadline:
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
        if self._tracker:  # memray has switched it off, and it must not be closed from here
            _python.Py_IncRef(ctypes.py_object(self._tracker))
            self._tracker = None


def _harmless(request: Callable[..., object]) -> Callable[..., object]:
    """Wraps a request so that it never raises. The reply is its return value and the text of any error."""

    def answer(**arguments: object) -> tuple[object, str]:
        try:
            return request(**arguments), ""
        except Exception as error:
            return None, f"{type(error).__name__}: {error}"[:200]

    return answer


def install() -> dict[str, Callable[..., object]]:
    """Returns the requests that the agent can now answer."""
    window = Window()
    collecting.install()

    def census(**arguments: Any) -> int:
        window.end()  # or the copy would write into this process's capture
        return counting.take(**arguments)

    at_a_sample = _harmless(window.at_a_sample)

    def read(**arguments: bool) -> object:
        at_a_sample()
        return memory.read(**arguments)

    requests: dict[str, Callable[..., object]] = {
        "describe": describe,
        "collect_fully": collecting.collect,
        "handles": lambda: handles.listed(job_goes_on=True),
        "window_begin": window.begin,
        "window_end": window.end,
    }
    return {
        "census": census,
        "read": read,
        **{name: _harmless(handler) for name, handler in requests.items()},
    }
