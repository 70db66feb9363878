from hypothesis import given
from hypothesis import strategies as st

from leakbench.bisection.search import Conclusion, search
from leakbench.model.terms import Verdict

LETTERS = {"L": Verdict.LEAK, "b": Verdict.BOUNDED, "r": Verdict.RECLAIMABLE, "f": Verdict.FLAT, "x": None}


def searched(history, second_runs=None):
    """One letter a release. Returns the outcome, the two sides' positions, and what was asked."""
    asked = []

    def judge(release):
        script = second_runs if second_runs and int(release) in asked else history
        asked.append(int(release))
        return LETTERS[script[int(release)]]

    answer = search([str(position) for position in range(len(history))], judge)
    sides = tuple(int(side.release) for side in (answer.before, answer.after) if side)
    return answer.conclusion, sides, asked


@given(st.from_regex(r"[xbrf]*[brf]x*L[xL]*", fullmatch=True), st.booleans())
def test_it_finds_the_nearest_releases_that_can_be_judged(history, fixed):
    first_leak = history.index("L")
    expected = (len(history[:first_leak].rstrip("x")) - 1, first_leak)
    if fixed:
        history, expected = history[::-1], tuple(len(history) - 1 - side for side in expected[::-1])
    outcome, sides, asked = searched(history)
    assert (outcome, sides) == (Conclusion.FOUND, expected)
    assert sorted(asked) == sorted([*set(asked), *sides])  # only the two sides are measured twice


def test_it_halves():
    assert len(searched("f" * 700 + "L" * 324)[2]) <= 2 + 10 + 2


def test_a_change_between_lesser_verdicts_is_found_too():
    assert searched("rrrLff")[:2] == (Conclusion.FOUND, (3, 4))


def test_ends_that_agree_stop_it():
    assert searched("xLffL") == (Conclusion.ENDS_AGREE, (1, 4), [0, 1, 4])


def test_one_release_is_too_few():
    assert searched("xLx")[0] is Conclusion.TOO_FEW


def test_either_side_can_fail_to_confirm():
    for second_runs in ("LL", "ff", "fx"):
        assert searched("fL", second_runs)[0] is Conclusion.UNCONFIRMED
    assert searched("fL", "rL")[0] is Conclusion.FOUND
