"""The search for the commit at which a verdict changed. It knows commits only by hash, and follows merges.

It starts from the newer end, and measures the older one only if it gets there. So 64 commits take nine
measurements: the newer end, six halvings, and the two that confirm the answer.
"""

from msgspec import Struct

from leakbench.bisection.graph import Graph
from leakbench.bisection.search import Answer, Conclusion, Judge, Side
from leakbench.model.terms import Verdict
from leakbench.stacks.repository import Repository

# After this many, the commits that are left are unlikely to build either, and each try costs a build.
_MOST_SKIPS_IN_A_ROW = 20


class CommitAnswer(Answer, frozen=True):
    suspects: tuple[str, ...] = ()  # oldest first. There are several if skipped commits hide the change


class _Change(Struct, frozen=True):
    before: str | None  # None if even the oldest commit that could be judged is like the newest
    after: str
    suspects: tuple[str, ...]


def search_commits(repository: Repository, first: str, last: str, judge: Judge) -> CommitAnswer:
    """`first` and `last` share an ancestor. If one descends from the other, it is `last`."""
    return _Search(repository, judge).between(first, last)


class _Search:
    def __init__(self, repository: Repository, judge: Judge) -> None:
        self._repository = repository
        self._judge = judge
        self._verdicts: dict[str, Verdict | None] = {}
        self._sought = Verdict.LEAK  # a commit is affected if its verdict is this one, or worse

    def between(self, first: str, last: str) -> CommitAnswer:
        fork = self._repository.merge_base(first, last)
        assert fork is not None
        if fork == first:
            return self._along(first, last)
        # The ends are on two branches, so the change is on one of those, after the fork.
        at_first, at_last = self._verdict(first), self._verdict(last)
        if at_first is None or at_last is None:
            return self._along(fork, last)
        if at_first is at_last:
            return CommitAnswer(Conclusion.ENDS_AGREE, Side(first, at_first), Side(last, at_last))
        self._sought = _worse(at_first, at_last)
        if self._is_affected(fork) == self._is_affected(last):
            return self._along(fork, first)
        return self._along(fork, last)

    def _along(self, oldest: str, newest: str) -> CommitAnswer:
        graph = Graph(self._repository, oldest, newest)
        top = self._newest_judged(graph)
        if top is None:
            return CommitAnswer(Conclusion.TOO_FEW)
        change = self._change_up_to(top, graph)
        if change.before is None:
            bottom = change.after
            if bottom == top:
                return CommitAnswer(Conclusion.TOO_FEW)
            if self._verdicts[bottom] is self._verdicts[top]:
                return CommitAnswer(Conclusion.ENDS_AGREE, self._side(bottom), self._side(top))
            self._sought = _worse(self._side(bottom).value, self._side(top).value)
            change = self._change_up_to(top, graph)
        if change.before is None:  # the walk met other skipped commits this time
            return CommitAnswer(Conclusion.TOO_FEW)
        before, after = self._side(change.before), self._side(change.after)
        if self._is_confirmed(before) and self._is_confirmed(after):
            return CommitAnswer(Conclusion.FOUND, before, after, change.suspects)
        return CommitAnswer(Conclusion.UNCONFIRMED, before, after, change.suspects)

    def _newest_judged(self, graph: Graph) -> str | None:
        """If the newest commits cannot be judged, it steps back ever further, and then closes in again."""
        line = graph.main_line()
        skipped_place, place = -1, 0
        while self._verdict(line[place]) is None:
            if place == len(line) - 1:
                return None
            skipped_place, place = place, min(2 * place + 1, len(line) - 1)
        while place - skipped_place > 1:
            middle = (skipped_place + place) // 2
            if self._verdict(line[middle]) is None:
                skipped_place = middle
            else:
                place = middle
        return line[place]

    def _change_up_to(self, top: str, graph: Graph) -> _Change:
        """Finds a commit that is like `top`, and whose parents are not."""
        after, skips_in_a_row = top, 0
        unchanged: set[str] = set()
        skipped: set[str] = set()
        while True:
            suspects = graph.suspects(after, unchanged)
            edge = _edge_below(suspects, skipped, graph)
            untried = [commit for commit in edge if commit not in unchanged]
            if skips_in_a_row < _MOST_SKIPS_IN_A_ROW:
                commit = graph.most_telling(suspects, skipped) or next(iter(untried), None)
            elif not edge and suspects[0] not in (after, *skipped):
                commit = suspects[0]  # the older end, without which there is no range to give
            else:
                commit = next(iter(untried), None)
            if commit is None:
                break
            if self._verdict(commit) is None:
                skipped.add(commit)
                skips_in_a_row += 1
                continue
            if skips_in_a_row < _MOST_SKIPS_IN_A_ROW:  # once it has given up, it does not start again
                skips_in_a_row = 0
            if self._is_affected(commit) == self._is_affected(top):
                after = commit
            else:
                unchanged.add(commit)
        before = next((commit for commit in edge if commit in unchanged), None)
        if before is None:
            return _Change(None, after, tuple(suspects))
        return self._into_merged_branches(_Change(before, after, tuple(suspects)), graph)

    def _into_merged_branches(self, change: _Change, graph: Graph) -> _Change:
        """A merge may have brought the change from a branch that began before the older end."""
        suspects = list(change.suspects)
        for tip in graph.parents_outside[change.after]:
            fork = self._repository.merge_base(graph.hashes[0], tip)
            if fork is None:  # another project's history, which would not build as this one
                continue
            branch = Graph(self._repository, fork, tip)
            top = self._newest_judged(branch)
            if top is not None and self._is_affected(top) == self._is_affected(change.after):
                on_branch = self._change_up_to(top, branch)
                if on_branch.before is not None:
                    return on_branch
            elif top != tip:
                unjudged = branch.suspects(tip, [top or fork])
                suspects = [*unjudged, *suspects]
        return _Change(change.before, change.after, tuple(suspects))

    def _verdict(self, commit: str) -> Verdict | None:
        if commit not in self._verdicts:
            self._verdicts[commit] = self._judge(commit)
        return self._verdicts[commit]

    def _is_affected(self, commit: str) -> bool | None:
        verdict = self._verdict(commit)
        return None if verdict is None else verdict.rank <= self._sought.rank

    def _is_confirmed(self, side: Side[str, Verdict]) -> bool:
        again = self._judge(side.release)
        return again is not None and (again.rank <= self._sought.rank) == self._is_affected(side.release)

    def _side(self, commit: str) -> Side[str, Verdict]:
        verdict = self._verdicts[commit]
        assert verdict is not None
        return Side(commit, verdict)


def _worse(first: Verdict, second: Verdict) -> Verdict:
    return min(first, second, key=lambda verdict: verdict.rank)


def _edge_below(suspects: list[str], skipped: set[str], graph: Graph) -> list[str]:
    """The nearest ancestors that are neither suspects nor skipped. First parents come first."""
    passed_over = {*suspects, *skipped}
    edge, seen, waiting = [], set(), [suspects[-1]]
    while waiting:
        commit = waiting.pop()
        if commit in seen:
            continue
        seen.add(commit)
        if commit in passed_over:
            waiting += reversed(graph.parents[commit])
        else:
            edge.append(commit)
    return edge
