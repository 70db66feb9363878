"""Answers the supervisor's questions from inside each Python process of the measured tree."""

from __future__ import annotations

# The bare modules start faster than their wrappers, and `threading` does not list a thread made with them.
import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import gc
import os
import stat
import sys
import time

import leakbench_counters as counters

ADDRESS = "\0" + os.environ.get("LEAKBENCH_PROBE", "")
_COLLECTS = "LEAKBENCH_COLLECTS" in os.environ  # never under `watch`
_LIVE_BYTES = ("heap", "python", "arrow", "cuda_allocated", "pinned")
# Less than this a sample cannot add up to a trend.
_HIDDEN_GARBAGE_BYTES = 256


class Collector:
    """Collects garbage cheaply.

    A full collection takes a tenth of a second once torch is imported. So survivors are frozen, and looked
    at again only for samples 2, 4, 8 and so on, and the last. If that finds garbage, freezing is given up.
    """

    def __init__(self) -> None:
        self.freezing = True
        self.samples = 0
        self.freed_bytes = 0

    def collect_young(self) -> None:
        self._sweep(2 if self.freezing else 1)
        if self.freezing and not self.samples:
            gc.freeze()

    def collect(self, thorough: bool) -> None:
        self.samples += 1
        self._sweep(2)
        if self.freezing and self.samples > 1 and (thorough or bin(self.samples).count("1") == 1):
            gc.unfreeze()
            self.freezing = self._sweep(2) < _HIDDEN_GARBAGE_BYTES
        if self.freezing:
            gc.freeze()
        # The type cache keeps attribute names alive, which looks like a slow leak.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()

    def _sweep(self, generation: int) -> int:
        before = _live_bytes()
        freed = max(0, before - _live_bytes()) if gc.collect(generation) else 0
        self.freed_bytes += freed
        return freed


_collector = Collector()
_has_thread = False
_responder: tuple[_socket.socket, int] | None = None


def _live_bytes() -> int:
    reading = counters.read()
    return sum(reading.get(name, 0) for name in _LIVE_BYTES)


def connect() -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        connection.settimeout(None)  # the workload may have set a default
        connection.connect(ADDRESS)
        connection.send(b"hello %d" % os.getpid())
    except OSError as error:
        # Unless the supervisor is gone, the descriptor was closed under us and may be the workload's now.
        connection.close() if isinstance(error, ConnectionError) else connection.detach()
        raise
    return connection


def answer(question: bytes) -> bytes:
    """A question is a word and a serial number, which the answer repeats before its counters."""
    word, serial = question.split()
    reading = {}
    if word == b"collect":
        _collector.collect_young()
    elif word in (b"live", b"thorough"):
        _collector.collect(thorough=word == b"thorough")
        counters.trim()
        reading = counters.read()
        reading["garbage"], _collector.freed_bytes = _collector.freed_bytes, 0
    else:
        started = time.thread_time()
        reading = counters.read(synchronise=word != b"glance")
        reading["cost_us"] = int(1e6 * (time.thread_time() - started))
    figures = [b"%s=%d" % (key.encode(), reading[key]) for key in reading]
    failures = [f"{name} {why}".encode(errors="replace") for name, why in counters.failed.items()]
    return b"\0".join([b" ".join([b"answer", serial, *figures]), *failures])


def _is_open(connection: _socket.socket, inode: int) -> bool:
    """False once the workload has closed the descriptor, whose number may now be one of its files."""
    try:
        status = os.fstat(connection.fileno())
    except OSError:
        return False
    return status.st_ino == inode and stat.S_ISSOCK(status.st_mode)


def _respond() -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))  # signals are the workload's
    # The workload can close the descriptor at any moment, so a failure is worth a few more tries.
    failures = 0
    while failures < 3:
        try:
            _converse()
        except Exception:  # never the workload's problem: the supervisor reports the counters missing
            failures += 1
        _drop_connection()


def line() -> _socket.socket:
    """The connection. It is kept, because the workload may use up its descriptors, or made anew if closed."""
    global _responder
    if _responder is None or not _is_open(*_responder):
        _drop_connection()
        connection = connect()
        _responder = connection, -1  # so that it is detached, not closed, if the next line fails
        _responder = connection, os.fstat(connection.fileno()).st_ino
    return _responder[0]


def _converse() -> None:
    connection = line()
    while line() is connection:
        question = connection.recv(64)
        if not question:
            raise ConnectionError
        reply = answer(question)
        if line() is connection:
            connection.send(reply)


def _drop_connection() -> None:
    global _responder
    if _responder is not None:
        connection, inode = _responder
        _responder = None
        if _is_open(connection, inode):
            connection.close()
        else:
            connection.detach()


def start_responder() -> None:
    global _has_thread
    _has_thread = True
    _drop_connection()  # a fork inherits its parent's
    try:  # noqa: SIM105 - contextlib would slow down the start of every process
        _thread.start_new_thread(_respond, ())
    except RuntimeError:  # out of threads, or shutting down
        pass


def _before_fork() -> None:
    # From 3.12 a fork warns about other threads, and the only one may be the probe's.
    if _has_thread and sys.hexversion >= 0x030C0000 and _thread._count() == 1:
        import warnings

        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


def _after_fork() -> None:
    _collector.freed_bytes = 0
    if _COLLECTS and getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        # Freeing an inherited CUDA object aborts the child, so inherited garbage is put out of reach.
        gc.freeze()
        _collector.freezing = False
    start_responder()


def follow_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
