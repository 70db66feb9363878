"""A git repository in the shape of an asv repository. Unlike asv's own, it never checks anything out."""

import re
from collections.abc import Iterable
from pathlib import Path

from asv.repo import Repo

from leakbench.stacks.repository import Repository

COMMITS = "commits"
_SAFE_IN_HTML = re.compile(r"[\w./+@~^-]+")  # the dashboard puts names into its page as they are
_MS_PER_S = 1000


class CommitRepo(Repo):  # type: ignore[misc]
    dvcs = COMMITS
    _default_branch = "HEAD"

    def __init__(self, url: str, mirror_path: str) -> None:
        self._repository = Repository.open(Path(url))
        self._commits = {commit.hash: commit for commit in self._repository.all_commits()}
        self._tags = self._repository.tags()

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        """The user's checkout is never changed."""

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        return f"{commit_a}..{commit_b}"

    def get_hashes_from_range(self, range_spec: str) -> list[str]:
        return self._repository.main_line(range_spec)

    def get_hash_from_name(self, name: str | None) -> str:
        return self._repository.commit(self.get_branch_name(name)).hash

    def get_hash_from_parent(self, name: str) -> str:
        return self._repository.parent_of(self._repository.commit(name))

    def get_name_from_hash(self, commit: str) -> str | None:
        name = self._repository.answer(
            "name-rev", "--name-only", "--exclude=remotes/*", "--no-undefined", commit
        )
        return name.removeprefix("tags/").removesuffix("^0") or None

    def get_date(self, name: str) -> int:
        commit = self._commits.get(name) or self._repository.commit(name)
        return commit.authored_s * _MS_PER_S

    get_date_from_name = get_date

    def get_tags(self) -> dict[str, str]:
        return {
            tag: commit
            for tag, commit in self._tags.items()
            if commit in self._commits and _SAFE_IN_HTML.fullmatch(tag)
        }

    def get_branch_commits(self, branch: str | None) -> dict[str, None]:
        """A dict for speed: asv searches it once for every result."""
        return dict.fromkeys(self._repository.main_line(self.get_hash_from_name(branch)))

    def get_revisions(self, commits: Iterable[str]) -> dict[str, int]:
        """Each commit's place in the history. Those on no branch come first, and are in no graph."""
        wanted = set(commits)
        in_order = [*sorted(wanted - self._commits.keys()), *self._commits]
        return {commit: place for place, commit in enumerate(in_order) if commit in wanted}
