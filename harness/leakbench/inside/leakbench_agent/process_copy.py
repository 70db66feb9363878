"""Runs a function in a copy of this process, so that nothing it allocates, touches or breaks is measured.

A lock, a port or a pipe stays taken for as long as any process has it open or mapped. So the copy lets go of
all of them first, and the job's Python threads stand still until it has.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import gc
import marshal
import os
import sys
from functools import partial
from itertools import chain, starmap, tee
from time import clock_gettime_ns, monotonic, process_time, time

from leakbench_agent import gil, quiet, raw_files
from leakbench_agent.signals import block_signals, restore_signals
from leakbench_agent.unpatched import sleep, waitpid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

NAME = b"leakbench-copy"  # measure/copies.py knows a copy by this
# A fork would run the hooks of Python and of every library, and OpenBLAS's stops the parent's threads.
# The bare system call runs none, and the copy's end sends no SIGCHLD either.
_MACHINE = os.uname().machine
_CLONE = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120, "s390x": 120}.get(_MACHINE)
_CLONE_FILES = 0x400
_CLOSE_RANGE, _CLOSE_RANGE_UNSHARE, _LAST_DESCRIPTOR = 436, 2, 2**32 - 1
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_RLIMIT_DATA = 2
_WAIT_FOR_ANY_KIND = 0x40000000  # __WALL
_PROT_READ, _PROT_WRITE = 1, 2
_MAP_SHARED, _MAP_PRIVATE, _MAP_FIXED, _MAP_ANONYMOUS = 1, 2, 0x10, 0x20
_SEMAPHORE_BYTES = 32
# The system's own data, such as locales, and memory that only looks like a file.
_KEPT_MAPPINGS = (
    b"/usr/lib",
    b"/usr/share/",
    b"/usr/local/lib",
    b"/lib/",
    b"/lib64/",
    b"/dev/zero",
    b"/anon_hugepage",
)
_MOST_DESCRIPTORS = 65_536  # without close_range, they are closed one by one
_LONGEST_HOLD_S = 1.5  # letting go takes milliseconds, unless the copy is stuck
_FIRST_HOLD_S, _HOLD_FACTOR = 0.1, 1.6
_LONGEST_WHOLE_HOLD_S = 5
_REST_S, _RESTING_PATIENCE_S = 0.05, 1
_STUCK_S = 2
# A thread that asks for the GIL while the process is being copied leaves the copy stuck. Copying is slow for
# a large process or on a busy machine, so threads wait this many times as long as it took, up to a limit.
_PATIENCE_FACTOR, _MOST_PATIENCE_S = 3, 10
_last_copying_s = 0.0
_unreaped: list[int] = []
# Made once, since each array type is a reference cycle, which would be left among the job's garbage.
_Timespec, _Rlimit = ctypes.c_long * 2, ctypes.c_ulong * 2
_SLOWEST_MACHINE = 50  # times as slow as an idle one
_libc = ctypes.PyDLL(None)  # its calls keep the GIL
_libc.mmap.restype = ctypes.c_void_p


def in_a_copy(
    function: Callable[[], object],
    reply_file: str,
    patience_s: int,
    allowance_bytes: int | None = None,
    holds_job: bool = False,
    waits: bool = True,
) -> None:
    """Writes what the function returns to the file, or the text of its exception. A crash writes nothing.

    `allowance_bytes` is the most that the copy may allocate. With `holds_job`, the job stands still until the
    copy has ended. It then writes to no page that it shares with the copy, so far less memory is needed.
    Without `waits` it returns at once, and `reap` must be called later.
    """
    if _CLONE is None:
        return
    gil_patience_s = _gil_patience_s()
    start = partial(_start_copy, function, reply_file, patience_s, allowance_bytes, holds_job)
    pid = _a_copy_that_runs(start, holds_job)
    if pid > 0 and not waits:
        _unreaped.append(pid)
    elif pid > 0 and _await(pid) and _last_copying_s > gil_patience_s:
        pid = _a_copy_that_runs(start, holds_job)
        if pid > 0:
            _await(pid)


def _a_copy_that_runs(start: Callable[[float], tuple[int, bool]], holds_job: bool) -> int:
    """A native thread may be inside malloc as the copy is made. The copy then never gets its lock.

    So one that is slow to let go is replaced, with more patience each time. Returns the pid, or -1.
    """
    if holds_job:
        return start(_LONGEST_WHOLE_HOLD_S)[0]
    hold_s = _FIRST_HOLD_S + 2 * _last_copying_s
    while True:
        pid, has_let_go = start(min(hold_s, _LONGEST_HOLD_S))
        if pid < 0 or has_let_go or hold_s >= _LONGEST_HOLD_S:
            return pid
        _libc.kill(pid, _signal.SIGKILL)
        _await(pid)
        hold_s *= _HOLD_FACTOR


def reap(ends_them: bool = False) -> None:
    """Waits for those of the copies that have ended. A fork of the job finds that they are not its own."""
    for pid in list(_unreaped):
        try:
            if not waitpid(pid, _WAIT_FOR_ANY_KIND | os.WNOHANG)[0]:
                if not ends_them:
                    continue
                _libc.kill(pid, _signal.SIGKILL)
                _await(pid)
        except ChildProcessError:
            pass
        _unreaped.remove(pid)


def _gil_patience_s() -> float:
    return min(max(gil.SWITCH_INTERVAL_S, _PATIENCE_FACTOR * _last_copying_s), _MOST_PATIENCE_S)


def _start_copy(
    function: Callable[[], object],
    reply_file: str,
    patience_s: int,
    allowance_bytes: int | None,
    holds_job: bool,
    hold_s: float,
) -> tuple[int, bool]:
    """Returns its pid or -1, and whether it has let go within `hold_s`."""
    has_let_go = _shared_semaphore()
    if has_let_go is None:
        return -1, False
    mask = block_signals()
    pid, was_in_time = _copy(has_let_go, holds_job, hold_s)
    if pid == 0:
        try:
            _leave_the_job_alone(patience_s)
            _unmap_files()
            if hasattr(_libc, "mallopt"):
                _libc.mallopt(0, 0)  # it sets nothing, but takes the lock of the main heap
            if not holds_job:
                _libc.sem_post(has_let_go)
            _limit_memory(allowance_bytes)
            _reply(function, reply_file)
        finally:
            _libc.sem_post(has_let_go)
            os._exit(0)
    if holds_job and pid > 0:  # it has replied, or is out of time
        _libc.kill(pid, _signal.SIGKILL)
    restore_signals(mask)
    _libc.munmap(has_let_go, ctypes.c_size_t(_SEMAPHORE_BYTES))
    return pid, was_in_time


def _longs(*numbers: int) -> tuple[ctypes.c_long, ...]:
    return tuple(map(ctypes.c_long, numbers))


def _shared_semaphore() -> ctypes.c_void_p | None:
    flags = _MAP_SHARED | _MAP_ANONYMOUS
    address = ctypes.c_void_p(
        _libc.mmap(*_longs(0, _SEMAPHORE_BYTES, _PROT_READ | _PROT_WRITE, flags, -1, 0))
    )
    if address.value == ctypes.c_void_p(-1).value:
        return None
    _libc.sem_init(address, 1, 0)
    return address


def _copy(has_let_go: ctypes.c_void_p, holds_job: bool, hold_s: float) -> tuple[int, bool]:
    """Returns as fork does, and whether the copy has let go in time. The copy has no descriptors."""
    # A copy that shares the job's table of descriptors holds none of its own, not even for a moment. It then
    # leaves that table for an empty one, which needs Linux 5.9.
    shares_table = _libc.syscall(*_longs(_CLOSE_RANGE, _LAST_DESCRIPTOR, _LAST_DESCRIPTOR, 0)) == 0
    flags = _CLONE_FILES if shares_table else 0
    flags_and_stack = (0, flags) if _MACHINE == "s390x" else (flags, 0)
    clone = starmap(_libc.syscall, [_longs(_CLONE or 0, *flags_and_stack, 0, 0, 0)])
    leave_table = _longs(_CLOSE_RANGE, 0, _LAST_DESCRIPTOR, _CLOSE_RANGE_UNSHARE)
    in_the_copy = chain(
        starmap(_libc.syscall, [leave_table] if shares_table else []),
        starmap(_libc.prctl, [_longs(_PR_SET_PDEATHSIG, _signal.SIGKILL), (_PR_SET_NAME, NAME)]),
        starmap(gc.disable, [()]),  # a collection would run the job's finalizers
    )
    seconds, fraction = divmod(time() + hold_s, 1)
    deadline = _Timespec(int(seconds), int(fraction * 1e9))
    in_the_job = starmap(_libc.sem_timedwait, [(has_let_go, deadline)])

    # Each side's first calls are chained in C, since the GIL can change hands at any instruction.
    pids, same_pids = tee(clone)
    by_pid: dict[int, Iterable[object]] = {0: in_the_copy, -1: ()}
    first_calls = chain.from_iterable(map(by_pid.get, same_pids, [in_the_job]))
    statuses: list[object] = []

    def copy_and_time_it() -> None:
        """The wait for the GIL is left out. It lasts as long as the patience, which would feed on it."""
        global _last_copying_s
        started = monotonic()
        if not holds_job:
            statuses.extend(first_calls)
            _last_copying_s = monotonic() - started
        elif _other_threads_rest():
            statuses.extend(first_calls)

    if gil.is_enabled():
        # Also for the copy's sake: asked to hand the GIL to a thread that it lacks, it would wait for ever.
        gil.keeping_it(copy_and_time_it, _LONGEST_WHOLE_HOLD_S if holds_job else _gil_patience_s())
        if not statuses:
            return -1, False
    else:
        gil.stopping_the_world(map(statuses.append, first_calls))
    pid: int = next(pids)
    if pid == 0 and not shares_table:
        for descriptor in range(min(os.sysconf("SC_OPEN_MAX"), _MOST_DESCRIPTORS)):
            _libc.close(descriptor)
    elif pid == 0 and statuses[0] != 0:
        _libc.sem_post(has_let_go)
        os._exit(0)  # whatever it opened would be among the job's descriptors
    return pid, statuses[-1:] == [0]


def _other_threads_rest() -> bool:
    """Waits for native calls that are under way. Their threads then wait for the GIL, which this keeps."""
    deadline = monotonic() + _RESTING_PATIENCE_S
    while monotonic() < deadline:
        used_s = process_time()
        _libc.usleep(int(_REST_S * 1e6))
        if process_time() - used_s < _REST_S / 10:
            return True
    return False


def _await(pid: int) -> bool:
    """Ends a copy that is stuck, and returns whether it was.

    One that sleeps waits for a lock which another thread held at the moment of copying.
    """
    used_ns, last_moved, pause_s, was_stuck = 0, monotonic(), 0.001, False
    while not waitpid(pid, _WAIT_FOR_ANY_KIND | os.WNOHANG)[0]:
        quiet.wait(sleep, pause_s)
        pause_s = min(1.05 * pause_s, 0.02)  # it grows slowly, so that a short copy's end is noticed soon
        try:
            now_ns = clock_gettime_ns(~pid << 3 | 2)  # the clock of clock_getcpuclockid(3)
        except OSError:
            continue
        if now_ns != used_ns:
            used_ns, last_moved = now_ns, monotonic()
        elif monotonic() - last_moved > _STUCK_S:
            if _waits_for_a_core(pid):
                last_moved = monotonic()
            else:
                _libc.kill(pid, _signal.SIGKILL)
                was_stuck = True
    return was_stuck


def _waits_for_a_core(pid: int) -> bool:
    try:
        return raw_files.read(f"/proc/{pid}/stat").rpartition(b") ")[2].startswith(b"R")
    except OSError:
        return False


def _leave_the_job_alone(patience_s: int) -> None:
    """Switches off the other ways in which the job's own code could come to run in the copy."""
    if "warnings" in sys.modules:
        sys.modules["warnings"].simplefilter("ignore")
    sys.settrace(None)
    sys.setprofile(None)
    for number in (_signal.SIGALRM, _signal.SIGPROF, _signal.SIGSEGV, _signal.SIGBUS, _signal.SIGABRT):
        _libc.signal(number, None)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM, _signal.SIGPROF])
    _signal.setitimer(_signal.ITIMER_PROF, patience_s)  # of CPU time, so that a busy machine fails no count
    _libc.alarm(_SLOWEST_MACHINE * patience_s)  # for a copy that hangs after the supervisor has gone


