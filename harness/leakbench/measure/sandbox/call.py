"""A system call that waits for the referee, and the ways to read its arguments."""

import ctypes
import os
from dataclasses import dataclass

_PATH_MAX = 4096


class Refused(Exception):
    """The call may not go ahead. The text completes "It tried to ..."."""


class RefusedQuietly(Exception):
    """Libraries try this in passing and do without it, so it is not held against the workload."""


@dataclass(frozen=True)
class Call:
    name: str
    thread: int  # the caller's id, which /proc takes as it takes a pid
    arguments: tuple[int, ...]

    def integer(self, index: int) -> int:
        """An argument of C's type int. The upper half of its register may hold anything."""
        return ctypes.c_int(self.arguments[index]).value

    def memory(self, address: int, size: int) -> bytes:
        descriptor = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)

    def text(self, index: int) -> str:
        if not self.arguments[index]:
            return ""
        return os.fsdecode(self.memory(self.arguments[index], _PATH_MAX).partition(b"\0")[0])
