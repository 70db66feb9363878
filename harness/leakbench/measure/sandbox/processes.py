"""Which processes a sandboxed run may signal or adjust: only those that it started."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from leakbench.measure.sandbox.call import Call, Refused

# Calls that act on one process or thread, whose id is their first argument. 0 stands for the caller.
_BY_ID = (
    "tkill",
    "tgkill",
    "rt_sigqueueinfo",
    "rt_tgsigqueueinfo",
    "prlimit64",
    "sched_setaffinity",
    "sched_setattr",
    "sched_setparam",
    "sched_setscheduler",
    "migrate_pages",
    "move_pages",
    "process_vm_writev",
)
_BY_PIDFD = ("pidfd_send_signal", "pidfd_getfd", "process_madvise", "process_mrelease")
# The value of their first argument which means that the second is a process, and not a group or a user.
_PRIORITIES = {"setpriority": os.PRIO_PROCESS, "ioprio_set": 1}
CALLS = ("kill", "fcntl", *_BY_ID, *_BY_PIDFD, *_PRIORITIES)


def check(call: Call) -> None:
    if call.name == "kill":
        if call.integer(1) != 0:  # signal 0 only asks whether the process exists
            _check_receivers(call, call.integer(0))
    elif call.name == "fcntl":  # F_SETOWN names the receiver of a descriptor's signals
        _check_receivers(call, call.integer(2))
    elif call.name in _PRIORITIES:
        if call.integer(0) != _PRIORITIES[call.name]:
            raise Refused("change the priority of a group of processes")
        _check_process(call, call.integer(1))
    elif call.name in _BY_PIDFD:
        _check_process(call, _pid_of_descriptor(call))
    else:
        _check_process(call, call.integer(0))


def is_own(pid: int) -> bool:
    """The keeper, in which this runs, adopts the run's orphans, so it is an ancestor of all its processes."""
    with suppress(OSError):
        while pid > 1:
            pid = _parent_of(pid)
            if pid == os.getpid():
                return True
    return False


def own_pids() -> Iterator[int]:
    return filter(is_own, _all_pids())


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _parent_of(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as stat:
        return int(stat.read().rpartition(b")")[2].split()[1])


def _check_process(call: Call, pid: int) -> None:
    # A worker may have ended already. The kernel then gives its usual answer.
    if pid > 0 and not is_own(pid) and _exists(pid):
        raise Refused(f"call {call.name} on process {pid}, which it did not start")


def _exists(pid: int) -> bool:
    """/proc may hide another user's processes, but the kernel tells anyone a process's group."""
    return _group_of(pid) is not None


def _group_of(pid: int) -> int | None:
    with suppress(ProcessLookupError):
        return os.getpgid(pid)
    return None


def _check_receivers(call: Call, receiver: int) -> None:
    """As for kill(2), a number that is not positive stands for a group, and -1 for every process."""
    if receiver == -1:
        raise Refused("signal every process")
    if receiver > 0:
        _check_process(call, receiver)
        return
    group = -receiver or os.getpgid(call.thread)
    for pid in _all_pids():
        if _group_of(pid) == group:
            _check_process(call, pid)


def _pid_of_descriptor(call: Call) -> int:
    for line in Path(f"/proc/{call.thread}/fdinfo/{call.integer(0)}").read_text().splitlines():
        if line.startswith("Pid:"):
            return int(line.split()[1])
    raise Refused(f"call {call.name} on an unknown process")
