"""The supervisor's end of the line to the probes."""

import os
import secrets
import selectors
import socket
import struct
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from leakbench.measure.watchdog import POLL_S

_CREDENTIALS = struct.Struct("iII")


def _peer(connection: socket.socket) -> tuple[int, int]:
    pid, uid, _ = _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    return pid, uid


class Probes:
    def __init__(self) -> None:
        # An abstract address leaves no file behind. Only this user's processes are listened to.
        self._name = f"leakbench-{secrets.token_hex(8)}"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind("\0" + self._name)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._connections: dict[int, socket.socket] = {}
        self._serial = 0
        self._answers: dict[int, dict[str, int]] = {}
        self._late: set[int] = set()
        self.news: list[str] = []  # what the driver has said unasked
        self.notes: list[str] = []
        self.unreadable: dict[str, str] = {}  # why a probe gave up a counter

    def environment(self) -> dict[str, str]:
        """What starts a probe in every Python process that `with_hooks` reaches."""
        return {"LEAKBENCH_PROBE": self._name}

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()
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

    def tell(self, pid: int, message: str) -> bool:
        with suppress(KeyError, OSError):
            self._connections[pid].send(message.encode())
            return True
        return False

    def ask(
        self, question: str, pids: Collection[int], patience_s: float, meanwhile: Callable[[], None]
    ) -> dict[int, dict[str, int]]:
        """The counters of those that answer. One that holds the GIL for good is waited for only once."""
        self.listen(0)
        self._serial += 1
        self._answers = {}
        message = f"{question} {self._serial}"
        asked = {
            pid: self._connections[pid] for pid in pids if pid not in self._late and self.tell(pid, message)
        }
        deadline = time.monotonic() + patience_s
        # A probe that has hung up will not answer, even if it has connected again.
        while waiting := {pid for pid in asked.keys() - self._answers.keys() if asked[pid].fileno() >= 0}:
            if time.monotonic() > deadline:
                self._late |= waiting
                break
            meanwhile()
            self.listen(POLL_S)
        return self._answers

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        pid, uid = _peer(connection)
        if uid != os.geteuid():
            connection.close()
            return
        connection.setblocking(False)
        self._selector.register(connection, selectors.EVENT_READ, pid)

    def _receive(self, pid: int, connection: socket.socket) -> None:
        message = ""
        with suppress(ConnectionError):
            message = connection.recv(65536).decode(errors="replace")
        if not message:
            self._selector.unregister(connection)
            connection.close()
            if self._connections.get(pid) is connection:
                del self._connections[pid]
        elif message.startswith("hello "):
            # The kernel's pid is right across namespaces too, but older gVisor gives our own.
            pid = int(message.split()[1]) if pid in (0, os.getpid()) else pid
            self._selector.modify(connection, selectors.EVENT_READ, pid)
            self._connections[pid] = connection
            self._late.discard(pid)
        elif message.startswith("note "):
            self.notes.append(message.removeprefix("note "))
        elif message.startswith("answer "):
            figures, *failures = message.split("\0")
            self.unreadable.update(failure.partition(" ")[::2] for failure in failures)
            _, serial, *pairs = figures.split()
            self._late.discard(pid)
            if int(serial) == self._serial:
                self._answers[pid] = {key: int(value) for key, value in (pair.split("=") for pair in pairs)}
        else:
            self.news.append(message)
