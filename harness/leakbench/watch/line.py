"""Puts requests to the agents of a watched job."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from leakbench.measure.agents import Agents
from leakbench.measure.tree import Tree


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
