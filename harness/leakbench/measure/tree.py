"""The processes that descend from one root, their names, and which of them have crashed."""

import fcntl
import os
import re
import signal
import struct
from contextlib import suppress
from itertools import count, pairwise

import psutil
from msgspec import structs

from leakbench.measure import procfs, roles
from leakbench.model.series import MAIN, Process

# struct pidfd_info, from Linux 6.15: a mask first, the wait status last.
_PIDFD_INFO = struct.Struct("Q52xi")
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_POOL_WORKER = re.compile(r"^from multiprocessing\b|\bpopen_loky_posix$")


class Tree:
    """The root adopts orphans and is not itself measured. `main` is the command that it started.

    A job that leakbench did not start has no root.
    """

    def __init__(self, root: int | None, main: int) -> None:
        self.main = main
        self.processes: list[Process] = []
        self.unreplaced: dict[Process, int] = {}  # crashed workers with their return codes: see `note_deaths`
        self._root = root
        self._parents: dict[int, int] = {} if root else {main: 0}
        self._numbers = count(1)
        self._outsiders: set[int] = set()
        self._named: dict[int, Process] = {}
        self._workers: dict[int, Process] = {}  # at the last sample
        self._python: set[str] = set()
        self._pidfds: dict[int, int | None] = {}  # a pidfd outlives its process, and says how it ended

    def pids(self) -> list[int]:
        """Oldest first. Only processes that are new since the last call are looked up."""
        alive = set(map(int, filter(str.isdigit, os.listdir("/proc"))))  # psutil takes twice as long
        self._outsiders &= alive
        for pid in self._parents.keys() - alive:
            del self._parents[pid]
            self._named.pop(pid, None)
        new = {}
        for pid in sorted(alive - self._outsiders - self._parents.keys()):
            with suppress(psutil.Error):
                new[pid] = psutil.Process(pid).ppid()
        while ours := [pid for pid in new if new[pid] == self._root or new[pid] in self._parents]:
            self._parents.update((pid, new.pop(pid)) for pid in ours)
        # One whose parent has just died is about to be adopted, and is looked up again.
        self._outsiders.update(
            pid for pid, parent in new.items() if parent in new or parent in self._outsiders or not parent
        )
        return list(self._parents)

    def disown(self, pid: int) -> None:
        """For a process of leakbench's own that descends from the root."""
        self._outsiders.add(pid)
        self._parents.pop(pid, None)

    def living(self) -> dict[int, int]:
        """The parent that each had when it was first seen. Zombies are left out."""
        return {pid: self._parents[pid] for pid in self.pids() if procfs.zombie_status(pid) is None}

    def pid_of(self, name: str) -> int | None:
        return next((pid for pid, process in self._named.items() if process.name == name), None)

    def look_again(self, pid: int) -> Process:
        """Notes what it runs now, since a process can replace its program."""
        known = self.process(pid)
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            words, is_fork = process.cmdline(), procfs.is_a_fork(pid)
            if is_fork is None:
                return known
            forked = is_fork and pid != self.main
            now = structs.replace(known, forked=forked, pooled=forked or known.pooled)
            if words:  # one that is ending has none
                pooled = forked or any(_POOL_WORKER.search(word) for word in words)
                command, script = _as_text(process.name()), _as_text(_script(words))
                now = structs.replace(now, command=command, script=script, pooled=pooled)
                if pool := roles.pool_of(command, words, forked):
                    now = structs.replace(now, role=pool)
            self._revise(pid, now)
            if now.script and not known.script:
                self.note_role(pid, roles.rank_in(process.environ()))
        return self._named[pid]

    def note_role(self, pid: int, role: str) -> None:
        """A worker inherits the rank of its parent, but is no rank itself."""
        known, parent = self.process(pid), self._named.get(self._parents.get(pid, 0))
        is_inherited = known.pooled and parent is not None and parent.role == role
        if role and not (known.role or is_inherited):
            self._revise(pid, structs.replace(known, role=role))

    def _revise(self, pid: int, now: Process) -> None:
        known = self._named[pid]
        if now != known:
            self._named[pid] = now
            self.processes[:] = [now if process is known else process for process in self.processes]

    def process(self, pid: int) -> Process:
        if pid not in self._named:
            command = "?"
            with suppress(psutil.Error):
                command = _as_text(psutil.Process(pid).name())
            name = MAIN if pid == self.main else f"worker {next(self._numbers)}"
            parent = self._named.get(self._parents.get(pid, 0))
            forked = pid != self.main and bool(procfs.is_a_fork(pid))
            self._named[pid] = Process(name, parent.name if parent else None, command, "", forked, forked)
            self.processes.append(self._named[pid])
        return self._named[pid]

    def note_deaths(self, python: set[str]) -> None:
        """Called for each sample, with the names of the Python processes.

        A worker that crashed leaks nothing more, which must not pass for a clean result. One that the
        workload replaces is no concern of ours.
        """
        workers = {pid: self.process(pid) for pid in self.pids() if pid != self.main}
        self._python |= python
        for pid, pidfd in list(self._pidfds.items()):
            worker, waited_for = self._workers[pid], pid not in workers
            status = _reaped_status(pidfd) if waited_for else procfs.zombie_status(pid)
            if status is not None or waited_for:
                self._forget(pid)
            returncode = os.waitstatus_to_exitcode(status or 0)
            # SIGTERM is how pools end their workers, and a tool such as ffmpeg is ended in any way at all.
            if returncode not in (0, -signal.SIGTERM) and (worker.name in self._python or not waited_for):
                self.unreplaced[worker] = returncode
        new = workers.keys() - self._workers.keys()
        roles = {self._role(workers[pid]) for pid in new}
        self.unreplaced = {
            ended: code for ended, code in self.unreplaced.items() if self._role(ended) not in roles
        }
        for pid in new:
            self._pidfds[pid] = None
            with suppress(OSError, AttributeError):  # an older kernel, or a Python built for one
                self._pidfds[pid] = os.pidfd_open(pid)
        self._workers = workers

    def close(self) -> None:
        for pid in list(self._pidfds):
            self._forget(pid)

    def _role(self, worker: Process) -> tuple[str | None, str]:
        """All Python workers of one parent are alike: PyTorch's rename themselves only after they start."""
        is_python = worker.name in self._python or worker.command.startswith("python")
        return worker.parent, "python" if is_python else worker.command

    def _forget(self, pid: int) -> None:
        if (pidfd := self._pidfds.pop(pid)) is not None:
            os.close(pidfd)


def _as_text(name: str) -> str:
    """The kernel cuts a name at 15 bytes, even in the middle of a character."""
    return os.fsencode(name).decode(errors="replace")


def _script(words: list[str]) -> str:
    """The script or module that a Python command runs. Other arguments may be private, and are left out."""
    if not os.path.basename(words[0]).startswith("python"):
        return ""
    for before, word in pairwise(words):
        if word in ("-c", "-"):
            break
        if not word.startswith("-") and before not in ("-X", "-W"):
            return os.path.basename(word)
    return ""


def _reaped_status(pidfd: int | None) -> int | None:
    if pidfd is not None:
        with suppress(OSError):
            info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            mask, status = _PIDFD_INFO.unpack(info)
            return int(status) if mask & _PIDFD_INFO_EXIT else None
    return None
