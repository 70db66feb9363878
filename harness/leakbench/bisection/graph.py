"""The commits that lead from one commit to another, and which of them tells most when it is measured."""

from bisect import bisect_left
from collections.abc import Collection, Iterable

from leakbench.stacks.repository import Repository


class Graph:
    """It holds both ends, and each commit that descends from the older and leads to the newer."""

    def __init__(self, repository: Repository, oldest: str, newest: str) -> None:
        commits = repository.log("--ancestry-path", "--topo-order", "--reverse", f"{oldest}..{newest}")
        self.newest = newest
        self.hashes = [oldest, *(commit.hash for commit in commits)]  # parents before their children
        # A set of commits is an integer with one bit for each, which keeps a long history small and quick.
        self._bit = {commit: 1 << place for place, commit in enumerate(self.hashes)}
        self._ancestry = {oldest: self._bit[oldest]}  # each commit with its ancestors
        self.parents: dict[str, list[str]] = {oldest: []}
        self.parents_outside: dict[str, list[str]] = {oldest: []}  # on branches that began before the oldest
        for commit in commits:
            self.parents[commit.hash] = [parent for parent in commit.parents if parent in self._bit]
            self.parents_outside[commit.hash] = [
                parent for parent in commit.parents if parent not in self._bit
            ]
            self._ancestry[commit.hash] = self._bit[commit.hash]
            for parent in self.parents[commit.hash]:
                self._ancestry[commit.hash] |= self._ancestry[parent]

    def main_line(self) -> list[str]:
        """From the newest to the oldest, along first parents."""
        line = [self.newest]
        while self.parents[line[-1]]:
            line.append(self.parents[line[-1]][0])
        return line

    def suspects(self, changed: str, unchanged: Iterable[str]) -> list[str]:
        """The commits that may have made the change, oldest first. The last is `changed` itself."""
        remaining = self._ancestry[changed]
        for commit in unchanged:
            # If it came later, the change was undone before it, and it clears none of its ancestors.
            if not self._ancestry[commit] & self._bit[changed]:
                remaining &= ~self._ancestry[commit]
        return [commit for commit in self.hashes if remaining & self._bit[commit]]

    def most_telling(self, suspects: list[str], skipped: Collection[str]) -> str | None:
        """The suspect that halves the others, away from skipped ones, whose neighbours often fail too."""
        everyone = sum(self._bit[commit] for commit in suspects)
        cleared_by = {commit: (self._ancestry[commit] & everyone).bit_count() for commit in suspects[:-1]}
        marks = sorted(
            [0, len(suspects), *(cleared_by[commit] for commit in cleared_by if commit in skipped)]
        )

        def distance_to_a_mark(commit: str) -> int:
            place = bisect_left(marks, cleared_by[commit])
            return min(marks[place] - cleared_by[commit], cleared_by[commit] - marks[place - 1])

        untried = [commit for commit in cleared_by if commit not in skipped]
        return max(untried, key=distance_to_a_mark, default=None)
