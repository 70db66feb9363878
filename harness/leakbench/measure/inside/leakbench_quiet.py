"""Keeps what the agent's thread allocates from starting a garbage collection there.

Finalizers would run in that thread, and some, such as Tk's, abort the process in a thread that is not theirs.
"""

from __future__ import annotations

import gc

_NEVER = 2**31 - 1
is_wanted = False  # only `watch --explain` allocates enough for this to matter
_threshold = gc.get_threshold()[0]  # the job's own, as it last was


def pause() -> None:
    global _threshold
    if is_wanted:
        # A job that saved the threshold during a pause, and has put that back, gets its own again.
        _threshold = _threshold if gc.get_threshold()[0] == _NEVER else gc.get_threshold()[0]
        gc.set_threshold(_NEVER)


def resume() -> None:
    if is_wanted and gc.get_threshold()[0] == _NEVER:  # or the job has set its own meanwhile
        gc.set_threshold(_threshold)
