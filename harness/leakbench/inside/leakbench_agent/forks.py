"""The agent's fork hooks. Python cannot remove a hook, so these can be switched off instead."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_hooks: list[Callable[[], None]] = []


def register(**hooks: Callable[[], None]) -> None:
    """Takes the arguments of `os.register_at_fork`."""
    os.register_at_fork(**{moment: _removable(hook) for moment, hook in hooks.items()})


def _removable(hook: Callable[[], None]) -> Callable[[], None]:
    place = len(_hooks)
    _hooks.append(hook)

    def call() -> None:
        for still_there in _hooks[place : place + 1]:
            still_there()

    return call


def switch_off() -> None:
    _hooks.clear()
