"""The search over commits, on real git histories with scripted verdicts."""

import pytest

from leakbench.bisection.commit_search import search_commits
from leakbench.bisection.search import Conclusion
from leakbench.model.terms import Verdict
from leakbench.stacks.repository import Repository
from repositories import history

LEAK, FLAT = Verdict.LEAK, Verdict.FLAT
LINE = {number: [number - 1] if number else [] for number in range(64)}
#   old1 - old2 - old3 ----------- late
#  /                                   \
# root - start - main1 - main2 - merge - last_merge - end
#             \                 /
#              side1 - side2 - side3
MERGES = {
    "root": [],
    "old1": ["root"],
    "old2": ["old1"],
    "old3": ["old2"],
    "late": ["old3"],
    "start": ["root"],
    "main1": ["start"],
    "main2": ["main1"],
    "side1": ["start"],
    "side2": ["side1"],
    "side3": ["side2"],
    "merge": ["main2", "side3"],
    "last_merge": ["merge", "late"],
    "end": ["last_merge"],
}


class Searcher:
    def __init__(self, folder, parents):
        self.hashes = history(folder, parents)
        self.names = {full_hash: name for name, full_hash in self.hashes.items()}
        self.repository = Repository.open(folder)

    def __call__(self, first, last, verdict_of):
        """Returns the conclusion, the two sides and the suspects. `measured` has what it asked for."""
        self.measured = []

        def judge(full_hash):
            self.measured.append(self.names[full_hash])
            return verdict_of(self.names[full_hash])

        answer = search_commits(self.repository, self.hashes[first], self.hashes[last], judge)
        sides = [self.names[side.release] for side in (answer.before, answer.after) if side]
        return answer.conclusion, sides, [self.names[commit] for commit in answer.suspects]


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    return Searcher(tmp_path_factory.mktemp("line") / "repository", LINE)


@pytest.fixture(scope="module")
def merges(tmp_path_factory):
    return Searcher(tmp_path_factory.mktemp("merges") / "repository", MERGES)


def descends_from(name, ancestor):
    return name == ancestor or any(descends_from(parent, ancestor) for parent in MERGES[name])


def leak_from(culprit, broken=()):
    def verdict_of(number):
        if number in broken:
            return None
        return LEAK if number >= culprit else FLAT

    return verdict_of


def test_any_of_64_commits_is_found_and_confirmed_in_nine_measurements(line):
    for culprit in range(1, 64):
        assert line(0, 63, leak_from(culprit)) == (Conclusion.FOUND, [culprit - 1, culprit], [culprit])
        assert len(line.measured) <= 9
        assert line.measured.count(culprit - 1) == 2
        assert line.measured.count(culprit) == 2


def test_a_fix_is_found(line):
    assert line(0, 63, lambda number: LEAK if number < 40 else FLAT)[:2] == (Conclusion.FOUND, [39, 40])
    assert len(line.measured) == 9


def test_a_leak_is_sought_before_any_other_change(line):
    verdicts = [LEAK] * 10 + [FLAT] * 30 + [Verdict.RECLAIMABLE] * 24
    assert line(0, 63, verdicts.__getitem__)[1] == [9, 10]


def test_without_a_leak_another_change_is_found(line):
    assert line(0, 63, lambda number: Verdict.BOUNDED if number < 40 else FLAT)[1] == [39, 40]


@pytest.mark.parametrize("verdict", [LEAK, FLAT])
def test_ends_that_agree_are_both_measured(line, verdict):
    assert line(0, 63, lambda number: verdict)[:2] == (Conclusion.ENDS_AGREE, [0, 63])


@pytest.mark.parametrize("fickle", [19, 20])
def test_a_side_that_changes_its_verdict_is_not_confirmed(line, fickle):
    def verdict_of(number):
        is_second_run = number == fickle and line.measured.count(number) == 2
        return LEAK if (number >= 20) != is_second_run else FLAT

    assert line(0, 63, verdict_of)[0] is Conclusion.UNCONFIRMED


def test_a_broken_stretch_away_from_the_change_costs_few_builds(line):
    assert line(0, 63, leak_from(50, broken=range(22, 42))) == (Conclusion.FOUND, [49, 50], [50])
    assert len(line.measured) <= 12


def test_broken_commits_at_the_change_leave_a_range(line):
    assert line(0, 63, leak_from(31, broken=(30, 31, 32))) == (Conclusion.FOUND, [29, 33], [30, 31, 32, 33])


def test_a_long_broken_stretch_is_not_built_to_its_last_commit(line):
    conclusion, (before, after), suspects = line(0, 63, leak_from(30, broken=range(1, 63)))
    assert conclusion is Conclusion.FOUND
    assert suspects == list(range(before + 1, after + 1))
    assert 30 in suspects
    assert len(line.measured) < 30


def test_broken_ends_give_way_to_the_nearest_that_can_be_judged(line):
    broken = [0, 1, *range(52, 64)]
    assert line(0, 63, leak_from(51, broken))[1] == [50, 51]
    assert line(0, 63, leak_from(3, broken))[1] == [2, 3]
    assert line(0, 63, leak_from(55, broken))[:2] == (Conclusion.ENDS_AGREE, [2, 51])


def test_a_workload_that_never_runs_ends_the_search_soon(line):
    assert line(0, 63, lambda number: None)[0] is Conclusion.TOO_FEW
    assert len(line.measured) <= 7


@pytest.mark.parametrize("culprit", [name for name in MERGES if name not in ("root", "start")])
@pytest.mark.parametrize(("old", "new"), [(FLAT, LEAK), (LEAK, FLAT)])
def test_every_commit_of_a_merged_branch_can_be_blamed(merges, culprit, old, new):
    found = merges("start", "end", lambda name: new if descends_from(name, culprit) else old)
    assert found == (Conclusion.FOUND, [MERGES[culprit][0], culprit], [culprit])


def test_a_merge_that_brings_an_old_leak_back_is_blamed_and_not_its_branch(merges):
    leaking = {"root", "old1", "old2", "old3", "late", "last_merge", "end"}
    assert merges("start", "end", lambda name: LEAK if name in leaking else FLAT)[2] == ["last_merge"]


def test_a_merged_branch_that_does_not_build_stays_under_suspicion(merges):
    def verdict_of(name):
        if name in ("old3", "late"):
            return None
        return LEAK if descends_from(name, "last_merge") else FLAT

    assert merges("start", "end", verdict_of)[2] == ["old3", "late", "last_merge"]


@pytest.mark.parametrize("culprit", ["old2", "main1"])
def test_ends_on_two_branches_are_searched_from_their_fork(merges, culprit):
    found = merges("late", "main2", lambda name: LEAK if descends_from(name, culprit) else FLAT)
    assert found == (Conclusion.FOUND, [MERGES[culprit][0], culprit], [culprit])
