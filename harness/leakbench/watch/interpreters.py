"""The interpreters of a watched job, and memray for each."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from leakbench.errors import LeakbenchError
from leakbench.files import write_json
from leakbench.measure.protocol import Request
from leakbench.stacks import Package, own_stack, with_tools
from leakbench.watch.agents import JobAgents
from leakbench.watch.helpers import Helper


class Interpreter(Struct, frozen=True):
    python: str
    version: str | None = None
    packages: tuple[Package, ...] = ()
    tools: str = os.devnull  # the folder with memray. The interpreter may also have one of its own
    failure: str = ""


class _Description(Struct, frozen=True):
    python: str
    script: str
    search_path: list[str]


class _Describe(Request[_Description], frozen=True):
    handler = "describe"


class Interpreters:
    def __init__(self, agents: JobAgents, folder: Path) -> None:
        self.search_paths: dict[str, list[str]] = {}  # by process
        self.scripts: set[str] = set()
        self._agents = agents
        self._folder = folder
        self._pythons: dict[str, str] = {}  # by process
        self._helpers: dict[str, Helper] = {}  # by interpreter

    def look_at(self, names: Collection[str]) -> None:
        """memray is fetched at once, so that it is there by the time that a short job shows its leak."""
        for name, description in self._agents.attempt(names, _Describe())[0].items():
            python = self._pythons[name] = description.python
            self.search_paths[name] = description.search_path
            if description.script:
                self.scripts.add(description.script)
            if python not in self._helpers:
                out = self._folder / f"{len(self._helpers)}.interpreter"
                self._helpers[python] = Helper(prepare, [python, str(out)], out, self._agents.tree)

    def of(self, name: str) -> Interpreter | None:
        """None until it is ready."""
        helper = self._helpers.get(self._pythons.get(name, ""))
        if helper and helper.out.exists():
            return msgspec.json.decode(helper.out.read_bytes(), type=Interpreter)
        return None

    def close(self) -> None:
        for helper in self._helpers.values():
            helper.close()


def prepare(python: str, out: str) -> None:
    known = Interpreter(python)
    try:
        stack = own_stack(Path(python))
        known = Interpreter(python, stack.python_version, stack.packages)
        known = structs.replace(known, tools=str(with_tools(stack, ["memray"])))
    except LeakbenchError as error:
        known = structs.replace(known, failure=str(error))
    write_json(Path(out), known)
