"""Answers the supervisor from inside each Python process of the measured tree.

A request is a serial number, a name in `REQUESTS` and that function's arguments. The reply is the serial
number and what the function returned. Both are marshalled, which needs no import.
"""

from __future__ import annotations

# The bare modules start faster than their wrappers, and `threading` does not list a thread made with them.
import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import stat
import sys

import leakbench_memory as memory
import leakbench_quiet as quiet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The driver and the tracer add their own.
REQUESTS: dict[str, Callable[..., object]] = {
    "configure": memory.configure,
    "read": memory.read,
    "collect": memory.collector.collect_young,
}
_ADDRESS = "\0" + os.environ.get("LEAKBENCH_AGENT", "")
_COLLECTS = "LEAKBENCH_COLLECTS" in os.environ  # never under `watch`
if _COLLECTS:
    import leakbench_census

    REQUESTS["census"] = leakbench_census.take
_PACKET_BYTES = 60_000
_MARSHAL_VERSION = 2  # every Python reads and writes it alike
_connection: tuple[_socket.socket, int] | None = None  # with its inode
_has_thread = False
_fork_hooks = 0


def _is_open(connection: _socket.socket, inode: int) -> bool:
    """False once the workload has closed the descriptor, whose number may now be one of its files."""
    try:
        status = os.fstat(connection.fileno())
    except OSError:
        return False
    return status.st_ino == inode and stat.S_ISSOCK(status.st_mode)


def _disconnect() -> None:
    global _connection
    if _connection is not None:
        (connection, inode), _connection = _connection, None
        connection.close() if _is_open(connection, inode) else connection.detach()


def _line() -> _socket.socket:
    """The connection is kept, since the workload may use up its descriptors. It may also close them all."""
    global _connection
    if _connection is None or not _is_open(*_connection):
        _disconnect()
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        _connection = connection, -1  # so that it is detached, not closed, if the next line fails
        _connection = connection, os.fstat(connection.fileno()).st_ino
        connection.settimeout(None)  # the workload may have set a default
        connection.connect(_ADDRESS)
        _send(connection, (None, os.getpid()))
    return _connection[0]


def _send(connection: _socket.socket, message: tuple[int | None, object]) -> None:
    """Each packet begins with "+" if more follow, and otherwise with "."."""
    data = marshal.dumps(message, _MARSHAL_VERSION)  # type: ignore[arg-type]
    for start in range(0, len(data), _PACKET_BYTES):
        end = start + _PACKET_BYTES
        connection.send((b"+" if end < len(data) else b".") + data[start:end])


def serve() -> None:
    """Returns when the supervisor has gone."""
    while True:
        line = _line()
        quiet.resume()
        request = line.recv(4096)
        quiet.pause()
        if not request:
            return
        serial, name, arguments = marshal.loads(request)
        del request
        reply = REQUESTS[name](**arguments)
        _send(_line(), (serial, reply))
        del arguments, reply  # or they would count in the next reading


def _serve_in_background() -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))  # signals are the workload's
    for _ in range(3):  # the workload can close the descriptor at any moment
        try:  # noqa: SIM105 - contextlib would slow down the start of every process
            serve()
        except Exception:  # never the workload's problem: the supervisor reports the counters missing
            pass
        _disconnect()
    if "window_end" in REQUESTS:  # or a job that outlives leakbench would be traced for ever
        REQUESTS["window_end"]()
    quiet.resume()


def start_thread() -> None:
    global _has_thread
    _has_thread = True
    _disconnect()  # a fork inherits its parent's connection
    try:  # noqa: SIM105
        _thread.start_new_thread(_serve_in_background, ())
    except RuntimeError:  # out of threads, or shutting down
        pass


def _before_fork() -> None:
    # From 3.12 a fork warns about other threads, and the only one may be the agent's.
    if _has_thread and sys.hexversion >= 0x030C0000 and _thread._count() == 1:
        import warnings

        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


def follow_forks() -> None:
    """Called again, it moves the agent's start in a child behind the hooks that have been added since."""
    global _fork_hooks
    number = _fork_hooks + 1

    def in_the_child() -> None:
        if number == _fork_hooks:
            memory.after_fork(_COLLECTS)
            start_thread()

    os.register_at_fork(before=_before_fork, after_in_child=in_the_child)
    _fork_hooks = number
