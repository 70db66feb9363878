"""Finds out whether the job runs outside the watched processes, which then only wait for it.

A *client* is a process that hands a command to a daemon or to another machine. It is the job's launcher if
the watched processes spend much of the run doing nothing but wait for it.
"""

import os
import socket
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import psutil
from msgspec import Struct

from leakbench.measure import procfs
from leakbench.measure.series import Reading
from leakbench.measure.tree import Tree
from leakbench.watch.commands import Command
from leakbench.wording import printable

# Processes that only wait, or poll a few times a second, use less than this share of a core.
_IDLE_CORES = 0.02
# The share of the run that must go to waiting. A shell script may prepare for long, but a Python program that
# works for half of the time is itself the job.
_SCRIPT_SHARE, _PYTHON_SHARE = 0.25, 0.5
# A call from Python is an errand, unless it takes this share of the run or this long.
_ERRAND_SHARE, _ERRAND_S = 0.25, 10
# The time between two looks is this share of the run, within these bounds.
_GAP_SHARE, _SHORTEST_GAP_S, _LONGEST_GAP_S = 1 / 16, 0.25, 5
_STANDARD_STREAMS = 3


class _Call(Struct):
    """One client, for as long as it lives."""

    name: str
    from_python: bool
    waited_s: float = 0  # for it, by all the watched processes
    runs_inside: bool = False  # what it was asked to run has been seen among them
    runs_outside: bool = False  # or has been seen elsewhere on this machine


class Launchers:
    def __init__(self, tree: Tree, argv: Sequence[str] = ()) -> None:
        self._tree = tree
        self._command = Command.of(argv) if argv else None
        self._calls: dict[tuple[int, Command], _Call] = {}
        self._waited_s: Counter[tuple[str, bool]] = Counter()  # for ended calls, by name and `from_python`
        self._work_us: dict[int, int] = {}
        self._agent_us: dict[int, int] = {}
        self._time_s = 0.0

    @property
    def name(self) -> str:
        """The launcher's short name, or nothing if the job runs in the watched processes."""
        if not self._time_s:  # it has ended before the first look, as `sbatch` and `docker run -d` do
            return self._command.name if self._command and self._command.is_a_known_launcher else ""
        waited_s = self._waited_s + self._sum_up(self._calls.values())
        for (name, from_python), seconds in waited_s.most_common():
            if seconds >= (_PYTHON_SHARE if from_python else _SCRIPT_SHARE) * self._time_s:
                return printable(name)
        return ""

    def look(self, time_s: float, seen: Mapping[str, Reading]) -> None:
        gap_s = time_s - self._time_s
        if self._time_s and gap_s < min(max(_SHORTEST_GAP_S, _GAP_SHARE * time_s), _LONGEST_GAP_S):
            return
        parents = self._tree.living()
        commands = {pid: command for pid in parents if (command := _command_of(pid))}
        if not commands:
            return
        self._time_s = time_s
        cores = {pid: work_s / gap_s for pid, work_s in self._work_s(commands, seen).items()}
        calls, waited_for = {}, {}
        for pid, command in commands.items():
            if not _may_be_a_client(command):
                continue
            ancestors = _ancestors(pid, parents)
            from_python = any(commands[other].is_python for other in ancestors & commands.keys())
            call = calls[pid, command] = self._calls.pop((pid, command), _Call(command.name, from_python))
            if not call.runs_inside and self._is_waited_for(pid, call, commands, ancestors, cores):
                waited_for[call.name] = call  # srun forks a helper, and the time counts once
        self._waited_s += self._sum_up(self._calls.values())
        self._calls = calls
        for call in waited_for.values():
            call.waited_s += gap_s

    def _sum_up(self, calls: Collection[_Call]) -> Counter[tuple[str, bool]]:
        waited_s: Counter[tuple[str, bool]] = Counter()
        for call in calls:
            is_an_errand = call.from_python and call.waited_s < min(_ERRAND_S, _ERRAND_SHARE * self._time_s)
            if not (call.runs_inside or is_an_errand):
                waited_s[call.name, call.from_python] += call.waited_s
        return waited_s

    def _work_s(self, pids: Collection[int], seen: Mapping[str, Reading]) -> dict[int, float]:
        """The CPU time of each since the last look, without its agent's."""
        earlier, agent_us, self._work_us, self._agent_us = self._work_us, self._agent_us, {}, {}
        for pid in pids:
            reading = seen.get(self._tree.process(pid).name, {})
            self._agent_us[pid] = reading.get("agent_cpu_us", agent_us.get(pid, 0))
            self._work_us[pid] = reading.get("cpu_us", 0) - self._agent_us[pid]
        return {pid: max(0, work_us - earlier.get(pid, 0)) / 1e6 for pid, work_us in self._work_us.items()}

    def _is_waited_for(
        self,
        pid: int,
        call: _Call,
        commands: Mapping[int, Command],
        ancestors: Collection[int],
        cores: Mapping[int, float],
    ) -> bool:
        client = commands[pid]
        others = [other for other in commands if commands[other] != client]
        if any(client.asks_for(commands[other]) for other in others if other not in ancestors):
            call.runs_inside = True
            return False
        if sum(cores[other] for other in others) > _IDLE_CORES:
            return False
        if client.is_a_known_launcher:
            return True
        if not call.runs_outside and (client.names_python or client.names_a_script):
            call.runs_outside = _has_started_outside(pid, client, commands.keys())
        if call.runs_outside:
            return True
        # Its daemon may be on another machine. All that shows then is an idle process with a connection.
        has_python = any(command.is_python for command in commands.values())
        if cores[pid] > _IDLE_CORES or (has_python and not client.names_python):
            return False
        return _is_connected(pid) and not any(map(_is_listening, commands))


def _may_be_a_client(command: Command) -> bool:
    return (
        command.is_a_known_launcher or not command.is_python or command.names_python or command.names_a_script
    )


def _command_of(pid: int) -> Command | None:
    words = procfs.command_line(pid)
    return Command.of(words) if words else None


def _ancestors(pid: int, parents: Mapping[int, int]) -> set[int]:
    ancestors: set[int] = set()
    while (pid := parents.get(pid, 0)) and pid not in ancestors:
        ancestors.add(pid)
    return ancestors


def _has_started_outside(pid: int, client: Command, watched: Collection[int]) -> bool:
    """Whether a process that is younger than the client, and is not watched, runs what it asks for."""
    age_s = procfs.age_s(pid)
    for other in set(psutil.pids()) - {*watched, os.getpid()}:
        if procfs.age_s(other) > age_s or not (command := _command_of(other)):
            continue
        if (command.is_python and client.asks_for(command)) or client.ends_with(command):
            return True
    return False


def _is_connected(pid: int) -> bool:
    """Whether it has a socket beside its streams and its agent's."""
    with suppress(psutil.Error):
        for connection in psutil.Process(pid).net_connections("all"):
            is_an_agents = connection.type == socket.SOCK_SEQPACKET
            if connection.fd >= _STANDARD_STREAMS and not is_an_agents:
                return True
    return False


def _is_listening(pid: int) -> bool:
    """A server is a job of its own. Only the listening end of a Unix socket has an address."""
    with suppress(psutil.Error):
        for connection in psutil.Process(pid).net_connections("all"):
            is_bound = connection.family == socket.AF_UNIX and connection.laddr
            if connection.status == psutil.CONN_LISTEN or is_bound:
                return True
    return False
