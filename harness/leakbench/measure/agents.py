"""The connections to the measured processes: it sends them requests, and collects their replies."""

import os
import secrets
import selectors
import socket
import struct
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from leakbench.measure.limits import POLL_S
from leakbench.measure.protocol import Message, Reply, Request
from leakbench.model.pools import POOLS

_CREDENTIALS = struct.Struct("iII")
_FOR_AGENTS = ("live", "module", "reader", "wait", "trim")
_SENDING_S = 5  # for a starved agent to send its reply once the work is done


def _peer(connection: socket.socket) -> tuple[int, int]:
    pid, uid, _ = _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    return pid, uid


class _Configure(Request[None], frozen=True):
    """Tells a process which pools to read. Nobody awaits the reply."""

    handler = "configure"
    records: list[dict[str, str | None]]


_CONFIGURE = _Configure([{key: getattr(pool, key) for key in _FOR_AGENTS} for pool in POOLS])


class Agents:
    def __init__(self) -> None:
        # An abstract address leaves no file behind. Only this user's processes are listened to.
        name = f"leakbench-{secrets.token_hex(8)}"
        self.address = "\0" + name
        self.environment = {"LEAKBENCH_AGENT": name}  # starts an agent wherever `with_hooks` reaches
        self.failures: dict[int, str] = {}  # by pid: why it could not do the latest request
        self.late: set[int] = set()  # those that owe a reply to an earlier one
        self._returned: dict[int, object] = {}  # by pid: its reply to the latest request
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._connections: dict[int, socket.socket] = {}
        self._received: dict[socket.socket, bytearray] = {}
        self._serial = 1  # 0 is for requests whose reply nobody awaits

    def close(self) -> None:
        for connection in (self._listener, *self._received):
            connection.close()
        self._selector.close()

    def listen(self, wait_s: float) -> None:
        """Takes in what has arrived, waiting that long if nothing has."""
        while ready := self._selector.select(wait_s):
            wait_s = 0
            for key, _ in ready:
                assert isinstance(key.fileobj, socket.socket)
                if key.fileobj is self._listener:
                    self._accept()
                else:
                    self._receive(key.data, key.fileobj)

    def has(self, pid: int) -> bool:
        return pid in self._connections

    def has_answered(self, pid: int) -> bool:
        return pid in self._returned or pid in self.failures

    def replies(self, request: Request[Reply]) -> dict[int, Reply]:
        """By pid: those that have come. `request` must be the latest."""
        return {pid: request.typed(returned) for pid, returned in self._returned.items()}

    def send(self, request: Request[Any], pids: Collection[int]) -> dict[int, socket.socket]:
        """Returns the connections that got the request. An agent that still owes a reply is not asked."""
        self.listen(0)
        self._serial += 1
        self._returned, self.failures = {}, {}
        reachable = (pid for pid in pids if self.has(pid) and pid not in self.late)
        asked = {pid: self._connections[pid] for pid in reachable}
        return {pid: agent for pid, agent in asked.items() if _send(agent, self._serial, request)}

    def ask(
        self,
        request: Request[Reply],
        pids: Collection[int],
        patience_s: float,
        meanwhile: Callable[[], None],
        awaited: int | None = None,
        is_at_work: Callable[[], bool] = lambda: False,
    ) -> dict[int, Reply]:
        """The replies that come in time. The `awaited` process is given as long as it needs.

        The others get more than `patience_s` for as long as `is_at_work` says that a reply is being made.
        """
        asked = self.send(request, pids)
        deadline = time.monotonic() + patience_s
        # An agent that has hung up will not answer, even if it has connected again.
        while waiting := {pid for pid in asked if not self.has_answered(pid) and asked[pid].fileno() >= 0}:
            if time.monotonic() > deadline - _SENDING_S and is_at_work():
                deadline = time.monotonic() + _SENDING_S
            if time.monotonic() > deadline and awaited not in waiting:
                self.late |= waiting
                break
            meanwhile()
            self.listen(POLL_S)
        return self.replies(request)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        pid, uid = _peer(connection)
        if uid != os.geteuid():
            connection.close()
            return
        connection.setblocking(False)
        self._received[connection] = bytearray()
        self._selector.register(connection, selectors.EVENT_READ, pid)

    def _receive(self, pid: int, connection: socket.socket) -> None:
        packet = b""
        with suppress(ConnectionError):
            packet = connection.recv(65536)
        self._received[connection] += packet[1:]
        if packet.startswith(b"+"):
            return
        message = Message.decode(bytes(self._received[connection])) if packet else None
        if message is None:
            self._selector.unregister(connection)
            connection.close()
            del self._received[connection]
            if self._connections.get(pid) is connection:
                del self._connections[pid]
            return
        self._received[connection].clear()
        if message.serial is None:
            # A greeting. The kernel's pid is right across namespaces too, but older gVisor gives our own.
            pid = message.returned if pid in (0, os.getpid()) else pid
            self._selector.modify(connection, selectors.EVENT_READ, pid)
            self._connections[pid] = connection
            _send(connection, 0, _CONFIGURE)
        elif message.serial == self._serial and message.failure:
            self.failures[pid] = message.failure
        elif message.serial == self._serial:
            self._returned[pid] = message.returned
        self.late.discard(pid)


def _send(connection: socket.socket, serial: int, request: Request[Any]) -> bool:
    with suppress(OSError):
        return bool(connection.send(request.encoded(serial)))
    return False
