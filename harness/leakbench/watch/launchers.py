"""Finds out whether the job runs outside the watched processes, which then only wait for it.

A *client* is a process that hands a command to a daemon or to another machine. It is the job's launcher if
the watched processes spend much of the run doing nothing but wait for it.
"""

import os
import re
import socket
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

import psutil
from msgspec import Struct

from leakbench.measure import procfs
from leakbench.measure.census.progress import work_s
from leakbench.measure.tree import Tree
from leakbench.model.series import Reading
from leakbench.wording import printable

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_OPTIONS_WITH_A_VALUE = {"-X", "-W", "-o"}

# These have a daemon or another machine run a command.
_LAUNCHERS = {"srun", "sbatch", "qsub", "qrsh", "bsub", "jsrun", "aprun", "ssh", "systemd-run"}
# So do these, when they are given one of the verbs.
_LAUNCHERS_WITH_VERBS = {
    "docker",
    "docker-compose",
    "podman",
    "nerdctl",
    "kubectl",
    "oc",
    "lxc",
    "incus",
    "flux",
}
_LAUNCHING_VERBS = {"run", "exec", "start", "attach", "up", "rsh", "submit", "batch"}
# With one of these, ssh is a tunnel or carries files.
_NO_REMOTE_JOB = re.compile(r"-[46ACfgnqTv]*[NW]\w*|--server|sftp|git-(upload|receive)-pack")

# A process that only waits stays under both. `subprocess.run` with a timeout polls 20 times a second.
_IDLE_CORES, _IDLE_WAKEUPS_PER_S = 0.02, 30
# Python that runs elsewhere for this share of the run is a part of the job that was not measured.
_JOB_SHARE = 0.25
# The time between two looks is this share of the run, within these bounds.
_GAP_SHARE, _SHORTEST_GAP_S, _LONGEST_GAP_S = 1 / 16, 0.25, 5
_STANDARD_STREAMS = 3


class Command(Struct, frozen=True):
    """It may hold secrets, so nothing of it but `name` is ever stored."""

    program: str  # the script, module or text that an interpreter runs, or else the executable
    name: str  # the same, but never a program's text
    is_python: bool
    arguments: tuple[str, ...]  # the program's own

    @classmethod
    def of(cls, words: Sequence[str]) -> "Command":
        executable = os.path.basename(words[0])
        is_python = bool(_PYTHON.fullmatch(executable))
        if is_python or executable in _SHELLS:
            for index, (before, word) in enumerate(pairwise(words)):
                arguments = tuple(words[index + 2 :])
                if word == "-" or (before.startswith("-") and before.endswith("c")):
                    return cls(word, executable, is_python, arguments)
                if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE:
                    script = os.path.basename(word)
                    return cls(script, script, is_python, arguments)
        return cls(executable, executable, is_python, tuple(words[1:]))

    @property
    def is_a_known_launcher(self) -> bool:
        if self.name == "ssh":
            return not any(map(_NO_REMOTE_JOB.fullmatch, self._words))
        if self.name in _LAUNCHERS_WITH_VERBS:
            return not _LAUNCHING_VERBS.isdisjoint(self.arguments)
        return self.name in _LAUNCHERS

    @property
    def names_a_script(self) -> bool:
        return any(word.endswith(".py") for word in self._words)

    @property
    def names_a_python_command(self) -> bool:
        """Whether its arguments hold an interpreter, and something for that to run."""
        has_a_program = self.names_a_script or not self._words.isdisjoint(("-m", "-c"))
        return has_a_program and any(map(_PYTHON.fullmatch, self._words))

    @property
    def names_a_job(self) -> bool:
        return self.names_a_script or self.names_a_python_command

    def asks_for(self, other: "Command") -> bool:
        """Whether its arguments name what the other runs."""
        return other.program in self.arguments or other.program in self._words

    @property
    def _words(self) -> set[str]:
        """Of its arguments, without folders. A command may be passed as one argument, as it is to ssh."""
        return {os.path.basename(word.strip("'\";")) for text in self.arguments for word in text.split()}


class Member(Struct, frozen=True, kw_only=True):
    """One of the watched processes, at one look."""

    pid: int
    parent: int
    command: Command
    is_python: bool
    is_busy: bool  # since the last look


class _Call(Struct):
    """A process that may be a client, for as long as it runs one command."""

    command: Command
    waited_s: float = 0  # for it, by all the watched processes
    runs_inside: bool = False  # what it was asked to run has been seen among them
    runs_outside: bool = False  # or has been seen elsewhere on this machine


