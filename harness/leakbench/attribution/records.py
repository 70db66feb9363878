"""What each traced process writes down, and how its raw stacks become readable frames."""

import linecache
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import filterfalse, takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct

from leakbench.masking.literals import learn_cell, learn_file
from leakbench.model.attribution import Frame, Frames

RawStack = tuple[tuple[str, str, int], ...]  # (function, file, line), innermost first

_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)|^<frozen ")
_MOST_FRAMES = 16
# A call stack's memory counts as lost if this share of it is. Stale pointers pin a few lost blocks.
LOST_SHARE = 0.5
_DRIVER = "leakbench_driver.py"
_TEST_RUNNER = "leakbench_agent/suites/running.py"
_HANDLE_HOOKS = "leakbench_agent/trace/handles.py"
_STEPPING_FILES = (_DRIVER, _TEST_RUNNER, "leakbench_agent/workload.py")
_CALLS_A_TEST = re.compile(r"/(pluggy/\w+|_pytest/(python|fixtures|unittest|doctest|runner))\.py$")
_TRACING_FILES = (
    "leakbench_agent/server.py",
    "leakbench_agent/trace/captures.py",
    "leakbench_agent/trace/stepped.py",
    "leakbench_agent/trace/free_lists.py",
    "leakbench_agent/watching.py",
    "leakbench_agent/trace/gpu_history.py",
)
_INTERPRETER_SOURCE = re.compile(r"(^|/)(Objects|Python|Include)(/\w+)?/\w+(\.[ch])+$|Modules/gcmodule\.c$")
_EVALUATION = re.compile(r"_?PyEval_|_TAIL_CALL_|(start_thread|clone3?|__clone3?)$")
# The interpreter's way into a C function, and C++'s and memray's way out of it, tell a maintainer nothing.
_PLUMBING = re.compile(
    r"memray::|<unknown>$|_?PyMem_Raw|_?Py\w*(Call|call)|(cfunction|method|type|slot_tp|wrapperdescr)_\w*call"
    r"|(do_)?call_function|do_call_core|trace_(call_function|function_entry)|__Pyx_|__pyx_pw_"
    r"|call_trace(_protected)?$|_call_function_pointer|_ctypes_callproc"
    r"|operator new|(\w+\*? )?(std|__gnu_cxx)::"
)


class Fate(Struct, frozen=True):
    """What became of a call stack's blocks that survived the last stretch of steps."""

    lost_share: float  # of their bytes
    carried: bool = False  # they are lost only because the blocks of another stack are
    carries: float = 0  # the bytes of other stacks that are lost with each byte of theirs
    python_share: float = 0  # of their bytes: what Python objects keep
    native_share: float = 0  # and what only native code keeps


class RawSite(Struct, frozen=True):
    python: RawStack
    native: RawStack
    sizes: tuple[int, ...]  # surviving bytes at each mark
    fate: Fate | None = None
    gpu: bool = False


class RawHandle(Struct, frozen=True):
    name: str
    started: RawStack = ()
    blocked: RawStack = ()


class Mark(Struct, frozen=True):
    threads: tuple[RawHandle, ...] = ()
    descriptors: tuple[str, ...] = ()
    opened: dict[str, RawStack] = {}  # where Python code opened a bare descriptor, by its target
    children: tuple[RawHandle, ...] = ()


