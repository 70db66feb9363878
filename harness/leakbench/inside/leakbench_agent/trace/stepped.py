"""The agent's answers in the tracing pass: surviving bytes by call stack, and handles, at each mark."""

from __future__ import annotations

import contextlib
import gc
import linecache
import marshal
import os
import sys
import time
import tracemalloc
from typing import Any, Callable

from leakbench_agent import raw_files
from leakbench_agent.census import paths
from leakbench_agent.process_copy import in_a_copy
from leakbench_agent.readers.memory import clear_type_cache
from leakbench_agent.trace import captures, free_lists, handles, survivors
from leakbench_agent.trace.gpu_history import History

_SNAPSHOT_INTERVAL_MS = 20
_LISTING_PATIENCE_S = 100  # the supervisor waits a little longer
_M_MXFAST, _M_PERTURB, _PATTERN = 1, -6, 165
_MALLOC_FAMILY = ("malloc", "calloc", "realloc", "free")


class Memray:
    name = "memray"

    def __init__(self, memray: Any, file: str, small_objects: bool) -> None:
        self._memray = memray
        self._marks_ms: list[float] = []
        self.capture = captures.Capture(
            memray, file, small_objects, native=True, interval_ms=_SNAPSHOT_INTERVAL_MS
        )

    def mark(self) -> None:
        # memray's snapshots follow the clock, so stand still until one has been taken.
        self._marks_ms.append(time.time() * 1000)
        time.sleep(5 * _SNAPSHOT_INTERVAL_MS / 1000)

    def stop(self) -> None:
        self.capture.stop()

    def store_sites(self) -> None:
        """For a copy that has read another capture. Loading torch's symbols again would take seconds."""
        raw_files.replace(self.capture.file + ".sites", marshal.dumps(self.sites()))

    def sites(self) -> list[dict[str, Any]]:
        if raw_files.exists(self.capture.file + ".sites"):
            stored: list[dict[str, Any]] = marshal.loads(raw_files.read(self.capture.file + ".sites"))
            return stored
        return captures.sites(self._memray, self.capture.file, self._marks_ms, native=True)


class Tracemalloc:
    name = "tracemalloc"

    def __init__(self) -> None:
        self._marks: list[dict[tracemalloc.Traceback, int]] = []
        tracemalloc.start(captures.DEPTH)

    def mark(self) -> None:
        statistics = tracemalloc.take_snapshot().statistics("traceback")
        self._marks.append({statistic.traceback: statistic.size for statistic in statistics})

    def stop(self) -> None:
        tracemalloc.stop()

    def sites(self) -> list[dict[str, Any]]:
        sites = []
        for traceback in set().union(*self._marks):
            sizes = [mark.get(traceback, 0) for mark in self._marks]
            if len(set(sizes)) > 1:
                python = [("", frame.filename, frame.lineno) for frame in reversed(traceback)]
                sites.append({"python": python, "native": [], "sizes": sizes})
        return sites


def overwrite_freed_memory() -> None:
    """For a process that did not start so. Pointers in freed blocks would make lost ones look kept."""
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(_M_MXFAST, 0)
        libc.mallopt(_M_PERTURB, _PATTERN)


def expose_ctypes_allocations() -> None:
    """ctypes calls malloc and free by address, unseen by tracers. Python's raw allocator wraps them."""
    if sys.flags.dev_mode or "debug" in os.environ.get("PYTHONMALLOC", ""):
        return  # there it adds a header, so its blocks and malloc's cannot be mixed
    import ctypes

    look_up, process = ctypes.CDLL.__getitem__, ctypes.CDLL(None)

    def address(function: Any) -> int | None:
        return ctypes.cast(function, ctypes.c_void_p).value

    def look_up_traced(library: Any, name: str) -> Any:
        function = look_up(library, name)
        if name in _MALLOC_FAMILY and address(function) == address(look_up(process, name)):
            function = library._FuncPtr((f"PyMem_Raw{name.capitalize()}", ctypes.pythonapi))
            function.__name__ = name
        return function

    ctypes.CDLL.__getitem__ = look_up_traced  # type: ignore[method-assign]


