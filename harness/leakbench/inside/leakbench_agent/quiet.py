"""Keeps garbage collections off the agent's thread in a watched job.

Python collects on whichever thread happens to allocate, and runs the job's finalizers there. Many work only
on their own thread: SQLite's raise, and Tk's abort the process. So the collector's thresholds are out of
reach for as long as the agent runs Python code, and are the job's own while the agent waits.

A collection can begin at any instruction. So the changes around a wait are chained with iterators, which
run in C with no instruction between them.
"""

from __future__ import annotations

import gc
import struct
from gc import get_threshold as _get_threshold
from gc import set_threshold as _set_threshold
from itertools import chain, starmap

from leakbench_agent.unpatched import allocate_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_OUT_OF_REACH = (2**31 - 1,) * 3
_is_installed = False
_paused = allocate_lock()
_jobs_thresholds = [_get_threshold()]  # in a list, so that a chain finds the latest


def install() -> None:
    """From now on the job reads and sets its own thresholds, whether or not the collector is paused."""
    global _is_installed
    _is_installed = True
    gc.get_threshold = get_threshold
    gc.set_threshold = set_threshold


def take_over(jobs_thresholds: list[tuple[int, int, int]]) -> None:
    """For a thread that has paused the collector itself, and will end that pause from this list."""
    global _jobs_thresholds
    _jobs_thresholds = jobs_thresholds
    _paused.acquire()
    if _get_threshold()[0] != _OUT_OF_REACH[0]:  # the job has set its own meanwhile
        _jobs_thresholds[0] = _get_threshold()
        _set_threshold(*_OUT_OF_REACH)
    install()


def uninstall() -> None:
    """The thread's last call, which is in C, still ends its pause."""
    global _is_installed, _paused
    gc.get_threshold, gc.set_threshold = _get_threshold, _set_threshold
    _is_installed, _paused = False, allocate_lock()  # the job may have bound the two functions below


def get_threshold() -> tuple[int, int, int]:
    return _jobs_thresholds[0] if _is_installed else _get_threshold()


def set_threshold(*thresholds: int) -> None:
    try:
        struct.pack("i" * min(3, max(1, len(thresholds))), *thresholds)
    except struct.error:
        _set_threshold(*thresholds)  # raises Python's own error
    first, second, third = (*map(int, thresholds), *_jobs_thresholds[0][len(thresholds) :])
    _jobs_thresholds[0] = first, second, third
    if _paused.acquire(False):  # or else the agent applies them when it next waits
        try:
            _set_threshold(*thresholds)
            _jobs_thresholds[0] = _get_threshold()
        finally:
            _paused.release()


def _pausing() -> Iterator[object]:
    if not _is_installed:
        return iter(())
    return chain(starmap(_paused.acquire, [()]), starmap(_set_threshold, [_OUT_OF_REACH]))


def _resuming() -> Iterator[object]:
    if not _is_installed:
        return iter(())
    return chain(starmap(_set_threshold, _jobs_thresholds), starmap(_paused.release, [()]))


def wait(call: Callable[..., Any], *arguments: object) -> Any:
    """Lets the job collect during a blocking call. It must be written in C, and must not raise."""
    results: list[object] = []
    list(chain(_resuming(), map(results.append, starmap(call, [arguments])), _pausing()))
    return results[0]


def call_paused(function: Callable[[], object]) -> None:
    """Runs the agent's code on one of the job's own threads. `wait` may be called only during a pause."""
    list(_pausing())
    try:
        function()
    finally:
        list(_resuming())


def start_thread(start: Callable[..., object], function: Callable[[], None]) -> None:
    """Starts a thread whose first and last instructions both run with the collector paused."""

    def run() -> None:
        try:  # noqa: SIM105 - contextlib would slow down the start of every process
            function()
        except BaseException:  # it would leave the collector paused for ever
            pass

    list(_pausing())
    try:
        start(list, (chain(starmap(run, [()]), _resuming()),))
    except BaseException:
        list(_resuming())
        raise


def after_fork() -> None:
    """The job may have forked during a pause, and the thread that would end it is not in the child."""
    global _paused
    if _is_installed:
        _paused = allocate_lock()
        _set_threshold(*_jobs_thresholds[0])
