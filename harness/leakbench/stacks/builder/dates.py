"""Holds installs to a stack's `frozen` date, and deals with an index that gives no dates."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import date

from leakbench.errors import MachineError
from leakbench.stacks.builder.commands import CommandError
from leakbench.stacks.cache import cutoff
from leakbench.stacks.indexes import user_indexes
from leakbench.wording import Progress

_UNDATED = re.compile(r"missing an upload date.*No solution found", re.DOTALL)  # as on many mirrors
_ALLOW_UNFROZEN = "LEAKBENCH_ALLOW_UNFROZEN"
_NOT_FROZEN = (
    "Your package index gives no upload dates, so PyPI packages are not frozen: they may be newer than the "
    "stack's date."
)


def date_options(frozen: date | None, but: Sequence[str] = ()) -> list[str]:
    if frozen is None:
        return []
    exempt = [f"--exclude-newer-package={name}=false" for name in but]
    return [f"--exclude-newer={cutoff(frozen).isoformat()}", *exempt]


def at_date(
    frozen: date | None, install: Callable[[date | None], None], progress: Progress
) -> tuple[str, ...]:
    """Calls `install` with the date, or with None if the user allows that. Returns the stack's warnings."""
    try:
        install(frozen)
    except CommandError as error:
        if not (user_indexes().default and _UNDATED.search(str(error))):
            raise
        if not os.environ.get(_ALLOW_UNFROZEN):
            raise MachineError(
                f"Your package index gives no upload dates, so the packages of {frozen} cannot be "
                "told from newer ones. Use an index that gives them. Or set "
                f"{_ALLOW_UNFROZEN}=1 to take the newest packages, which may change the verdict."
            ) from None
        progress(_NOT_FROZEN)
        install(None)
        return (_NOT_FROZEN,)
    return ()
