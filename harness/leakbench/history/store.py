"""The folder in which full results accumulate. asv's own files and the site are derived from it."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from leakbench.catalog.names import COMMIT, PACKAGE
from leakbench.errors import UsageError
from leakbench.files import read_json, write_json
from leakbench.history.revisions import Revision
from leakbench.results import Fault, Result, read_results, write_results

MACHINE_VARIABLE = "LEAKBENCH_MACHINE"
DEFAULT_MACHINE = "default"  # never the host's name: CI runners change theirs, and the site is public

Document = TypeVar("Document")


class History:
    """One result file for each scenario and revision: `measurements/MACHINE/REVISION/SCENARIO.json`."""

    def __init__(self, root: Path, machine: str | None = None) -> None:
        self.root = root
        self.machine = machine or os.environ.get(MACHINE_VARIABLE) or DEFAULT_MACHINE
        if not PACKAGE.fits(self.machine):
            raise UsageError(
                f"{self.machine!r} cannot name a machine. Use letters, digits, dots, dashes and underscores."
            )
        self.folder = root / "measurements" / self.machine
        self.unreadable: dict[Path, str] = {}  # what `read` has passed over, and why
        self._set_aside: set[Path] = set()

    def of_every_machine(self) -> list["History"]:
        names = sorted(folder.name for folder in self.folder.parent.glob("*") if folder.is_dir())
        others = [History(self.root, name) for name in names if PACKAGE.fits(name)]
        for other in others:
            other.unreadable = self.unreadable
        return others

    def revisions(self) -> list[Revision]:
        return sorted(filter(None, (Revision.parse(folder.name) for folder in self.folder.glob("*"))))

    def commits(self, library: str) -> set[str]:
        """The hashes of those that have results."""
        names = (folder.name.partition("@")[2] for folder in self.folder.glob(f"{library}@*"))
        return set(filter(COMMIT.fits, names))

    def scenario_names(self, revision: Revision) -> list[str]:
        return sorted(file.stem for file in (self.folder / revision.name).glob("*.json"))

    def path(self, revision: Revision, scenario_name: str) -> Path:
        return self.folder / revision.name / f"{scenario_name}.json"

    def replay_command(self, revision: Revision, scenario_name: str) -> str:
        """The command, to be run in the history's folder, that measures again with the recorded packages."""
        file = self.path(revision, scenario_name).relative_to(self.root)
        return shlex.join(["leakbench", "run", "--replay", str(file)])

    def read(self, revision: Revision, scenario_name: str) -> list[Result]:
        """Oldest first. A release holds one result, and a night holds every result of that day."""
        path = self.path(revision, scenario_name)
        try:
            return read_results(path) if path.exists() else []
        except UsageError as error:
            self.unreadable[path] = str(error)
            return []

    def latest(self, revision: Revision, scenario_name: str) -> Result | None:
        results = self.read(revision, scenario_name)
        return results[-1] if results else None

    def add(self, revision: Revision, scenario_name: str, result: Result) -> None:
        earlier = self.read(revision, scenario_name)
        self.write(revision, scenario_name, to_keep(revision, [*earlier, result]))

    def write(self, revision: Revision, scenario_name: str, results: Sequence[Result]) -> None:
        path = self.path(revision, scenario_name)
        self._keep_if_unreadable(path)
        write_results(path, results)

    def read_document(
        self, path: Path, kind: type[Document], newest_format: int, remedy: str
    ) -> Document | None:
        """None if the file is missing or cannot be read. In the second case, `unreadable` gets the reason."""
        try:
            return read_json(path, kind, newest_format, remedy) if path.exists() else None
        except UsageError as error:
            self.unreadable[path] = str(error)
            return None

    def write_document(self, path: Path, document: object) -> None:
        self._keep_if_unreadable(path)
        write_json(path, document)

    def _keep_if_unreadable(self, path: Path) -> None:
        """Renames the file before it is replaced, since a newer leakbench may have written it."""
        if path in self.unreadable.keys() - self._set_aside and path.exists():
            kept = path
            while kept.exists():
                kept = kept.with_name(f"{kept.name}.unreadable")
            path.rename(kept)
            self._set_aside.add(path)


def to_keep(revision: Revision, results: Sequence[Result]) -> list[Result]:
    """A release keeps only its last result, but a network or disk failure never replaces a real result."""
    if revision.night:
        return list(results)
    return ([result for result in results if result.fault is not Fault.MACHINE] or list(results))[-1:]
