"""The messages between leakbench and a measured process. measure/protocol.py is the other end.

A request is a serial number, a function's name and its arguments. The reply is that serial number, what the
function returned, and why it failed, if it did. A process first sends a greeting: no serial number, and its
pid. All are marshalled, which needs no import.
"""

from __future__ import annotations

import _socket  # the bare module starts faster than its wrapper, and gevent leaves it alone
import marshal
import os

_PACKET_BYTES = 60_000
_MARSHAL_VERSION = 2  # every Python reads and writes it alike


def greet(connection: _socket.socket) -> None:
    reply(connection, None, os.getpid())


def reply(connection: _socket.socket, serial: int | None, returned: object, failure: str = "") -> None:
    """Each packet begins with "+" if more follow, and otherwise with "."."""
    message = marshal.dumps((serial, returned, failure), _MARSHAL_VERSION)  # type: ignore[arg-type]
    for start in range(0, len(message), _PACKET_BYTES):
        end = start + _PACKET_BYTES
        mark = b"+" if end < len(message) else b"."
        connection.send(mark + message[start:end], _socket.MSG_NOSIGNAL)  # the workload may die of SIGPIPE
