"""Work that `--explain` does beside the job, in processes that are never taken for the job's own."""

import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from leakbench.measure.tree import Tree
from leakbench.units import MIB

# A helper shares the job's memory limit. None is started with less than this free, which covers an installer.
LEAST_FREE_BYTES = 256 * MIB
_TIDYING_UP_S = 3


class Helper:
    """A background process. It calls setsid, so that Ctrl-C reaches only the job."""

    def __init__(
        self, function: Callable[..., None], arguments: Sequence[str], out: Path, tree: Tree
    ) -> None:
        """It calls the function with the arguments, and is expected to write its answer to `out`."""
        self.out = out
        # The job's folder is taken off the path, since its files may be named like modules that this needs.
        program = (
            f"import sys; del sys.path[0]; from {function.__module__} import {function.__name__} as main; "
            "main(*sys.argv[1:])"
        )
        argv = [sys.executable, "-c", program, *arguments]
        quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]
        self._process: psutil.Process | None = None
        with suppress(OSError):
            pid = os.posix_spawn(argv[0], argv, os.environ, file_actions=quiet, setsid=True, setsigmask=())
            tree.disown(pid)
            self._process = psutil.Process(pid)

    def is_running(self) -> bool:
        """The job's loop waits for every child, so this one's status cannot be had."""
        with suppress(psutil.Error):
            process = self._process
            return bool(process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False

    def pids(self) -> list[int]:
        """Its own, and those of the processes that it has started."""
        if self._process:
            with suppress(psutil.Error):
                return [self._process.pid, *(child.pid for child in self._process.children(recursive=True))]
        return []

    def close(self) -> None:
        """Gives it a moment to tidy up, as a build has to."""
        self._send(signal.SIGINT)
        deadline = time.monotonic() + _TIDYING_UP_S
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(0.02)
        self.kill()

    def kill(self) -> None:
        self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        if self._process and self.is_running():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)
