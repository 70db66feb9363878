"""Starts a command in the sandbox, and rules on each of its calls that the kernel holds back."""

import errno
import fcntl
import os
import resource
import select
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from seccompy import syscall_name
from seccompy.notify import Listener, Notification, RespFlag

from leakbench.measure.sandbox import files, processes, sockets
from leakbench.measure.sandbox.call import Call, Refused, RefusedQuietly
from leakbench.measure.sandbox.restrictions import hasten, restrict

_FIOSETOWN, _SIOCSPGRP = 0x8901, 0x8902
_name_of = cache(syscall_name)


class Referee:
    """`supervisor` is the abstract address that the run may connect to. Refusals go to `log`, one a line."""

    def __init__(self, scratch: str, supervisor: str, log: int) -> None:
        self.files = files.Files(scratch)
        self._sockets = sockets.Sockets(self.files, supervisor)
        self._scratch = scratch
        self._log = log
        self._listener: Listener | None = None

    def start(self, spawn: Callable[[], int]) -> int:
        """Restrictions belong to a thread, so one thread takes them on, starts the command, and ends."""

        def spawn_restricted() -> int:
            self._listener = restrict(self._scratch)
            return spawn()

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # attempts often crash
        with ThreadPoolExecutor(max_workers=1) as thread:
            pid = thread.submit(spawn_restricted).result()
        assert self._listener is not None
        hasten(self._listener)
        return pid

    def serve_until_readable(self, descriptors: list[int]) -> None:
        assert self._listener is not None
        listening = self._listener.fileno()
        waiting = select.poll()
        for descriptor in (listening, *descriptors):
            waiting.register(descriptor, select.POLLIN)
        while True:
            for descriptor, events in waiting.poll():
                if descriptor != listening:
                    return
                if events & select.POLLIN:
                    with suppress(OSError):  # the caller was killed or interrupted meanwhile
                        self._answer(self._listener, self._listener.recv())
                else:  # the run has no process left
                    waiting.unregister(listening)

    def _answer(self, listener: Listener, held: Notification) -> None:
        call = Call(_name_of(held.nr), held.pid, held.args)
        try:
            self._check(call)
        except RefusedQuietly:
            pass
        except Refused as refusal:
            self._note(str(refusal))
        except (OSError, ValueError, OverflowError, struct.error) as error:
            if listener.valid(held.id):
                self._note(f"call {call.name} with arguments that could not be read ({error})")
        else:
            listener.respond(held.id, flags=RespFlag.CONTINUE)
            return
        listener.respond(held.id, error=errno.EACCES)

    def _check(self, call: Call) -> None:
        if call.name == "ioctl" and call.integer(1) in (_FIOSETOWN, _SIOCSPGRP):
            raise Refused("direct a descriptor's signals to a process")
        if call.name == "fcntl" and call.integer(1) != fcntl.F_SETOWN:
            raise Refused(f"call fcntl with command {call.integer(1)}")
        if call.name in files.OPENS or call.name in files.CHANGES:
            self.files.check(call)
        elif call.name in sockets.CALLS:
            self._sockets.check(call)
        elif call.name in processes.CALLS:
            processes.check(call)
        else:
            raise Refused(f"call {call.name}")

    def _note(self, refusal: str) -> None:
        os.write(self._log, refusal.replace("\n", " ").encode(errors="replace") + b"\n")
