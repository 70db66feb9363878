"""The thread on which the agent answers, in every process but the driver. It follows forks.

It is made with the bare module `_thread`, so `threading` does not list it.
"""

from __future__ import annotations

import ctypes
import os
import sys
from time import monotonic

from leakbench_agent import forks, gil, quiet, server
from leakbench_agent.readers import memory
from leakbench_agent.signals import block_signals, restore_signals
from leakbench_agent.unpatched import _count as count_threads
from leakbench_agent.unpatched import allocate_lock, sleep, start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Callable
    from typing import Any

_MOST_CONNECTIONS = 3  # the workload can close the descriptor at any moment
_STOP_PATIENCE_S = 30  # longer than any request takes
_receive_in_c = ctypes.CDLL(None).recv  # a socket's own method would make an exception while it waits
_request = ctypes.create_string_buffer(server.REQUEST_BYTES)
_is_running = False
_is_stopping = False
_task = ""  # its folder in /proc
_stepping_aside = allocate_lock()
_fork_hooks = 0
_FORK_WARNING = "This process .* is multi-threaded"
last_calls: list[Callable[[], None]] = []  # what the thread does when leakbench has gone


def start() -> None:
    global _is_running
    mask = block_signals()  # the thread inherits this, so no signal is ever delivered to it
    try:
        server.connected()  # now, or it could take a descriptor's number just as the job wants it
        _is_running = True
        quiet.start_thread(start_new_thread, run)
    except Exception:  # never the workload's problem: the supervisor reports the counters missing
        _is_running = False
        server.disconnect()
    finally:
        restore_signals(mask)


def run() -> None:
    global _is_running, _task
    _is_running = True
    _task = os.path.realpath("/proc/thread-self")
    for _ in range(_MOST_CONNECTIONS):
        try:  # noqa: SIM105 - contextlib would slow down the start of every process
            server.serve(_receive)
        except Exception:
            pass
        server.disconnect()
        if _is_stopping:
            break
    # A job that outlives leakbench must not be traced for ever, or wait for it at its exit.
    if "farewell" in server.REQUESTS:
        server.REQUESTS["farewell"]()
    for call in last_calls:
        call()
    _is_running = False


def _receive(connection: socket) -> bytes:
    if _is_stopping:
        return b""
    size = quiet.wait(_receive_in_c, connection.fileno(), ctypes.byref(_request), len(_request), 0)
    return _request.raw[: max(0, size)]


def without_it(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Makes a call that the kernel refuses to a process with a second thread."""
    if not (_is_running and _stepping_aside.acquire(False)):
        return call(*arguments, **keywords)
    try:
        _stop()
        try:  # noqa: SIM105
            server.connected()  # from a new network namespace, the supervisor could not be reached
        except OSError:
            pass
        return call(*arguments, **keywords)
    finally:
        if not _is_running:
            start()
        _stepping_aside.release()


def _stop() -> None:
    global _is_stopping
    _is_stopping = True
    try:
        server.stop_listening()
        deadline = monotonic() + _STOP_PATIENCE_S
        while (_is_running or os.path.isdir(_task)) and monotonic() < deadline:
            sleep(0.001)
        sleep(0.001)  # the kernel takes a thread out of /proc just before it takes it out of its process
    finally:
        _is_stopping = False


def _before_fork() -> None:
    # From 3.12 a fork warns about other threads, and the only one may be the agent's.
    if _is_running and sys.hexversion >= 0x030C0000 and count_threads() == 1:
        import warnings

        warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)


def show_fork_warnings() -> None:
    filters = getattr(sys.modules.get("warnings"), "filters", [])
    for entry in list(filters):
        if getattr(entry[1], "pattern", None) == _FORK_WARNING:
            filters.remove(entry)


def _after_fork() -> None:
    global _is_stopping, _stepping_aside
    _is_stopping, _stepping_aside = False, allocate_lock()
    quiet.after_fork()
    gil.restore_interval()
    memory.after_fork(server.COLLECTS)
    server.disconnect()  # it is the parent's connection
    start()


def follow_forks() -> None:
    """Called again, it moves the agent's start in a child behind the hooks that have been added since."""
    global _fork_hooks
    number = _fork_hooks + 1

    def in_the_child() -> None:
        if number == _fork_hooks:
            _after_fork()

    forks.register(before=_before_fork, after_in_child=in_the_child)
    _fork_hooks = number
