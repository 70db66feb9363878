"""Notices a worker that crashed while the workload went on yielding: its silence is not a clean result."""

import fcntl
import os
import signal
import struct
from contextlib import suppress

from leakbench.measure import procfs

# struct pidfd_info, from Linux 6.15: a mask first, the wait status last.
_PIDFD_INFO = struct.Struct("Q52xi")
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8


class Deaths:
    """Follows the workers that a sample has seen. One that is replaced is the workload's own affair."""

    def __init__(self) -> None:
        self.unreplaced: dict[str, int] = {}  # by name: the return code
        self._previous: dict[int, str] = {}
        self._followed: dict[int, int | None] = {}  # by pid: a pidfd, which outlives the process

    def observe(self, workers: dict[int, str]) -> None:
        if replaced := bool(workers.keys() - self._previous.keys()):
            self.unreplaced.clear()
        for pid, pidfd in list(self._followed.items()):
            status = procfs.zombie_status(pid) if pid in workers else _reaped_status(pidfd)
            if status is not None or pid not in workers:
                self._forget(pid)
            returncode = os.waitstatus_to_exitcode(status or 0)
            if returncode not in (0, -signal.SIGTERM) and not replaced:  # SIGTERM is how pools end workers
                self.unreplaced[self._previous[pid]] = returncode
        for pid in workers.keys() - self._followed.keys():
            if procfs.zombie_status(pid) is None:
                self._followed[pid] = None
                with suppress(OSError, AttributeError):  # an older kernel, or a Python built for one
                    self._followed[pid] = os.pidfd_open(pid)
        self._previous = workers

    def close(self) -> None:
        for pid in list(self._followed):
            self._forget(pid)

    def _forget(self, pid: int) -> None:
        if (pidfd := self._followed.pop(pid)) is not None:
            os.close(pidfd)


def _reaped_status(pidfd: int | None) -> int | None:
    if pidfd is not None:
        with suppress(OSError):
            info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            mask, status = _PIDFD_INFO.unpack(info)
            return int(status) if mask & _PIDFD_INFO_EXIT else None
    return None
