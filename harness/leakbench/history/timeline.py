"""Every revision that the cases pin or the history holds, and the ways to name them."""

from collections.abc import Sequence

from leakbench.catalog import Case, Target
from leakbench.errors import UsageError
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.wording import unknown

BRANCH = "timeline"
_SHORTEST_HASH = 6


class Timeline:
    def __init__(self, cases: Sequence[Case], history: History) -> None:
        self.scenarios = scenarios_of(cases)
        self.pinned = {revision for scenario in self.scenarios for revision in scenario.pinned}
        measured = {revision for machine in history.of_every_machine() for revision in machine.revisions()}
        self.revisions = sorted(self.pinned | measured)
        self.by_hash = {revision.hash: revision for revision in self.revisions}

    def of_library(self, library: str) -> list[Revision]:
        return [revision for revision in self.revisions if revision.library == library]

    def runs_on(self, scenario: Scenario, revision: Revision) -> bool:
        """A pinned release runs only the scenarios that pin it. Any other runs all that can run on it."""
        return revision in scenario.pinned if revision in self.pinned else scenario.can_run_on(revision)

    def target(self, scenario: Scenario, revision: Revision) -> Target:
        return scenario.target(revision.release)

    def find(self, name: str) -> Revision:
        """By name or hash. A library alone means its newest release."""
        name = name.lower()
        if name == BRANCH:
            return self.revisions[-1]
        if name in self.by_hash:
            return self.by_hash[name]
        if releases := [revision for revision in self.of_library(name) if revision.release]:
            return releases[-1]
        if (named := Revision.parse(name)) and self.of_library(named.library):
            if named.hash not in self.by_hash:
                self.by_hash[named.hash] = named
                self.revisions = sorted(self.by_hash.values())
            return named
        hashed = [revision for hash, revision in self.by_hash.items() if hash.startswith(name)]
        if len(hashed) == 1 and len(name) >= _SHORTEST_HASH:
            return hashed[0]
        if any(scenario.case.name.lower() == name for scenario in self.scenarios):
            raise UsageError(f"{name} is a case, not a revision. Select it with --bench {name}.")
        libraries = sorted({revision.library for revision in self.revisions})
        valid = [revision.name for revision in sorted(self.pinned)] if named else libraries
        raise UsageError(f"There is {unknown('revision' if named else 'library', name, valid)}")

    def parent(self, revision: Revision) -> Revision:
        earlier = [other for other in self.of_library(revision.library) if other < revision]
        if not earlier:
            raise UsageError(f"No revision comes before {revision.name}. Name both revisions.")
        return earlier[-1]

    def select(self, text: str, with_start: bool = False) -> list[Revision]:
        """Libraries, revisions and ranges, separated by spaces. As in git, `A..B` leaves A out."""
        selected: set[Revision] = set()
        for term in text.lower().split():
            start, is_range, end = term.removesuffix("^!").partition("..")
            if is_range:
                selected.update(self._between(start, end)[0 if with_start or not start else 1 :])
            elif term == BRANCH:
                selected.update(self.revisions)
            else:
                selected.update(self.of_library(term) or [self.find(start)])
        return sorted(selected)

    def _between(self, start: str, end: str) -> list[Revision]:
        ends = [self.find(name) for name in (start, end) if name]
        if len({revision.library for revision in ends}) != 1 or ends[-1] < ends[0]:
            raise UsageError(
                f"{start}..{end} is not a range. Name an older, then a newer revision of one library."
            )
        revisions = self.of_library(ends[0].library)
        first = revisions.index(ends[0]) if start else 0
        return revisions[first : revisions.index(ends[-1]) + 1 if end else None]
