"""A job that was running already. It never gets a signal from here."""

import os
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from leakbench.errors import UsageError
from leakbench.masking import learn, learn_environment
from leakbench.measure import procfs
from leakbench.model.series import Ending
from leakbench.watch.job import ENDING_SIGNALS

_FIND_IT = "`pgrep -af python` lists the Python processes that are running."


class Attached:
    def __init__(self, pid: int) -> None:
        self.ending: Ending | None = None
        self._process = _find(pid)
        with suppress(psutil.Error):  # its secrets need not be among leakbench's own variables
            learn_environment(self._process.environ())
            learn(shlex.join(self._process.cmdline()))
        self._signals = {
            number for number in ENDING_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN
        }
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)

    @property
    def is_followed(self) -> bool:
        return self.ending is None

    @property
    def is_ending(self) -> bool:
        """Whether the job or the watching has ended, so that nothing is to be waited for."""
        return self.ending is not None

    def owner_if_unreadable(self) -> str | None:
        """The user whose job it is, if only its status may be read."""
        try:
            os.listdir(f"/proc/{self._process.pid}/fd")
        except PermissionError:
            with suppress(psutil.Error):
                return self._process.username()
        except OSError:  # it has just ended
            pass
        return None

    def wait(self, seconds: float) -> None:
        if self.ending:
            return
        received = signal.sigtimedwait(self._signals, seconds)
        if received and received.si_signo in self._signals:  # after Ctrl-Z, Python can make one up
            self.ending = Ending.INTERRUPTED
        elif not self._process.is_running() or procfs.zombie_status(self._process.pid) is not None:
            self.ending = Ending.EXITED

    def close(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def _find(pid: int) -> psutil.Process:
    try:
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        process = psutil.Process(pid)
        if procfs.zombie_status(pid) is not None:
            raise UsageError(f"Process {pid} has ended. {_FIND_IT}")
        if f"\nTgid:\t{pid}\n" not in status:
            owner = status.partition("\nTgid:")[2].split()[0]
            raise UsageError(f"{pid} is a thread of process {owner}. Pass --pid {owner}.")
        if pid == os.getpid() or "rss" not in procfs.status(pid):
            raise UsageError(f"Process {pid} belongs to the kernel or to leakbench, not a job. {_FIND_IT}")
    except (OSError, psutil.Error):
        raise UsageError(
            f"There is no process {pid} that you can see. {_FIND_IT} "
            "Run leakbench on the job's own machine, and in its container if it has one."
        ) from None
    return process
