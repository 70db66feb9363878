"""The request for an inventory, and its reply."""

import marshal
from pathlib import Path

import msgspec
from msgspec import Struct

from leakbench.measure.protocol import Request
from leakbench.model.peak import Holding

Cells = dict[str, tuple[int, str]]  # a notebook's: by the name of its file, each cell's number and text


class TakeInventory(Request[int], frozen=True, kw_only=True):
    """The reply is the process's pid in its own namespace, which names the file that has the inventory."""

    handler = "inventory"
    folder: str
    allowance_bytes: int  # the most that the process's copy may allocate
    holds_job: bool  # the job stands still meanwhile, which needs less memory
    after_error: bool = False  # the frames of the last traceback are taken as still running


class Inventory(Struct, frozen=True):
    holders: tuple[Holding, ...]
    weighed_bytes: int  # with all that is too small to be named
    is_complete: bool
    stack: tuple[tuple[str, str, int], ...]  # function, file and line, innermost first
    search_path: tuple[str, ...]
    cells: Cells


def read_inventory(folder: Path, own_pid: int) -> Inventory | str:
    """A text says why there is none."""
    file = folder / f"{own_pid}.reply"
    if not file.exists():
        return "the count crashed, took too long, or found the job too busy"
    reply = marshal.loads(file.read_bytes())
    file.unlink()
    return reply[:200] if isinstance(reply, str) else msgspec.convert(reply, Inventory)
