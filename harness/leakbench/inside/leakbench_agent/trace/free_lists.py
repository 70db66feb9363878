"""Keeps Python's free lists empty, so that a tracer sees each object allocated by the code that makes it.

Python keeps dead dicts, lists, tuples and floats, and hands them to whoever next makes one. That takes no
allocation, so a tracer of malloc charges a leaked object to the code that had its block first. The lists
cannot be switched off, but a full collection empties them. So one runs before every instruction.
"""

from __future__ import annotations

import gc
import sys
import threading
from time import monotonic

from leakbench_agent import OUR_FOLDER
from leakbench_agent.collecting import for_the_main_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_deadline_s = 0.0
# Python does not keep the errand alive while it waits for the main thread.
_errands: list[object] = []
_MORE_THAN_ALL_SLOTS = 200
_covering: list[object] = []


def keep_empty(seconds: float) -> None:
    """It makes Python code many times slower, so it stops by itself after `seconds`."""
    global _deadline_s
    _deadline_s = monotonic() + seconds
    del gc.callbacks[:]  # each is handed a dict, which would then be on a free list
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame is not None:
            frame.f_trace = _on_call(frame, "call", None)
            frame = frame.f_back
    sys._getframe().f_trace_opcodes = True  # Python 3.12 sends no such events unless this came first
    threading.settrace(_on_call)
    if threading.get_ident() == threading.main_thread().ident:
        sys.settrace(_on_call)
    else:  # a worker's agent has a thread of its own
        errand = for_the_main_thread(map(sys.settrace, [_on_call]))
        _errands.append(errand)
        errand()


def stop() -> bool:
    """Returns whether they were kept empty until now."""
    global _deadline_s
    lasted = monotonic() < _deadline_s
    _deadline_s = 0.0
    return lasted


def cover_stale_slots() -> None:
    """The free lists of dicts and lists are arrays, whose empty slots still point to blocks that were freed.

    A lost object in such a block would seem to be kept. So all slots get to point to objects that stay alive.
    """
    for _ in range(2):  # the first round fills the slots, and the second takes the same objects out again
        objects: list[object] = []
        for number in range(_MORE_THAN_ALL_SLOTS):
            objects.append({"key": [number]})
    _covering.append(objects)


def _on_call(frame: FrameType, event: str, argument: object) -> Any:
    if _before_instruction(frame, event, argument) is None:
        return None
    file = frame.f_code.co_filename
    # pytest runs far more instructions than most tests, and none of them makes a library's object.
    if "/_pytest/" in file or "/pluggy/" in file or file.startswith(OUR_FOLDER):
        return None
    frame.f_trace = _before_instruction  # Python 3.13 turns the events on only for a frame that has it
    frame.f_trace_lines = False
    frame.f_trace_opcodes = True
    return _before_instruction


def _before_instruction(frame: FrameType, event: str, argument: object) -> Any:
    if monotonic() > _deadline_s:
        sys.settrace(None)
        return None
    # With every object frozen, the collection has nothing to look at, and runs no finalizer.
    gc.freeze()
    gc.collect()
    gc.unfreeze()
    return _before_instruction
