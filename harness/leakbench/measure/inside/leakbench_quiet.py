"""Keeps what the agent's thread allocates from starting a garbage collection there.

Finalizers would run in that thread, and some, such as Tk's, abort the process in a thread that is not theirs.
"""

from __future__ import annotations

import gc

_NEVER = 2**31 - 1
is_wanted = False  # only `watch --explain` allocates enough for this to matter
_threshold: int | None = None  # the job's own, while it is put aside


def pause() -> None:
    global _threshold
    if is_wanted and _threshold is None:
        _threshold = gc.get_threshold()[0]
        gc.set_threshold(_NEVER)


def resume() -> None:
    global _threshold
    if _threshold is not None and gc.get_threshold()[0] == _NEVER:  # or the job has set its own meanwhile
        gc.set_threshold(_threshold)
    _threshold = None
