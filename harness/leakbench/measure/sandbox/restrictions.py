"""What the kernel is asked to enforce. It applies to the calling thread, and to whatever that then starts."""

import ctypes
import errno
import fcntl
import os
import termios
from contextlib import suppress

import seccompy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope
from seccompy import ArgCmp, CmpOp, Filter, FilterFlag
from seccompy.notify import FdFlag, Listener

from leakbench.measure.sandbox import files, processes, sockets

_CHANGES = (
    AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.REMOVE_DIR
    | AccessFS.REMOVE_FILE
    | AccessFS.MAKE_DIR
    | AccessFS.MAKE_REG
    | AccessFS.MAKE_SOCK
    | AccessFS.MAKE_FIFO
    | AccessFS.MAKE_SYM
    | AccessFS.REFER
    | AccessFS.RESOLVE_UNIX
)
_DEVICES = AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV

# What these act on is shared by the whole machine. Most need a capability too, but a refusal must be seen.
_FORBIDDEN = """
    shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink
    add_key request_key keyctl ptrace bpf fanotify_init open_by_handle_at setns chroot pivot_root
    mount umount2 move_mount mount_setattr fsopen fspick swapon swapoff quotactl quotactl_fd acct
    reboot kexec_load kexec_file_load init_module finit_module delete_module iopl ioperm vhangup syslog
    sethostname setdomainname settimeofday clock_settime
"""
# The referee cannot see what these do. Libraries fall back on older calls, as they do on an older kernel.
_HIDDEN = ("io_uring_setup", "openat2")
_NOT_YET_INVENTED = range(472, 512)

_HARMLESS_IOCTLS = (
    termios.TCGETS,
    termios.TIOCGWINSZ,
    termios.TIOCGPGRP,
    termios.FIONREAD,
    termios.FIONBIO,
    termios.FIOCLEX,
    termios.FIONCLEX,
)
_F_SETOWN_EX = 15
_PR_SET_DUMPABLE = 4
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 1, 2


class Unavailable(RuntimeError):
    """This machine cannot enforce the restrictions. The text gives the cause and the remedy."""


def restrict(scratch: str) -> Listener:
    """Returns the descriptor on which calls wait for the referee."""
    try:
        # Both libraries start a program when first used, so they are asked before anything is enforced.
        calls = _filter()
    except OSError as error:
        raise _no_seccomp(error) from error
    try:
        _restrict_files(scratch)
    except OSError as error:
        raise Unavailable(
            f"Landlock is not available ({error.strerror}). Use Linux 5.13 or later with landlock in "
            "/sys/kernel/security/lsm, and in a container a seccomp profile that allows it."
        ) from error
    try:
        _drop_capabilities()
        listener = calls.load()
    except OSError as error:
        raise _no_seccomp(error) from error
    assert listener is not None
    return listener


def hasten(listener: Listener) -> None:
    """From Linux 6.6 the caller hands its CPU straight to the referee, and gets it back in the same way."""
    with suppress(OSError):
        listener.set_flags(FdFlag.SYNC_WAKE_UP)


def _no_seccomp(error: OSError) -> Unavailable:
    return Unavailable(
        f"A seccomp filter cannot be installed ({error.strerror or error}). Use an x86-64 or ARM64 machine, "
        "outside any other sandbox that intercepts system calls."
    )


def _restrict_files(scratch: str) -> None:
    """Rights that an older kernel does not know are left out. The referee covers them all."""
    with Ruleset(handled_fs=_CHANGES | _DEVICES, handled_net=AccessNet.NONE, scoped=Scope.SIGNAL) as rules:
        rules.allow_path(scratch, _CHANGES)
        if os.path.isdir(files.SHM):  # for semaphores. The referee keeps the run to its own files there
            rules.allow_path(files.SHM, _CHANGES)
        for device in filter(os.path.exists, files.HARMLESS_DEVICES):
            rules.allow_path(device, AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV)
        rules.restrict()


def _drop_capabilities() -> None:
    """Root keeps only its access to files, so that it can read what the original read."""
    libc = ctypes.CDLL(None, use_errno=True)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    held = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable: the lower halves, then the upper
    libc.capget(header, held)
    kept = held[1] & (1 << _CAP_DAC_OVERRIDE | 1 << _CAP_DAC_READ_SEARCH)
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _filter() -> Filter:
    """For each call, the first rule that matches decides."""
    flags = FilterFlag.NEW_LISTENER
    if seccompy.flag_supported(flags | FilterFlag.WAIT_KILLABLE_RECV):
        flags |= FilterFlag.WAIT_KILLABLE_RECV  # or a signal would interrupt a call that is being looked at
    calls = Filter(flags=flags)

    for number in (*_HIDDEN, *_NOT_YET_INVENTED):
        calls.errno(number, errno.ENOSYS)
    # It is told that this worked. Otherwise the referee could no longer read its arguments.
    calls.errno("prctl", 0, args=[_is(0, _PR_SET_DUMPABLE)])

    for request in _HARMLESS_IOCTLS:
        calls.allow("ioctl", args=[_is(1, request)])
    calls.allow("flock", args=[ArgCmp(1, CmpOp.MASKED_EQ, 0, fcntl.LOCK_EX)])
    calls.allow("sendto", args={4: 0})  # to the address that it is connected to
    calls.allow("prlimit64", args={2: 0})  # it only reads the limit
    for command in (fcntl.F_SETOWN, _F_SETOWN_EX, fcntl.F_SETLEASE):
        calls.notify("fcntl", args=[_is(1, command)])
    calls.allow("fcntl")

    for name in (*files.OPENS, *files.CHANGES, *sockets.CALLS, *processes.CALLS, *_FORBIDDEN.split()):
        with suppress(ValueError):  # ARM64 lacks the older calls, such as open
            calls.notify(name)
    return calls


def _is(index: int, value: int) -> ArgCmp:
    """Compares an argument of C's type int."""
    return ArgCmp(index, CmpOp.MASKED_EQ, value, 0xFFFFFFFF)
