"""Which files a sandboxed run may change: those in its scratch folder, and those that it made in /dev/shm."""

import os
import re
import stat
from dataclasses import dataclass

from leakbench.measure.sandbox import processes
from leakbench.measure.sandbox.call import Call, Refused, RefusedQuietly

SHM = "/dev/shm"
HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_TRIED_IN_PASSING = re.compile(
    r"/__pycache__(/|$)"
    r"|^/dev/(nvidia|char/|dri/|kfd|dxg)"  # the search for a GPU
    r"|^/dev/tty$"  # a shell's search for a terminal, which the run does not have
    r"|^/var/lib/libuuid/"
)
_OWN_PROC_FOLDER = re.compile(r"^/(proc/self|proc/thread-self|dev(?=/fd/))(?=/)")
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_OPENS_TO_CHANGE = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_IOCTL_ONLY_READS = 2  # in the two highest bits of a request


@dataclass(frozen=True)
class Operand:
    """Where a call names a file. The numbers are positions among its arguments."""

    path: int | None = None  # without one, the file is the descriptor's
    descriptor: int | None = None  # of the folder from which a relative path starts
    flags: int | None = None  # which may hold AT_SYMLINK_NOFOLLOW
    follows_links: bool = True
    creates: bool = False
    removes: bool = False


def _new(path: int, descriptor: int | None = None) -> Operand:
    return Operand(path, descriptor, follows_links=False, creates=True)


def _removed(path: int, descriptor: int | None = None) -> Operand:
    return Operand(path, descriptor, follows_links=False, removes=True)


# The flags of these calls come straight after the path.
OPENS = {"open": Operand(0), "openat": Operand(1, 0)}
CHANGES: dict[str, list[Operand]] = {
    "creat": [Operand(0, creates=True)],
    "mkdir": [_new(0)],
    "mkdirat": [_new(1, 0)],
    "mknod": [_new(0)],
    "mknodat": [_new(1, 0)],
    "symlink": [_new(1)],
    "symlinkat": [_new(2, 1)],
    "link": [Operand(0), _new(1)],
    "linkat": [Operand(1, 0), _new(3, 2)],
    "rename": [_removed(0), _new(1)],
    "renameat": [_removed(1, 0), _new(3, 2)],
    "renameat2": [_removed(1, 0), _new(3, 2)],
    "unlink": [_removed(0)],
    "unlinkat": [_removed(1, 0)],
    "rmdir": [_removed(0)],
    "truncate": [Operand(0)],
    "chmod": [Operand(0)],
    "fchmod": [Operand(descriptor=0)],
    "fchmodat": [Operand(1, 0)],
    "fchmodat2": [Operand(1, 0, flags=3)],
    "chown": [Operand(0)],
    "lchown": [Operand(0, follows_links=False)],
    "fchown": [Operand(descriptor=0)],
    "fchownat": [Operand(1, 0, flags=4)],
    "utime": [Operand(0)],
    "utimes": [Operand(0)],
    "futimesat": [Operand(1, 0)],
    "utimensat": [Operand(1, 0, flags=3)],
    "setxattr": [Operand(0)],
    "lsetxattr": [Operand(0, follows_links=False)],
    "fsetxattr": [Operand(descriptor=0)],
    "setxattrat": [Operand(1, 0, flags=2)],
    "removexattr": [Operand(0)],
    "lremovexattr": [Operand(0, follows_links=False)],
    "fremovexattr": [Operand(descriptor=0)],
    "removexattrat": [Operand(1, 0, flags=2)],
    "file_setattr": [Operand(1, 0, flags=4)],
    "flock": [Operand(descriptor=0)],
    "ioctl": [Operand(descriptor=0)],
}


class Files:
    def __init__(self, scratch: str) -> None:
        self.made_in_shm: set[str] = set()
        self._scratch = os.path.realpath(scratch)
        self._shm = os.path.realpath(SHM)

    def check(self, call: Call) -> None:
        if call.name in OPENS:
            self._check_open(call, OPENS[call.name])
            return
        if call.name == "ioctl" and (call.arguments[1] >> 30) & 3 == _IOCTL_ONLY_READS:
            return
        for operand in CHANGES[call.name]:
            path = _path_of(call, operand)
            if call.name.startswith("mkdir") and os.path.lexists(path):
                continue  # os.makedirs expects to hear that it exists
            # These stand for the user's own working and temporary folders, once the script runs by itself.
            if operand.removes and path in (f"{self._scratch}/work", f"{self._scratch}/tmp"):
                raise Refused("remove its whole working or temporary folder")
            self.check_change(path, f"call {call.name} on", operand.creates)

    def check_change(self, path: str, action: str, creates: bool = False) -> None:
        if path.startswith((self._scratch + "/", "/memfd:")):
            return
        if _is_in_own_proc_folder(path):
            if "/fd/" in path:  # a descriptor that leads to no file: a pipe or a socket
                return
            raise RefusedQuietly  # a setting, such as a thread's name
        if path.startswith(self._shm + "/"):
            entry = os.path.join(self._shm, os.path.relpath(path, self._shm).partition("/")[0])
            if entry in self.made_in_shm:
                return
            if not os.path.lexists(entry):
                if creates and entry == path:
                    self.made_in_shm.add(entry)
                return
        if _TRIED_IN_PASSING.search(path):
            raise RefusedQuietly
        raise Refused(f"{action} {path}")

    def _check_open(self, call: Call, operand: Operand) -> None:
        assert operand.path is not None
        flags = call.integer(operand.path + 1)
        written = _as_written(call, operand)
        if flags & (_OPENS_TO_CHANGE | os.O_CREAT):
            action = "write to"
        elif _is_a_stream(written):
            action = "read from"
        else:
            return
        path = os.path.realpath(written)
        # Opening /dev/shm itself makes a file that has no name.
        if path not in (*HARMLESS_DEVICES, self._shm):
            self.check_change(path, action, creates=bool(flags & os.O_CREAT))


def _is_in_own_proc_folder(path: str) -> bool:
    """Here /dev/stdout leads to the keeper's folder. Its output is the same pipe as the run's."""
    folder = re.match(r"/proc/(\d+)/", path)
    return folder is not None and (int(folder[1]) == os.getpid() or processes.is_own(int(folder[1])))


def _is_a_stream(path: str) -> bool:
    """What is read from a pipe or a device is lost to the program that it was meant for."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def absolute(call: Call, path: str, descriptor: int = _AT_FDCWD) -> str:
    """A path that leads the keeper to the file that `path` means to the caller."""
    caller = f"/proc/{call.thread}"
    start = f"{caller}/cwd" if descriptor == _AT_FDCWD else f"{caller}/fd/{descriptor}"
    if not path:
        return start
    return os.path.join(start, _OWN_PROC_FOLDER.sub(caller, path))


def _as_written(call: Call, operand: Operand) -> str:
    path = "" if operand.path is None else call.text(operand.path)
    return absolute(call, path, _AT_FDCWD if operand.descriptor is None else call.integer(operand.descriptor))


def _path_of(call: Call, operand: Operand) -> str:
    written = _as_written(call, operand)
    follows_links = operand.follows_links
    if operand.flags is not None and call.integer(operand.flags) & _AT_SYMLINK_NOFOLLOW:
        follows_links = False
    is_a_descriptor = re.fullmatch(r"/proc/\d+/(cwd|fd/\d+)", written)
    if follows_links or is_a_descriptor:
        return os.path.realpath(written)
    folder, name = os.path.split(written.rstrip("/") or "/")
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))
