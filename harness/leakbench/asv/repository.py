"""The timeline and the harness, in the shapes of an asv repository and an asv environment."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from asv.config import Config
from asv.environment import Environment
from asv.repo import Repo

from asv import util
from leakbench.asv.export import ENVIRONMENT, PYTHON, timestamp_ms
from leakbench.catalog import load_cases
from leakbench.catalog.find import own_roots
from leakbench.errors import UsageError
from leakbench.history.store import History
from leakbench.history.timeline import BRANCH, Timeline

_NAMED_NIGHTS = 4  # how many nights per library are labelled on the x axis; more would overlap


class TimelineRepo(Repo):  # type: ignore[misc]
    """`repo` in asv.conf.json is the folder of the history."""

    dvcs = BRANCH
    _default_branch = BRANCH
    # Shared, because `asv continuous` turns a name into a hash in one instance, and looks it up in another.
    _names_hashed: ClassVar[set[str]] = set()

    def __init__(self, url: str, mirror_path: str) -> None:
        self.timeline = Timeline(load_cases()[0], History(Path(url)))
        for name in self._names_hashed:
            self.timeline.find(name)

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        """Releases come from the cases, so there is nothing to fetch."""

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        return f"{commit_a}..{commit_b}"

    def get_hashes_from_range(self, range_spec: str) -> list[str]:
        return [revision.hash for revision in reversed(self.timeline.select(range_spec))]

    def get_hash_from_name(self, name: str | None) -> str:
        revision = self.timeline.find(name or BRANCH)
        self._names_hashed.add(revision.name)
        return revision.hash

    def get_hash_from_parent(self, name: str) -> str:
        return self.timeline.parent(self.timeline.find(name)).hash

    def get_name_from_hash(self, commit: str) -> str | None:
        return self.timeline.find(commit).name

    def get_decorated_hash(self, commit: str, hash_length: int = 8) -> str:
        return self.timeline.find(commit).name

    def get_date(self, commit: str) -> int:
        """A night's own date. For a release, the day at which its stack is frozen."""
        revision = self.timeline.find(commit)
        if revision.night:
            return timestamp_ms(revision.night)
        scenarios = (scenario for scenario in self.timeline.scenarios if scenario.library == revision.library)
        stack = next((scenario.target(revision.release).stack for scenario in scenarios), None)
        return timestamp_ms(stack.frozen if stack else None)

    get_date_from_name = get_date

    def get_tags(self) -> dict[str, str]:
        """The dashboard writes these along the x axis."""
        tagged = [revision for revision in self.timeline.revisions if revision.release]
        for library in dict.fromkeys(revision.library for revision in self.timeline.revisions):
            nights = [revision for revision in self.timeline.of_library(library) if revision.night]
            tagged += nights[:: -(len(nights) // _NAMED_NIGHTS + 1)]
        return {revision.name: revision.hash for revision in tagged}

    def get_branch_commits(self, branch: str | None) -> dict[str, None]:
        """A dict for speed: asv searches it once for every result."""
        return dict.fromkeys(revision.hash for revision in reversed(self.timeline.revisions))

    def get_revisions(self, commits: Iterable[str]) -> dict[str, int]:
        wanted = set(commits)
        known = [revision.hash for revision in self.timeline.revisions if revision.hash in wanted]
        return {commit: number for number, commit in enumerate([*sorted(wanted - set(known)), *known])}


class HarnessEnvironment(Environment):  # type: ignore[misc]
    """The interpreter that asv runs in. The harness builds each stack when it first measures on it."""

    tool_name = name = ENVIRONMENT
    python = PYTHON

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if requirements or tagged_env_vars:
            raise UsageError("asv's matrix does not apply. Put packages and variables in case.toml.")
        self._tagged_env_vars = tagged_env_vars

    def create(self) -> None:
        pass

    def install_project(self, conf: Any, repo: Repo, commit_hash: str) -> None:
        pass

    def run(self, args: list[str], **options: Any) -> Any:
        options["env"] = {**options.get("env", os.environ), **absolute_case_folders()}
        return util.check_output([sys.executable, *args], **options)


def check_environment(conf: Any, specifications: list[str]) -> None:
    """Refuses a choice of environment that asv would accept, and that would not change what is measured."""
    if conf.environment_type != ENVIRONMENT or conf.pythons != Config().pythons:
        raise UsageError(
            f'Each case chooses its own stack. In asv.conf.json, set "environment_type" to "{ENVIRONMENT}" '
            'and remove "pythons".'
        )
    for text in specifications:
        if text not in (ENVIRONMENT, ":same") and text.partition(":")[0] != "existing":
            option = f"--python={text[1:]}" if text.startswith(":") else f"-E {text}"
            raise UsageError(
                f"{option} does not apply: each case chooses its own stack, in case.toml. "
                "To measure in an interpreter of your own, pass --python=same or -E existing:PATH."
            )


def absolute_case_folders() -> dict[str, str]:
    """LEAKBENCH_CASES for a process that starts in another folder."""
    return {"LEAKBENCH_CASES": os.pathsep.join(map(str, own_roots()))}
