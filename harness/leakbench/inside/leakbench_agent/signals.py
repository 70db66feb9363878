"""Signals are the workload's. Neither the agent's thread nor a copy may take one."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # it starts faster than its wrapper

_ALL = [*range(1, 32), *range(_signal.SIGRTMIN, _signal.SIGRTMAX + 1)]  # those between are the C library's


def block_signals() -> object:
    """Blocks them in this thread, and returns the mask that it had."""
    return _signal.pthread_sigmask(_signal.SIG_BLOCK, _ALL)


def restore_signals(mask: object) -> None:
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
