"""Notices a worker that crashed while the workload went on yielding: its silence is not a clean result."""

import fcntl
import os
import signal
import struct
from contextlib import suppress

from leakbench.measure import procfs
from leakbench.measure.series import Process

# struct pidfd_info, from Linux 6.15: a mask first, the wait status last.
_PIDFD_INFO = struct.Struct("Q52xi")
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8


class Deaths:
    """Follows the workers that a sample has seen. One that is replaced is the workload's own affair."""

    def __init__(self) -> None:
        self.unreplaced: dict[Process, int] = {}  # with the return code
        self._previous: dict[int, Process] = {}
        self._python: set[str] = set()
        self._followed: dict[int, int | None] = {}  # by pid: a pidfd, which outlives the process

    def observe(self, workers: dict[int, Process], python: set[str]) -> None:
        self._python |= python
        for pid, pidfd in list(self._followed.items()):
            worker, waited_for = self._previous[pid], pid not in workers
            status = _reaped_status(pidfd) if waited_for else procfs.zombie_status(pid)
            if status is not None or waited_for:
                self._forget(pid)
            returncode = os.waitstatus_to_exitcode(status or 0)
            # SIGTERM is how pools end their workers, and a tool such as ffmpeg is ended in any way at all.
            if returncode not in (0, -signal.SIGTERM) and (worker.name in self._python or not waited_for):
                self.unreplaced[worker] = returncode
        new = workers.keys() - self._previous.keys()
        kinds = {self._kind(workers[pid]) for pid in new}
        self.unreplaced = {one: code for one, code in self.unreplaced.items() if self._kind(one) not in kinds}
        for pid in new:
            self._followed[pid] = None
            with suppress(OSError, AttributeError):  # an older kernel, or a Python built for one
                self._followed[pid] = os.pidfd_open(pid)
        self._previous = workers

    def _kind(self, worker: Process) -> tuple[str | None, str]:
        """A new worker may not have taken its name yet, as PyTorch's do."""
        is_python = worker.name in self._python or worker.command.startswith("python")
        return worker.parent, "python" if is_python else worker.command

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
