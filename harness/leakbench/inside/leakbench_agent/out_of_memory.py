"""Notices that the job has failed for want of memory, while its traceback still keeps what it held."""

from __future__ import annotations

import sys
from time import monotonic

from leakbench_agent.census.objects import mro_of, name_of
from leakbench_agent.unpatched import sleep

# Python's and NumPy's, and those of PyTorch and CuPy for a GPU.
_ERRORS = ("MemoryError", "OutOfMemoryError")
# PyTorch on a CPU, and JAX, raise errors of a general type.
_MESSAGES = ("DefaultCPUAllocator: can't allocate memory", "CUDA out of memory", "RESOURCE_EXHAUSTED")
_LONGEST_WAIT_S = 10
_examined = 0  # the id of the last error that leakbench has dealt with
_is_watched = True


def error_name() -> str:
    """The type of the last error that nothing caught, if it is about memory and is news to leakbench."""
    error = vars(sys).get("last_value")
    if error is None or id(error) == _examined:
        return ""
    names = [name_of(cls) for cls in mro_of(type(error))]
    if "BaseException" not in names:
        return ""
    arguments = BaseException.__dict__["args"].__get__(error)
    texts = [argument for argument in arguments if type(argument) is str]
    if any(message in text for text in texts for message in _MESSAGES):
        return str(names[0])
    return next((name for name in _ERRORS if name in names), "")


def dismiss() -> None:
    global _examined
    _examined = id(vars(sys).get("last_value"))


def stop_waiting() -> None:
    global _is_watched
    _is_watched = False


def await_leakbench() -> None:
    """For the job's exit. leakbench learns of the error from its next sample."""
    deadline = monotonic() + _LONGEST_WAIT_S
    while _is_watched and error_name() and monotonic() < deadline:
        sleep(0.02)