class Waiting:
    """Adds up how long the watched processes have worked, and how long they have waited for each client."""

    def __init__(self, argv: Sequence[str] = ()) -> None:
        self.time_s = 0.0
        self._started = Command.of(argv) if argv else None
        self._calls: dict[tuple[int, Command], _Call] = {}
        self._worked_s = 0.0
        self._has_seen_python = False

    @property
    def launcher(self) -> str:
        """Its short name, or nothing if the job runs in the watched processes."""
        if not self.time_s:  # it has ended before the first look, as `sbatch` and `docker run -d` do
            return self._started.name if self._started and self._started.is_a_known_launcher else ""
        for_jobs_s: dict[str, float] = defaultdict(float)
        for call in self._calls.values():
            command = call.command
            if call.runs_inside:
                continue
            if command.names_a_job:
                for_jobs_s[command.name] += call.waited_s
                is_the_launcher = for_jobs_s[command.name] >= _JOB_SHARE * self.time_s
            elif command.is_a_known_launcher:  # it is an errand, unless it outlasts all the work
                is_the_launcher = call.waited_s > max(self._worked_s, _JOB_SHARE * self.time_s)
            else:  # a download looks the same, so the run must consist of nothing else
                is_the_launcher = not self._has_seen_python and call.waited_s > self.time_s / 2
            if is_the_launcher:
                return printable(command.name)
        return ""

    def note(self, time_s: float, members: Sequence[Member]) -> None:
        """`members` begin with the command that was started, and a parent comes before its children."""
        gap_s, self.time_s = time_s - self.time_s, time_s
        has_python = any(member.is_python for member in members)
        self._has_seen_python |= has_python
        running = [(member, member.command) for member in members]
        # A script may end by replacing itself with a program that waits, such as `nc`.
        if self._started and self._started != members[0].command:
            running.insert(0, (members[0], self._started))

        calls = {key: call for key, call in self._calls.items() if call.waited_s}
        waited_for = []
        for member, command in running:
            key = member.pid, command
            calls[key] = self._calls.get(key) or _Call(command)
            if _is_waited_for(calls[key], member, members):
                waited_for.append(calls[key])
        self._calls = calls

        if waited_for:  # a launcher may have wrappers and helpers, and the time counts once
            known = [call for call in waited_for if call.command.is_a_known_launcher]
            (known or waited_for)[0].waited_s += gap_s
        elif has_python or any(member.is_busy for member in members):
            self._worked_s += gap_s


class Launchers:
    """Looks at the tree now and then, and tells `Waiting` what each process is doing."""

    def __init__(self, tree: Tree, argv: Sequence[str] = ()) -> None:
        self._tree = tree
        self._waiting = Waiting(argv)
        self._earlier: dict[str, Reading] = {}

    @property
    def name(self) -> str:
        return self._waiting.launcher

    def look(self, time_s: float, seen: Mapping[str, Reading]) -> None:
        gap_s = time_s - self._waiting.time_s
        if self._earlier and gap_s < min(max(_SHORTEST_GAP_S, _GAP_SHARE * time_s), _LONGEST_GAP_S):
            return
        members, readings = [], {}
        for pid, parent in self._tree.living().items():
            name = self._tree.process(pid).name
            if name not in seen or not (words := procfs.command_line(pid)):
                continue
            earlier = self._earlier.get(name, {})
            readings[name] = earlier | seen[name]  # an agent does not answer at every sample
            command = Command.of(words)
            members.append(
                Member(
                    pid=pid,
                    parent=parent,
                    command=command,
                    is_python=command.is_python or "modules" in readings[name],
                    is_busy=_is_busy(earlier, readings[name], gap_s),
                )
            )
        if members and members[0].pid == self._tree.main:
            self._earlier = readings
            self._waiting.note(time_s, members)


def _is_busy(earlier: Reading, reading: Reading, gap_s: float) -> bool:
    wakeups = reading.get("wakeups", 0) - earlier.get("wakeups", 0)
    return work_s(reading) - work_s(earlier) > _IDLE_CORES * gap_s or wakeups > _IDLE_WAKEUPS_PER_S * gap_s


def _is_waited_for(call: _Call, client: Member, members: Sequence[Member]) -> bool:
    command = call.command
    is_suspect = command.is_a_known_launcher or command.names_a_job
    if not is_suspect and any(member.is_python for member in members):
        return False
    # The client's own forks have its command, and its ancestors have handed that down to it.
    others = [member for member in members if member.command != command]
    ancestors = _ancestors(client, members)
    call.runs_inside |= any(command.asks_for(other.command) for other in others if other.pid not in ancestors)
    if call.runs_inside or any(other.is_busy for other in others):
        return False
    if command.is_a_known_launcher:
        return True
    if command.names_a_job and not call.runs_outside:
        call.runs_outside = _has_started_outside(command, client.pid, members)
    if call.runs_outside:
        return True

    # The job may be out of sight, or this may be an idle job.
    if client.is_busy or any(_is_listening(member.pid) for member in members):
        return False
    if any(other.is_python and other.pid not in ancestors for other in others):
        return False
    if client.is_python:
        return command.names_a_python_command
    return command.names_a_job or _is_connected(client.pid)


def _ancestors(member: Member, members: Sequence[Member]) -> set[int]:
    ancestors = {member.parent}
    for other in reversed(members):
        if other.pid in ancestors:
            ancestors.add(other.parent)
    return ancestors


def _has_started_outside(command: Command, pid: int, members: Sequence[Member]) -> bool:
    """Whether a Python that is younger than the client, and is not watched, runs what it asks for."""
    age_s = procfs.age_s(pid)
    for other in set(psutil.pids()) - {os.getpid(), *(member.pid for member in members)}:
        if procfs.age_s(other) <= age_s and (words := procfs.command_line(other)):
            running = Command.of(words)
            if running.is_python and command.asks_for(running):
                return True
    return False


def _is_connected(pid: int) -> bool:
    """Whether it has a socket beside its streams."""
    with suppress(psutil.Error):
        connections = psutil.Process(pid).net_connections("all")
        return any(connection.fd >= _STANDARD_STREAMS for connection in connections)
    return False


def _is_listening(pid: int) -> bool:
    """A server is a job of its own. Only the listening end of a Unix socket has an address."""
    with suppress(psutil.Error):
        for connection in psutil.Process(pid).net_connections("all"):
            is_bound = connection.family == socket.AF_UNIX and connection.laddr
            if connection.status == psutil.CONN_LISTEN or is_bound:
                return True
    return False
