"""Gets the agent into each Python process of a running job, and notes what stands in the way."""

import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from leakbench.measure import copies, procfs
from leakbench.measure.agents import Agents
from leakbench.measure.containment import INSIDE
from leakbench.measure.tree import Tree
from leakbench.model.series import Obstacle, Series, Unattached
from leakbench.watch.attach.program import Blocked, Python, python_in
from leakbench.watch.attach.ways import pending_call_command, remote_exec_command

# A younger process may still be starting its interpreter, or may be a helper that is about to end.
_YOUNGEST_S = 1
# The agent has this long to load before the main thread is asked again, and twice as long each further time.
_LOADING_S = 3
_MOST_TRIES = 4
# A main thread that has not taken the call after this long is said to be asleep. It may still take it later.
_WAKING_S = 2
_MOST_AT_ONCE = 8


class _Visit:
    """The attempts on one process."""

    def __init__(self, pid: int, python: Python, address: str) -> None:
        self.unattached: Unattached | None = None
        self.is_over = False
        self._pid = pid
        self._python = python
        self._address = address
        self._tries = 0
        self._asked_at = self._begun_at = 0.0
        # It has a private folder of its own, since Python 3.14 complains if a script has gone when it is due.
        self._script = Path(tempfile.mkdtemp(prefix="leakbench-"), "attach.py")
        self._ticket = self._script.with_suffix("")
        self._failure = self._script.with_suffix(".failed")
        self._script.write_text(self._source())
        self._command: subprocess.Popen[str] | None = None
        self._is_by_remote_exec = False

    @property
    def is_asking(self) -> bool:
        return self._command is not None

    def _source(self) -> str:
        """Python runs it among the variables of the job's main module, so it must neither use nor add any."""
        arguments = str(self._ticket), self._address, str(INSIDE / "leakbench_agent")
        file = INSIDE / "leakbench_attach.py"
        text = file.read_text() + f"begin(*{arguments!a})"
        builtins = "__import__('builtins')"
        return f"{builtins}.exec({builtins}.compile({text!a}, {str(file)!a}, 'exec'), {{}})"

    def advance(self, tree: Tree) -> None:
        now = time.monotonic()
        if self._command:
            self._hear_the_command(self._command)
        elif self._failure.exists():
            self._give_up(Unattached(Obstacle.FAILED, self._failure.read_text(errors="replace")[:200]))
        elif not self._asked_at:
            self._ask(tree)
        elif self._ticket.exists():
            if now - self._asked_at > _WAKING_S:
                self.unattached = Unattached(Obstacle.ASLEEP)
        elif not self._begun_at:
            self._begun_at, self.unattached = now, None
        elif now - self._begun_at > _LOADING_S * 2**self._tries:
            self._try_again("its main thread was always in the middle of an import")

    def _ask(self, tree: Tree) -> None:
        program = self._python.remote_exec
        self._is_by_remote_exec = program is not None and self._tries == 0
        try:
            if program and self._is_by_remote_exec:
                argv = remote_exec_command(self._pid, program, self._script)
            else:
                argv = pending_call_command(self._pid, self._python, self._script)
        except Blocked as blocked:
            self._give_up(Unattached(blocked.obstacle, blocked.detail))
            return
        self._ticket.touch()
        self._command = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
        tree.disown(self._command.pid)

    def _hear_the_command(self, command: subprocess.Popen[str]) -> None:
        if command.poll() is None:
            return
        said, self._command = command.communicate()[1].strip(), None
        self._asked_at = time.monotonic()
        if command.returncode == 0:
            return
        self._ticket.unlink(missing_ok=True)
        if "Remote debugging is not enabled" in said:
            self._give_up(Unattached(Obstacle.DEBUGGING_OFF))
        else:
            self._try_again(said.rpartition("\n")[2][:200] or "it did not stop in time")

    def _try_again(self, why: str) -> None:
        self._tries += 1
        self._asked_at = self._begun_at = 0
        if self._tries >= _MOST_TRIES:
            self._give_up(Unattached(Obstacle.FAILED, why))

    def _give_up(self, unattached: Unattached) -> None:
        self.unattached, self.is_over = unattached, True

    def close(self) -> None:
        """Without its ticket, a call that is still pending does nothing."""
        if self._command:
            with suppress(subprocess.TimeoutExpired):  # it must never be ended in the middle of its work
                self._command.communicate(timeout=_WAKING_S)
        if self._is_by_remote_exec and self._ticket.exists():
            self._script.write_text("")
            self._ticket.unlink(missing_ok=True)
        else:
            shutil.rmtree(self._script.parent, ignore_errors=True)


class Visits:
    def __init__(self, series: Series, tree: Tree, agents: Agents) -> None:
        self._series = series
        self._tree = tree
        self._agents = agents
        self._visits: dict[int, _Visit] = {}  # by pid: those that are under way
        self._examined: dict[int, str] = {}  # by pid: the program that it ran then

    @property
    def are_under_way(self) -> bool:
        """Whether an agent is about to arrive."""
        return any(visit.unattached is None for visit in self._visits.values())

    def advance(self) -> None:
        """It never waits for the job."""
        self._agents.listen(0)
        living = self._tree.living()
        self._examined = {pid: program for pid, program in self._examined.items() if pid in living}
        for pid in living:
            is_crowded = sum(visit.is_asking for visit in self._visits.values()) >= _MOST_AT_ONCE
            if not (self._agents.has(pid) or pid in self._visits or is_crowded):
                self._begin(pid)
            if pid in self._visits and not self._agents.has(pid):
                self._visits[pid].advance(self._tree)
                self._note(pid, self._visits[pid].unattached)
        for pid, visit in list(self._visits.items()):
            if self._agents.has(pid):
                self._welcome(pid)
            if self._agents.has(pid) or visit.is_over or pid not in living:
                self._visits.pop(pid).close()

    def close(self) -> None:
        for visit in self._visits.values():
            visit.close()

    def _begin(self, pid: int) -> None:
        """A process is looked at again only if it has replaced its program."""
        program = procfs.program(pid)
        if self._examined.get(pid) == program or copies.is_a_copy(pid):
            return
        if procfs.age_s(pid) < _YOUNGEST_S:
            return
        self._examined[pid] = program
        try:
            if python := python_in(pid):
                self._visits[pid] = _Visit(pid, python, self._agents.address)
        except Blocked as blocked:
            self._note(pid, Unattached(blocked.obstacle, blocked.detail))

    def _note(self, pid: int, unattached: Unattached | None) -> None:
        name = self._tree.process(pid).name
        if unattached:
            self._series.unattached[name] = unattached
        else:
            self._series.unattached.pop(name, None)

    def _welcome(self, pid: int) -> None:
        """The process is judged from here on, since what was read from outside has other counters."""
        self._note(pid, None)
        for sample in self._series.samples:
            sample.seen.pop(self._tree.process(pid).name, None)
