"""Answers leakbench's requests from inside each Python process of the measured tree."""

from __future__ import annotations

import _socket  # the bare module starts faster than its wrapper, and gevent leaves it alone
import ctypes
import marshal
import os
import stat

from leakbench_agent import wire
from leakbench_agent.readers import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# By the `handler` of a request. The driver and the tracer add their own.
REQUESTS: dict[str, Callable[..., object]] = {
    "configure": memory.configure,
    "read": memory.read,
    "collect": memory.collector.collect_young,
}
REQUEST_BYTES = 4096
COLLECTS = "LEAKBENCH_COLLECTS" in os.environ  # never under `watch`
if COLLECTS:
    from leakbench_agent.census import counting

    def _load_tracer(tools: str | None) -> None:
        """For a run whose last sample has been taken."""
        from leakbench_agent import thread
        from leakbench_agent.trace import stepped

        REQUESTS.update(stepped.install(tools))
        thread.follow_forks()  # in a child, the agent must start only after memray has let go
        stepped.overwrite_freed_memory()

    REQUESTS.update(census=counting.take, cycles=counting.take_cycles, trace_load=_load_tracer)
address = "\0" + os.environ.get("LEAKBENCH_AGENT", "")
# Programs count on getting the lowest free descriptor, and on owning the first few. The usual limit is 1,024.
_OUT_OF_THE_WAY = 1000
_F_DUPFD_CLOEXEC = 1030
_libc = ctypes.PyDLL(None)
_connection: tuple[_socket.socket, int] | None = None  # with its inode


class Failure:
    """A handler returns this if it could not do its work, and the agent is to go on."""

    def __init__(self, text: str) -> None:
        self.text = text


def _is_open(connection: _socket.socket, inode: int) -> bool:
    """False once the workload has closed the descriptor, whose number may now be one of its files."""
    try:
        status = os.fstat(connection.fileno())
    except OSError:
        return False
    return status.st_ino == inode and stat.S_ISSOCK(status.st_mode)


def disconnect() -> None:
    global _connection
    if _connection is not None:
        (connection, inode), _connection = _connection, None
        if _is_open(connection, inode):
            connection.close()
        else:
            connection.detach()


def stop_listening() -> None:
    """Makes `serve` return in the thread that runs it."""
    current = _connection
    if current is not None and _is_open(*current):
        try:  # noqa: SIM105 - contextlib would slow down the start of every process
            current[0].shutdown(_socket.SHUT_RD)
        except OSError:  # that thread has just closed it
            pass


def _new_socket() -> _socket.socket:
    low = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    descriptor = _libc.fcntl(low.fileno(), _F_DUPFD_CLOEXEC, _OUT_OF_THE_WAY)
    if descriptor < 0:
        return low
    low.close()
    return _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, descriptor)


def connected() -> _socket.socket:
    """The connection is kept, since the workload may use up its descriptors. It may also close them all."""
    global _connection
    if _connection is None or not _is_open(*_connection):
        disconnect()
        connection = _new_socket()
        _connection = connection, -1  # so that it is detached, not closed, if the next line fails
        _connection = connection, os.fstat(connection.fileno()).st_ino
        connection.settimeout(0)  # a supervisor that has been stopped must not stop the workload
        connection.connect(address)
        connection.settimeout(None)
        wire.greet(connection)
    return _connection[0]


def _receive(connection: _socket.socket) -> bytes:
    return connection.recv(REQUEST_BYTES)


def serve(receive: Callable[[_socket.socket], bytes] = _receive) -> None:
    """Returns when the supervisor has gone."""
    while True:
        request = receive(connected())
        if not request:
            return
        serial, name, arguments = marshal.loads(request)
        del request
        reply = REQUESTS[name](**arguments)
        if isinstance(reply, Failure):
            wire.reply(connected(), serial, None, reply.text)
        else:
            wire.reply(connected(), serial, reply)
        del arguments, reply  # or they would count in the next reading
