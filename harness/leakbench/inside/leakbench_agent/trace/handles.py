"""This process's threads, descriptors and children, with the stacks that started them."""

from __future__ import annotations

import _posixsubprocess
import functools
import marshal
import os
import sys
import threading
from types import FrameType
from typing import Any, Callable

from leakbench_agent import gil
from leakbench_agent.process_copy import NAME

DEPTH = 16
# Origins are kept as bytes. Lists and tuples are recycled, and would be traced to whoever had them first.
_UNKNOWN = marshal.dumps([])
_child_origins: dict[int, bytes] = {}
_descriptor_origins: dict[int, bytes] = {}


def remember_origins() -> None:
    """Must run before `subprocess` is imported, which keeps `fork_exec` under a name of its own."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_thread(thread: Any) -> None:
        thread._leakbench_origin = marshal.dumps(_stack(sys._getframe(1)))
        start(thread)

    threading.Thread.start = start_thread  # type: ignore[method-assign,assignment]
    for module, name in ((os, "fork"), (os, "posix_spawn"), (_posixsubprocess, "fork_exec")):
        if hasattr(module, name):
            setattr(module, name, _remembering(getattr(module, name)))


def _remembering(launch: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(launch)
    def start_process(*args: Any, **kwargs: Any) -> int:
        pid = launch(*args, **kwargs)
        _child_origins[pid] = marshal.dumps(_stack(sys._getframe(1)))
        return pid

    return start_process


def remember_openers() -> None:
    """Notes the stack that opens each bare descriptor, since no file object will close those."""

    def opening(open_: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        opened = open_(*args, **kwargs)
        for descriptor in opened if isinstance(opened, tuple) else [opened]:
            _descriptor_origins[descriptor] = marshal.dumps((_target(descriptor), _stack(sys._getframe(1))))
        return opened

    for name in ("open", "openpty", "pipe", "pipe2", "dup"):
        # A partial, since pathlib keeps `os.open` in a class, where a function would become a method.
        wrapper = functools.update_wrapper(functools.partial(opening, getattr(os, name)), getattr(os, name))
        if getattr(os, name) in os.supports_dir_fd:
            os.supports_dir_fd.add(wrapper)
        setattr(os, name, wrapper)


def _target(descriptor: int | str) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}").replace(" (deleted)", "")
    except OSError:  # it has been closed
        return ""


def _stack(frame: FrameType | None) -> list[tuple[str, str, int]]:
    stack: list[tuple[str, str, int]] = []
    while frame is not None and len(stack) < DEPTH:
        stack.append((frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back
    return stack


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:  # it has just ended
        return ""


def listed(job_goes_on: bool = False) -> dict[str, Any]:
    origins = {descriptor: marshal.loads(origin) for descriptor, origin in _descriptor_origins.copy().items()}
    opened = {
        target: stack for descriptor, (target, stack) in origins.items() if target == _target(descriptor)
    }
    return {
        "threads": threads(job_goes_on),
        "descriptors": descriptors(),
        "opened": opened,
        "children": children(),
    }


def _python_threads() -> tuple[list[dict[str, Any]], set[int | None]]:
    """Each thread's description, and their ids in the kernel. It keeps no frame or thread alive."""
    # `threading.enumerate` would take a lock of the job's.
    known = dict(threading._active)  # type: ignore[attr-defined]
    found = [
        {
            "name": type(known[ident]).__name__ if ident in known else "_thread",
            "started": marshal.loads(getattr(known.get(ident), "_leakbench_origin", _UNKNOWN)),
            "blocked": _stack(frame),
        }
        for ident, frame in sys._current_frames().items()
    ]
    return found, {getattr(thread, "native_id", None) for thread in known.values()}


def threads(job_goes_on: bool) -> list[dict[str, Any]]:
    # A frame that ended while it was looked at would have its variables finalized on this thread.
    if not job_goes_on:
        found, python_tasks = _python_threads()
    elif gil.is_enabled():
        found, python_tasks = gil.keeping_it(_python_threads)
    else:
        found, python_tasks = [], set()
    # Python 3.7 does not know its threads' kernel ids, so there the newest tasks count as the native ones.
    tasks = sorted(map(int, os.listdir("/proc/self/task")), reverse=True)
    others = [task for task in tasks if task not in python_tasks]
    for task in others[: max(0, len(tasks) - len(found))]:
        name, waiting = (_read(f"/proc/self/task/{task}/{file}") for file in ("comm", "wchan"))
        found.append({"name": name, "blocked": [(waiting, "kernel", 0)] if waiting.strip("0") else []})
    return found


def descriptors() -> list[str]:
    return list(filter(None, map(_target, sorted(os.listdir("/proc/self/fd"), key=int))))


def children() -> list[dict[str, Any]]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        name, _, fields = _read(f"/proc/{pid}/stat").partition("(")[2].rpartition(")")
        if fields.split()[1:2] == [str(os.getpid())] and name != NAME.decode():
            name += " (ended, never waited for)" if fields.split()[0] == "Z" else ""
            found.append({"name": name, "started": marshal.loads(_child_origins.get(int(pid), _UNKNOWN))})
    return found
