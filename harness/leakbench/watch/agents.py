"""Sends requests to the agents of a watched job."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from msgspec import Struct

from leakbench.measure import copies
from leakbench.measure.agents import Agents
from leakbench.measure.tree import Tree
from leakbench.watch.job import Job

_PATIENCE_S = 15
_PATIENCE_AT_THE_END_S = 1


class Line(Struct, frozen=True):
    """An answer can take seconds, and signals are passed on to the job meanwhile."""

    agents: Agents
    tree: Tree
    job: Job

    def ask(self, request: str, patience_s: float, **arguments: object) -> dict[int, Any]:
        """Asks every process. The replies are by pid."""
        pids = self.tree.pids()
        return self.agents.ask(
            request, pids, patience_s, lambda: self.job.wait(0), None, lambda: False, **arguments
        )

    def pids_of(self, names: Collection[str]) -> dict[int, str]:
        return {pid: name for name in names if (pid := self.tree.pid_of(name))}

    def ask_these(
        self,
        names: Collection[str],
        request: str,
        patience_s: float,
        guard: Callable[[], None],
        **arguments: object,
    ) -> dict[str, Any]:
        """The replies are by name. `guard` is called again and again until they have come."""

        def meanwhile() -> None:
            self.job.wait(0)
            guard()

        pids = self.pids_of(names)
        is_counting = partial(copies.end_overdue, self.tree, patience_s)
        replies = self.agents.ask(request, pids, patience_s, meanwhile, None, is_counting, **arguments)
        return {pids[pid]: reply for pid, reply in replies.items()}

    def attempt(
        self, names: Collection[str], request: str, **arguments: object
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """For the requests of `--explain`: the answers, and why it failed in the other processes."""
        patience_s = _PATIENCE_AT_THE_END_S if self.job.is_ending else _PATIENCE_S
        replies = self.ask_these(names, request, patience_s, lambda: None, **arguments)
        answers = {name: answer for name, (answer, failure) in replies.items() if not failure}
        return answers, {name: failure for name, (_, failure) in replies.items() if failure}
