"""Sends requests to the agents of a watched job."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from leakbench.measure.agents import Agents
from leakbench.measure.tree import Tree

_PATIENCE_S = 15


class Line(Struct, frozen=True):
    agents: Agents
    tree: Tree
    meanwhile: Callable[[], None]  # passes signals on, since an answer can take seconds

    def ask(self, request: str, patience_s: float, **arguments: object) -> dict[int, Any]:
        """Asks every process. The replies are by pid."""
        return self.agents.ask(request, self.tree.pids(), patience_s, self.meanwhile, None, **arguments)

    def ask_these(
        self, names: Collection[str], request: str, patience_s: float, **arguments: object
    ) -> dict[str, Any]:
        """The replies are by name."""
        pids = {pid: name for name in names if (pid := self.tree.pid_of(name))}
        replies = self.agents.ask(request, pids, patience_s, self.meanwhile, None, **arguments)
        return {pids[pid]: reply for pid, reply in replies.items()}

    def attempt(
        self, names: Collection[str], request: str, **arguments: object
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """For the requests of `--explain`: the answers, and why it failed in the other processes."""
        replies = self.ask_these(names, request, _PATIENCE_S, **arguments)
        answers = {name: answer for name, (answer, failure) in replies.items() if not failure}
        return answers, {name: failure for name, (_, failure) in replies.items() if failure}