class Trace:
    def __init__(self, tools: str | None) -> None:
        """`tools` is the folder with memray, if that is to be used."""
        self._memray: Any = None
        self._tracer: Memray | Tracemalloc | None = None
        self._proof: Memray | None = None
        self._marks: list[dict[str, Any]] = []
        self._history = History()
        # memray is imported at once, so that its fork hook runs first. Until then a child still has its
        # parent's tracker: stopping it deadlocks, and a new thread would write into the parent's capture.
        if tools:
            with contextlib.suppress(ImportError):
                self._memray = captures.load_memray(tools)

    def begin(self, folder: str, small_objects: bool) -> None:
        self._history.begin()
        if self._tracer is None:
            capture = os.path.join(folder, f"{os.getpid()}.capture")
            self._tracer = Memray(self._memray, capture, small_objects) if self._memray else Tracemalloc()

    def begin_without_free_lists(self, folder: str, seconds: float) -> None:
        """Starts afresh, after `end`."""
        self._tracer, self._proof, self._marks, self._history = None, None, [], History()
        if self._memray:
            self._tracer = Memray(self._memray, os.path.join(folder, f"{os.getpid()}.exact"), True)
            free_lists.keep_empty(seconds)

    def mark(self) -> None:
        gc.collect()
        clear_type_cache()
        if self._tracer:
            self._tracer.mark()
        self._history.mark()
        self._marks.append(handles.listed())

    def begin_proof(self, folder: str) -> None:
        """Addresses can be had only record by record, so they get a short capture of their own."""
        if isinstance(self._tracer, Memray):
            self._tracer.stop()
            free_lists.cover_stale_slots()
            # Tracing Python's allocator tells its objects from the blocks of native code.
            self._proof = Memray(self._memray, os.path.join(folder, f"{os.getpid()}.proof"), True)
            gc.collect()  # it empties the free lists, whose untraced blocks would count as roots

    def end_proof(self, with_keepers: bool) -> str | None:
        """Returns the file that lists the surviving blocks."""
        if self._proof is None:
            return None
        gc.collect()
        clear_type_cache()
        self._proof.stop()
        capture = self._proof.capture.file

        def listing() -> dict[str, object]:
            blocks = survivors.listed(self._memray, capture, with_keepers)
            if isinstance(self._tracer, Memray):
                self._tracer.store_sites()
            return blocks

        in_a_copy(listing, capture + ".blocks", _LISTING_PATIENCE_S)
        return capture + ".blocks"

    def end(self) -> dict[str, Any]:
        record: dict[str, Any] = {"marks": self._marks, "search_path": list(map(str, sys.path))}
        record["without_free_lists"] = free_lists.stop()
        if self._tracer:
            self._tracer.stop()
            record.update(tool=self._tracer.name, sites=self._tracer.sites() + self._history.sites())
            record.update(no_history=self._history.failure)
        listed = [handle for mark in self._marks for handle in mark["threads"] + mark["children"]]
        listed += [{"started": stack} for mark in self._marks for stack in mark["opened"].values()]
        stacks = [handle.get(key, []) for handle in listed for key in ("started", "blocked")]
        stacks += [site["python"] for site in record.get("sites", [])]
        places = {(file, line) for stack in stacks for _, file, line in stack}
        record["code"] = {f"{file}:{line}": linecache.getline(file, line).strip() for file, line in places}
        if paths.tests:
            record["test_files"] = list(filter(paths.is_test_code, {file for file, _ in places}))
        return record

    def after_fork(self) -> None:
        for tracer in filter(None, (self._tracer, self._proof)):
            tracer.stop()
        self._tracer, self._proof, self._marks, self._history = None, None, [], History()


def install(tools: str | None) -> dict[str, Callable[..., object]]:
    """Returns the requests that the agent can now answer."""
    trace = Trace(tools)
    handles.remember_origins()
    handles.remember_openers()
    expose_ctypes_allocations()
    os.register_at_fork(after_in_child=trace.after_fork)
    return {
        "trace_begin": trace.begin,
        "trace_without_free_lists": trace.begin_without_free_lists,
        "trace_mark": trace.mark,
        "trace_end": trace.end,
        "proof_begin": trace.begin_proof,
        "proof_end": trace.end_proof,
    }
