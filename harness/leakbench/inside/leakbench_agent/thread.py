"""The thread on which the agent answers, in every process but the driver. It follows forks."""

from __future__ import annotations

import ctypes
import os
import sys

# These are bound before gevent or eventlet can replace them: a green thread would never let the job run.
# `threading` does not list a thread that is made with the bare module.
from _thread import _count as count_threads
from _thread import allocate_lock, start_new_thread
from time import monotonic, sleep

from leakbench_agent import gil, quiet, server
from leakbench_agent.readers import memory
from leakbench_agent.signals import block_signals, restore_signals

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


def start() -> None:
    global _is_running
    mask = block_signals()  # the thread inherits this, so no signal is ever delivered to it
    try:
        server.connected()  # now, or it could take a descriptor's number just as the job wants it
        _is_running = True
        quiet.start_thread(start_new_thread, _run)
    except Exception:  # never the workload's problem: the supervisor reports the counters missing
        _is_running = False
        server.disconnect()
    finally:
        restore_signals(mask)


def _run() -> None:
    global _is_running, _task
    _task = os.path.realpath("/proc/thread-self")
    for _ in range(_MOST_CONNECTIONS):
        try:  # noqa: SIM105 - contextlib would slow down the start of every process
            server.serve(_receive)
        except Exception:
            pass
        server.disconnect()
        if _is_stopping:
            break
    if "window_end" in server.REQUESTS:  # or a job that outlives leakbench would be traced for ever
        server.REQUESTS["window_end"]()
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

        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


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

    os.register_at_fork(before=_before_fork, after_in_child=in_the_child)
    _fork_hooks = number
