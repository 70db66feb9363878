"""Sends requests to the agents of a watched job."""

from collections.abc import Callable, Collection

from msgspec import Struct

from leakbench.measure.agents import Agents
from leakbench.measure.protocol import Reply, Request
from leakbench.measure.tree import Tree
from leakbench.watch.attached import Attached
from leakbench.watch.job import Job

_PATIENCE_S = 15
_PATIENCE_AT_THE_END_S = 1


class JobAgents(Struct, frozen=True):
    """An answer can take seconds, and signals are passed on to the job meanwhile."""

    connections: Agents
    tree: Tree
    job: Job | Attached

    def ask(self, request: Request[Reply], patience_s: float) -> dict[int, Reply]:
        """Asks every process. The replies are by pid."""
        return self.connections.ask(request, self.tree.pids(), patience_s, lambda: self.job.wait(0))

    def pids_of(self, names: Collection[str]) -> dict[int, str]:
        return {pid: name for name in names if (pid := self.tree.pid_of(name))}

    def ask_these(
        self,
        names: Collection[str],
        request: Request[Reply],
        patience_s: float,
        guard: Callable[[], None],
    ) -> dict[str, Reply]:
        """The replies are by name. `guard` is called again and again until they have come."""

        def meanwhile() -> None:
            self.job.wait(0)
            guard()

        pids = self.pids_of(names)
        replies = self.connections.ask(request, pids, patience_s, meanwhile)
        return {pids[pid]: reply for pid, reply in replies.items()}

    def attempt(
        self, names: Collection[str], request: Request[Reply]
    ) -> tuple[dict[str, Reply], dict[str, str]]:
        """For the requests of `--explain`: the replies, and why it failed in the other processes."""
        patience_s = _PATIENCE_AT_THE_END_S if self.job.is_ending else _PATIENCE_S
        pids = self.pids_of(names)
        replies = self.ask_these(names, request, patience_s, lambda: None)
        return replies, {pids[pid]: why for pid, why in self.connections.failures.items() if pid in pids}
