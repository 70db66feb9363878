"""Runs a function in a copy of this process, so that nothing it allocates, touches or breaks is measured."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import gc
import marshal
import os
import sys
import time

import leakbench_quiet as quiet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A fork would run the hooks of Python and of every library, and OpenBLAS's stops the parent's threads.
# The bare system call runs none, and with no flags the copy's end sends no SIGCHLD either.
_CLONE = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120, "s390x": 120}.get(os.uname().machine)
_WAIT_FOR_ANY_KIND = 0x40000000  # __WALL
# A copy that is asked to hand the GIL to another thread would wait for ever, since it has no other.
_KEEP_THE_GIL_S = 0.25
_MOST_DESCRIPTORS = 65_536  # an older Python closes them one by one
_STUCK_S = 2
_libc = ctypes.PyDLL(None)


def in_a_copy(function: Callable[[], object], reply_file: str, patience_s: int) -> None:
    """Writes what the function returns to the file, or the text of its exception. A crash writes nothing."""
    if _CLONE is None:
        return
    interval_s, mask = sys.getswitchinterval(), _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))
    sys.setswitchinterval(_KEEP_THE_GIL_S)
    time.sleep(0)
    pid = _libc.syscall(*map(ctypes.c_long, (_CLONE, 0, 0, 0, 0, 0)))
    if pid == 0:
        try:
            _serve(function, reply_file, patience_s)
        finally:
            os._exit(0)
    sys.setswitchinterval(interval_s)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    if pid > 0:
        quiet.resume()  # a watched job goes on meanwhile
        _await(pid)
        quiet.pause()


def _await(pid: int) -> None:
    """A copy that uses no CPU waits for a lock which another thread held at the moment of copying."""
    used, since, pause_s = 0, time.monotonic(), 0.001
    while not os.waitpid(pid, _WAIT_FOR_ANY_KIND | os.WNOHANG)[0]:
        time.sleep(pause_s)
        pause_s = min(1.2 * pause_s, 0.02)
        try:
            now = time.clock_gettime_ns(~pid << 3 | 2)  # the clock of clock_getcpuclockid(3)
        except OSError:
            continue
        if now != used:
            used, since = now, time.monotonic()
        elif time.monotonic() - since > _STUCK_S:
            os.kill(pid, _signal.SIGKILL)


def _serve(function: Callable[[], object], reply_file: str, patience_s: int) -> None:
    gc.disable()  # a collection would run the workload's finalizers
    if "warnings" in sys.modules:  # showing one may run the workload's code
        sys.modules["warnings"].simplefilter("ignore")
    sys.settrace(None)
    sys.setprofile(None)
    for number in (_signal.SIGALRM, _signal.SIGSEGV, _signal.SIGBUS, _signal.SIGABRT):
        _libc.signal(number, None)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])
    _libc.alarm(patience_s)  # another thread may have held a lock at the moment of copying
    # The workload may have used up its descriptors, and may be waiting for a pipe or a lock to be let go.
    os.closerange(0, min(os.sysconf("SC_OPEN_MAX"), _MOST_DESCRIPTORS))
    try:
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # if memory runs out, the kernel ends the copy first
    except OSError:
        pass
    try:
        reply = function()
    except Exception as error:
        reply = f"{type(error).__name__}: {error}"
    with open(reply_file + ".new", "wb") as file:
        marshal.dump(reply, file, 2)  # type: ignore[arg-type]
    os.replace(reply_file + ".new", reply_file)
