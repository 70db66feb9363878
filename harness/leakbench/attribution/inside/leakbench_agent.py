"""Carries out the tracing pass's orders in one process. Every Python process of the tree has an agent.

Orders and answers are files in one folder, so that an agent holds no descriptor that a fork could inherit.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import importlib.machinery
import importlib.util
import json
import linecache
import os
import sys
import time
from typing import Any

import leakbench_handles
from leakbench_allocations import Memray, Tracemalloc, expose_ctypes_allocations, import_memray, on_path

POLL_S = 0.02
SETTINGS: dict[str, Any] = json.loads(os.environ["LEAKBENCH_TRACE"])
FOLDER: str = SETTINGS["folder"]
ORDER = os.path.join(FOLDER, "order")  # a link to "NUMBER WORD"

# At once, so that its fork hook is the first. Until that has run, a child still has its parent's tracker:
# stopping it there deadlocks, and a thread that another hook starts would write into the parent's capture.
_memray = import_memray(SETTINGS["tools"]) if SETTINGS["memray"] else None
_tracer: Memray | Tracemalloc | None = None
_marks: list[dict[str, Any]] = []


def obey(word: str) -> None:
    """`begin` starts tracing, `mark` takes stock, and `finish` writes down what the marks showed."""
    global _tracer
    if word == "begin" and _tracer is None and SETTINGS["allocations"]:
        capture = os.path.join(FOLDER, f"{os.getpid()}.capture")
        with on_path(SETTINGS["tools"]):  # a tracker imports more of memray
            _tracer = Memray(_memray, capture, SETTINGS["small_objects"]) if _memray else Tracemalloc()
    elif word == "mark":
        _take_stock()
    elif word == "finish":
        _write_record()


def _take_stock() -> None:
    gc.collect()
    sys._clear_type_cache()
    if _tracer:
        _tracer.mark()
    _marks.append(
        {
            "threads": leakbench_handles.threads(),
            "descriptors": leakbench_handles.descriptors(),
            "children": leakbench_handles.children(),
        }
    )


def _write_record() -> None:
    record: dict[str, Any] = {"main": is_main(), "marks": _marks, "search_path": sys.path}
    if _tracer:
        _tracer.stop()
        record.update(tool=_tracer.name, sites=_tracer.sites())
    handles = [handle for mark in _marks for handle in mark["threads"] + mark["children"]]
    stacks = [handle.get(key, []) for handle in handles for key in ("started", "blocked")]
    stacks += [site["python"] for site in record.get("sites", [])]
    places = {(file, line) for stack in stacks for _, file, line in stack}
    record["code"] = {f"{file}:{line}": linecache.getline(file, line).strip() for file, line in places}
    path = os.path.join(FOLDER, f"{os.getpid()}.record")
    with open(path + ".partial", "wb") as file:
        file.write(json.dumps(record, ensure_ascii=False, default=str).encode(errors="replace"))
    os.rename(path + ".partial", path)


def is_main() -> bool:
    return os.environ.setdefault("LEAKBENCH_TRACE_MAIN", str(os.getpid())) == str(os.getpid())


def _serve(last: str) -> None:
    presence = os.path.join(FOLDER, f"{os.getpid()}.agent")
    open(presence, "w").close()
    try:
        while True:
            time.sleep(POLL_S)
            order = os.readlink(ORDER)
            if order != last:
                last = order
                number, word = order.split()
                obey(word)
                open(os.path.join(FOLDER, f"{os.getpid()}.done-{number}"), "w").close()
    except Exception:
        with contextlib.suppress(OSError):
            os.rename(presence, os.path.join(FOLDER, f"{os.getpid()}.silent"))


def _start_serving() -> None:
    # Not a threading.Thread, which the workload could see and wait for.
    _thread.start_new_thread(_serve, (os.readlink(ORDER),))


def _after_fork() -> None:
    global _tracer
    if _tracer:
        _tracer.stop()
    _tracer = None
    _marks.clear()
    _start_serving()


def join() -> None:
    """Called by the pass's `sitecustomize`, which is how spawned workers are reached."""
    leakbench_handles.remember_origins()
    with contextlib.suppress(ImportError):  # a Python built without ctypes
        expose_ctypes_allocations()
    os.register_at_fork(after_in_child=_after_fork)
    if not is_main():
        _start_serving()
    elsewhere = [folder for folder in sys.path if folder != FOLDER]
    shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if shadowed and shadowed.loader:
        shadowed.loader.exec_module(importlib.util.module_from_spec(shadowed))