class Record(Struct, frozen=True, kw_only=True):
    main: bool = False
    own_folder: str = ""  # the workload's folder, whose files always count as the user's own
    test_files: frozenset[str] | None = None  # if the workload is a test, only these are the user's
    marks: tuple[Mark, ...]
    tool: str | None = None
    sites: tuple[RawSite, ...] = ()
    without_free_lists: bool = False  # they were kept empty throughout
    no_history: str = ""  # why PyTorch would not record where GPU memory is allocated
    search_path: tuple[str, ...] = ()
    code: dict[str, str] = {}  # source lines by "file:line"
    cells: dict[str, int] = {}  # the numbers of a notebook's cells, by the names of their files

    def python_frames(self, stack: RawStack) -> Frames:
        """The innermost frames, plus the user's own innermost frame even if that lies further out."""
        for file in {file for _, file, _ in stack if self._is_own(file)}:
            _learn_once(file)
        frames = [
            Frame(
                function,
                self._as_imported(file),
                line,
                self.code.get(f"{file}:{line}", ""),
                standard=bool(_STANDARD_LIBRARY.search(file)),
                own=self._is_own(file),
            )
            for function, file, line in _inside_the_step(stack)
            if not file.endswith(_HANDLE_HOOKS)
        ]
        further = [] if any(frame.own for frame in frames[:_MOST_FRAMES]) else frames[_MOST_FRAMES:]
        return (*frames[:_MOST_FRAMES], *[frame for frame in further if frame.own][:1])

    def _is_own(self, file: str) -> bool:
        if self.test_files is not None:
            return file in self.test_files
        if file in self.cells:
            return True
        installed = "-packages/" in file or _STANDARD_LIBRARY.search(file) or not file.startswith("/")
        return not installed or str(PurePosixPath(file).parent) == self.own_folder

    def _as_imported(self, file: str) -> str:
        if file in self.cells:
            return f"In[{self.cells[file]}]"
        path = PurePosixPath(file)
        roots = [root for root in self.search_path if root and path.is_relative_to(root)]
        return str(path.relative_to(max(roots, key=len))) if roots else path.name


def record_with_code(
    stacks: Iterable[RawStack], search_path: Sequence[str], cells: Mapping[str, tuple[int, str]]
) -> Record:
    """For a watched process. Its source is read from outside, except for a notebook's cells."""
    code = {}
    for file, line in {(file, line) for stack in stacks for _, file, line in stack}:
        if file in cells:
            learn_cell(cells[file][1])
            text = "".join(cells[file][1].splitlines()[line - 1 : line])
        else:
            text = linecache.getline(file, line)
        code[f"{file}:{line}"] = text.strip()
    numbers = {file: number for file, (number, _) in cells.items()}
    return Record(marks=(), search_path=tuple(search_path), code=code, cells=numbers)


@cache
def _learn_once(file: str) -> None:
    """A traced line may hold a secret whose name is on another line of its file."""
    learn_file(Path(file))


def _inside_the_step(stack: RawStack) -> RawStack:
    """Without the frames that step the workload, which even a forked worker's stack still has."""
    inside = tuple(takewhile(lambda frame: not frame[1].endswith(_STEPPING_FILES), stack))
    return tuple(takewhile(lambda frame: not _CALLS_A_TEST.search(frame[1]), inside)) or inside


def is_our_own(stack: RawStack) -> bool:
    """Whether leakbench's own tracing made this allocation."""
    if stack and stack[0][1].endswith((_HANDLE_HOOKS, _DRIVER, _TEST_RUNNER)):
        return True
    return any(file.endswith(_TRACING_FILES) for _, file, _ in _inside_the_step(stack))


def stack_key(python: Iterable[Any], native: Iterable[Any]) -> object:
    """The same for one call stack in two captures."""
    return tuple(map(tuple, python)), native_frames(tuple(map(tuple, native)))


def native_frames(stack: RawStack) -> Frames:
    """The library's own frames, after the one function of Python's that it called, which names the type."""
    called = takewhile(lambda frame: not _EVALUATION.match(frame[0]), stack)
    frames = [frame for frame in called if not _PLUMBING.match(frame[0])]
    entry = list(takewhile(_is_interpreter, frames))[-1:]
    return tuple(
        Frame(
            function,
            "" if file.startswith("<") else PurePosixPath(file).name,
            line,
            standard=(function, file, line) in entry,
        )
        for function, file, line in [*entry, *filterfalse(_is_interpreter, frames)]
    )


def _is_interpreter(frame: tuple[str, str, int]) -> bool:
    function, file, _ = frame
    return bool(re.match(r"_?Py[A-Z_]", function) or _INTERPRETER_SOURCE.search(file))
