"""The commits of a repository that have results, and the cases that are measured on them."""

from collections.abc import Sequence

from msgspec import structs

from leakbench.catalog import Case, Target
from leakbench.catalog.names import same_package
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.stacks.commit_spec import commit_spec, under_its_own_name
from leakbench.stacks.repository import Repository


def cases_of_package(cases: Sequence[Case], package: str) -> list[Case]:
    """They follow commits, and lack any variant that measures another library."""
    chosen = []
    for case in cases:
        variants = {
            name: variant
            for name, variant in case.spec.variants.items()
            if same_package(case.library(name), package)
        }
        if variants:
            spec = structs.replace(case.spec, variants=variants)
            chosen.append(structs.replace(case, spec=spec, follows_commits=True))
    return chosen


class CommitTimeline:
    """It answers what `Timeline` does, with git's names for revisions."""

    def __init__(self, cases: Sequence[Case], history: History, repository: Repository, package: str) -> None:
        self.repository = repository
        self.package = package
        self.cases = cases_of_package(cases, package)
        self.scenarios = scenarios_of(self.cases)
        measured = {commit for machine in history.of_every_machine() for commit in machine.commits(package)}
        self._by_hash = {
            commit.hash: Revision(package, commit, place)
            for place, commit in enumerate(repository.all_commits(also=measured))
        }
        self.revisions = sorted(self._by_hash[commit] for commit in measured if commit in self._by_hash)

    def runs_on(self, scenario: Scenario, revision: Revision) -> bool:
        return True

    def target(self, scenario: Scenario, revision: Revision) -> Target:
        """Each commit has its own requirements, so that its result does not depend on what else is run."""
        target = scenario.target()
        assert target.stack is not None
        if revision.commit is None:  # the user's own interpreter is measured
            return target
        spec = under_its_own_name(target.stack, self.package)
        stack = commit_spec(spec, self.repository, self.package, revision.hash, (revision.hash,))
        return structs.replace(target, stack=stack)

    def find(self, name: str) -> Revision:
        if name in self._by_hash:
            return self._by_hash[name]
        commit = self.repository.commit(name)
        return self._by_hash.setdefault(commit.hash, Revision(self.package, commit, len(self._by_hash)))

    def select(self, text: str, with_start: bool = False) -> list[Revision]:
        """A range as git reads it, oldest first. `with_start` adds the commit that comes before it."""
        revisions = [self.find(commit) for commit in reversed(self.repository.main_line(text))]
        if with_start and revisions and revisions[0].commit and revisions[0].commit.parents:
            return [self.find(revisions[0].commit.parents[0]), *revisions]
        return revisions
