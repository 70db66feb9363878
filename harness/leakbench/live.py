"""`leakbench.holders`: what holds the memory of the process that calls it."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, overload

from leakbench.errors import LeakbenchError, require_linux
from leakbench.masking import mask
from leakbench.masking.literals import learn_cell
from leakbench.measure import copies, procfs
from leakbench.measure.census.inventory import Inventory, read_inventory
from leakbench.measure.containment import INSIDE
from leakbench.model.peak import Holding
from leakbench.text.peak import holding_advice, holding_kind, holding_name, holding_size
from leakbench.units import format_bytes

_LONGEST_CELL = 200  # characters of its text
_COLUMNS = ("size", "holder", "what it is", "most of it", "cell")


@dataclass(frozen=True)
class Held:
    """One variable or attribute, and what it keeps alive."""

    path: str  # such as "__main__.history"
    function: str  # whose variable the path starts from, if it does not start from a module
    type: str
    entries: int | None  # None if it is no container
    size_bytes: int
    gpu_bytes: int  # the part of that which is on a GPU
    entry: str  # the way from it, or from its largest entry, to the bytes
    cell: str | None  # such as "In[4]"
    cell_text: str
    advice: str


class Holders(Sequence[Held]):
    """The largest holders, largest first. It prints as a table."""

    def __init__(self, inventory: Inventory, process_bytes: int) -> None:
        self._items = [_held(holder) for holder in inventory.holders]
        self._rows = [_row(holder, held) for holder, held in zip(inventory.holders, self._items, strict=True)]
        named_bytes = sum(held.size_bytes for held in self._items)
        self._notes = [
            f"These hold {format_bytes(named_bytes)}. The process has {format_bytes(process_bytes)} of its "
            "own in RAM, with small objects, libraries' own data and freed memory.",
            *(
                f"{row[1]}: {held.advice}"
                for row, held in zip(self._rows, self._items, strict=True)
                if held.advice
            ),
        ]
        if not inventory.is_complete:
            self._notes.insert(
                1, "There were too many objects to weigh them all, so some holders may be larger."
            )

    @overload
    def __getitem__(self, index: int) -> Held: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Held]: ...
    def __getitem__(self, index: int | slice) -> Held | Sequence[Held]:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        lines = []
        for size, name, kind, entry, cell in self._rows:
            lines.append(f"{size:>16}  {name}, {kind}")
            lines += [" " * 18 + text for text in (entry, *cell.splitlines()) if text]
        return "\n".join([*lines, *self._notes])

    def _repr_html_(self) -> str:
        def row(tag: str, texts: Sequence[str]) -> str:
            # Jupyter would take the text between two dollar signs for a formula, but not inside <code>.
            style = "text-align: left; vertical-align: top; white-space: pre-wrap"
            inner = "{}" if tag == "th" else "<code>{}</code>"
            cells = (
                f'<{tag} style="{style}">{inner.format(escape(text)) if text else ""}</{tag}>'
                for text in texts
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(row("td", texts) for texts in self._rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes)
        return f"<table><thead>{row('th', _COLUMNS)}</thead><tbody>{body}</tbody></table>{notes}"


def holders() -> Holders:
    """Says what holds the memory of this very process, largest first.

    It counts in a short-lived copy of the process, so it changes nothing and keeps nothing alive. Raises
    `LeakbenchError` if no copy can be made safely.
    """
    require_linux()
    pid = os.getpid()
    reading, free_bytes = procfs.status(pid), copies.spare_bytes(pid)
    process_bytes = size_bytes = reading.get("rss_anonymous", 0)
    holds_job = copies.reason_not_to_copy(pid, size_bytes, free_bytes) is not None
    if holds_job:
        size_bytes = copies.bytes_while_held(reading | _agent("readers.allocators").read_python())
    if reason := copies.reason_not_to_copy(pid, size_bytes, free_bytes):
        raise LeakbenchError(f"The memory of this process cannot be counted, because {reason}.")
    with tempfile.TemporaryDirectory(prefix="leakbench-") as folder:
        take, allowance_bytes = _agent("census.inventory").take, (free_bytes - size_bytes) // 2
        _agent("quiet").call_paused(lambda: take(folder, allowance_bytes, holds_job))
        inventory = read_inventory(Path(folder), pid)
    if isinstance(inventory, str):
        raise LeakbenchError(f"The memory of this process could not be counted: {inventory}. Try again.")
    return Holders(inventory, process_bytes)


def _agent(module: str) -> Any:
    """The agent's parts import each other under a top-level name, whose folder is not on the path."""
    if "leakbench_agent" not in sys.modules:
        spec = spec_from_file_location("leakbench_agent", INSIDE / "leakbench_agent" / "__init__.py")
        assert spec and spec.loader
        sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return import_module(f"leakbench_agent.{module}")


def _held(holder: Holding) -> Held:
    inputs = _inputs()
    number = holder.cell if holder.cell is not None else _cell_that_assigns(holder.path, inputs)
    text = inputs[number].strip() if number is not None and number < len(inputs) else ""
    learn_cell(text)
    text = mask(text)
    return Held(
        path=mask(holder.path),
        function=holder.function,
        type=holder.type,
        entries=holder.entries,
        size_bytes=holder.size_bytes,
        gpu_bytes=holder.gpu_bytes,
        entry=mask(holder.entry),
        cell=None if number is None else f"In[{number}]",
        cell_text=text,
        advice=holding_advice(holder),
    )


def _inputs() -> list[str]:
    """The text of each cell, by its number. There are none outside IPython."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return list(shell.history_manager.input_hist_raw) if shell else []


def _cell_that_assigns(path: str, inputs: Sequence[str]) -> int | None:
    """The last cell with a statement that assigns the variable from which the path starts."""
    variable = re.match(r"__main__\.(\w+)", path)
    if variable is None:
        return None
    assignment = re.compile(
        rf"(^|;)\s*(\w+\s*,\s*)*{variable[1]}(\s*,\s*\w+)*\s*(:[^=\n]+)?=(?!=)", re.MULTILINE
    )
    return max((number for number, text in enumerate(inputs) if assignment.search(text)), default=None)


def _row(holder: Holding, held: Held) -> tuple[str, ...]:
    text = held.cell_text if len(held.cell_text) <= _LONGEST_CELL else held.cell_text[:_LONGEST_CELL] + "..."
    name = mask(holding_name(holder)).removeprefix("__main__.")
    return (
        holding_size(holder),
        name,
        holding_kind(holder),
        held.entry,
        f"{held.cell}: {text}" if held.cell else "",
    )
