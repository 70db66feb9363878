"""Runs the watched command as if leakbench were not there: same streams, same group, same signals."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from leakbench.errors import UsageError
from leakbench.measure import procfs
from leakbench.measure.keeper import adopt_orphans
from leakbench.measure.tree import Tree

_STANDARD_ERROR = 2

ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_MESSAGES = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}
_PASSED_ON = {*ENDING_SIGNALS, *_MESSAGES, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
_AWAITED = _PASSED_ON | {signal.SIGCHLD}
_SHUTTING_DOWN_S = 3  # a job that lives longer after a signal is taken to go on working
_DEAF_AFTER_S = 5
_PAUSE_S = 0.02

# A signal to the whole group, such as Ctrl-C, has reached the job already, and must not reach it twice.
# A signal does not say who else got it, so this idle member of the group is asked whether it got one too.
_WITNESS = """
import os, signal
while asked := os.read(0, 1):
    os.write(1, b"1" if signal.sigtimedwait([asked[0]], 0.05) else b"0")
"""


def let_go_of_inherited(outputs: Collection[Path]) -> None:
    """Otherwise a pipe, a lock or a port would stay open after the job has closed it.

    Standard error stays, since the verdict goes there. So does a descriptor that one of the `outputs` names,
    as /dev/stdout does.
    """
    needed = []
    for path in outputs:
        with suppress(OSError):
            needed.append(path.stat())
    with open(os.devnull, "r+b") as nothing:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own descriptor is closed by now
                is_needed = any(os.path.samestat(os.fstat(descriptor), status) for status in needed)
                if os.get_inheritable(descriptor) and descriptor != _STANDARD_ERROR and not is_needed:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


class Job:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self.returncode: int | None = None
        self.signalled_at: float | None = None  # when it was last asked to end
        adopt_orphans()
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        self.witness = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        try:
            defaults = (signal.SIGPIPE, signal.SIGXFSZ)  # which Python ignores
            self.pid = os.posix_spawnp(argv[0], list(argv), env, setsigmask=self._mask, setsigdef=defaults)
        except OSError as error:
            self.close()
            raise UsageError(
                f"Cannot run {argv[0]!r}: {error.strerror}. Check the command after --."
            ) from None

    @property
    def is_followed(self) -> bool:
        return self.returncode is None

    @property
    def is_ending(self) -> bool:
        is_signalled = (
            self.signalled_at is not None and time.monotonic() - self.signalled_at < _SHUTTING_DOWN_S
        )
        return is_signalled or self.returncode is not None

    def close(self) -> None:
        self.witness.communicate()
        while signal.sigtimedwait(_AWAITED, 0):  # they were meant for the job
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def wait(self, seconds: float) -> None:
        """Passes signals on for that long, or until the job ends."""
        deadline = time.monotonic() + seconds
        while self._reap() is None:
            received = signal.sigtimedwait(_AWAITED, max(0, deadline - time.monotonic()))
            if received is None:
                return
            if received.si_signo in _PASSED_ON:
                self._pass_on(received.si_signo)
        if signal.sigpending() & ENDING_SIGNALS:
            self.signalled_at = time.monotonic()

    def end(self, tree: Tree, grace_s: float) -> None:
        """SIGTERM to the command, and to each other process when its parent has gone. Then SIGKILL.

        So a job gets to stop its own workers, and never sees one die first.
        """
        asked: dict[int, float] = {}
        deadline = time.monotonic() + grace_s
        while (parents := tree.living()) and (now := time.monotonic()) < deadline:
            for pid, parent in parents.items():
                # A shell that traps the signal does nothing about it until its command has ended.
                is_deaf = now - asked.get(parent, now) > _DEAF_AFTER_S and not tree.look_again(pid).pooled
                if pid not in asked and (parent not in parents or is_deaf):
                    asked[pid] = now
                    # Workers that saw it die at once would print a traceback before their own signal came.
                    if procfs.dies_of(pid, signal.SIGTERM):
                        for child in (other for other in parents if parents[other] == pid):
                            _send(child, signal.SIGSTOP if tree.look_again(child).pooled else 0)
                    _send(pid, signal.SIGTERM)
                    _send(pid, signal.SIGCONT)
            self._pause()
        deadline = time.monotonic() + grace_s
        while (parents := tree.living()) and time.monotonic() < deadline:
            for pid in parents:
                _send(pid, signal.SIGKILL)
            self._pause()
        self.wait(grace_s)  # it looks like a zombie while its other threads are still ending

    def _pause(self) -> None:
        """The end of a child cuts it short."""
        if self._reap() is None:
            self.wait(_PAUSE_S)
        else:
            signal.sigtimedwait([signal.SIGCHLD], _PAUSE_S)

    def _pass_on(self, number: int) -> None:
        assert self.witness.stdin and self.witness.stdout
        if number in ENDING_SIGNALS and signal.getsignal(number) is not signal.SIG_IGN:
            self.signalled_at = time.monotonic()
        with suppress(BrokenPipeError):
            self.witness.stdin.write(bytes([number]))
        if self.witness.stdout.read(1) != b"1":
            os.kill(self.pid, number)

    def _reap(self) -> int | None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode


def is_interrupted_within(seconds: float) -> bool:
    """For the time after the job has ended, when a signal can only be meant for leakbench."""
    received = signal.sigtimedwait(ENDING_SIGNALS, seconds)
    return received is not None and received.si_signo in ENDING_SIGNALS


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
