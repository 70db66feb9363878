"""Work that `--explain` does beside the job, in processes that are never taken for the job's own."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from leakbench.measure.tree import Tree

_PATIENCE_AT_THE_END_S = 3


class Helper:
    """A background process. It calls setsid, so that Ctrl-C reaches only the job."""

    def __init__(self, argv: Sequence[str], out: Path, tree: Tree) -> None:
        self.out = out
        quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]
        self._process: psutil.Process | None = None
        with suppress(OSError):
            pid = os.posix_spawn(
                argv[0], list(argv), os.environ, file_actions=quiet, setsid=True, setsigmask=()
            )
            tree.disown(pid)
            self._process = psutil.Process(pid)
            self._process.nice(10)

    def is_running(self) -> bool:
        """The job's loop waits for every child, so this one's status cannot be had."""
        with suppress(psutil.Error):
            process = self._process
            return bool(process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(0.02)

    def close(self) -> None:
        for number in (signal.SIGINT, signal.SIGKILL):  # the first lets a build tidy up
            if self._process and self.is_running():
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, number)
                self.wait(_PATIENCE_AT_THE_END_S)