def _unmap_files() -> None:
    """Puts zeros in place of the job's mapped files, since a mapping keeps its file open and locked."""
    # Libraries stay. They are known by name, because a library that holds only data maps no code.
    mappings = [
        line.split(None, 5)
        for line in raw_files.read("/proc/self/maps").split(b"\n")
        if not (line.endswith(b".so") or b".so." in line) and b" /" in line
    ]
    programs = {path for _, permissions, _, _, _, path in mappings if b"x" in permissions}
    for addresses, _, _, _, _, path in mappings:
        if path in programs or path.startswith(_KEPT_MAPPINGS):
            continue
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        flags = _MAP_PRIVATE | _MAP_ANONYMOUS | _MAP_FIXED
        _libc.mmap(*_longs(start, end - start, _PROT_READ, flags, -1, 0))


def _limit_memory(allowance_bytes: int | None) -> None:
    try:  # noqa: SIM105 - contextlib would slow down the start of every process
        raw_files.write("/proc/self/oom_score_adj", b"1000")  # the kernel's first choice, if memory runs out
    except OSError:
        pass
    if allowance_bytes is not None:
        data_bytes = int(raw_files.read("/proc/self/statm").split()[5]) * os.sysconf("SC_PAGE_SIZE")
        limit_bytes = data_bytes + allowance_bytes
        _libc.setrlimit(_RLIMIT_DATA, _Rlimit(limit_bytes, limit_bytes))


def _reply(function: Callable[[], object], reply_file: str) -> None:
    try:
        reply = function()
    except MemoryError:
        reply = "counting needed more memory than the job could spare"
    except Exception as error:
        reply = f"{type(error).__name__}: {error}"
    raw_files.replace(reply_file, marshal.dumps(reply, 2))  # type: ignore[arg-type]
