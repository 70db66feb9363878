"""Which tests are one leak, and which leaks are new."""

import random

from leakbench.sweep.grouping import against, by_culprit, joined
from leakbench.sweep.model import Leak


def leak(*culprits, call=None):
    return Leak(
        tests=(" ".join(culprits),), title="", call=call, culprits=culprits, evidence="", bytes_per_run=1
    )


def test_a_test_with_two_leaks_does_not_make_them_one_in_any_order():
    found = [leak("a"), leak("b"), leak("a", "b"), leak("b", "a"), leak("c", "a")]
    for seed in range(10):
        random.Random(seed).shuffle(found)
        groups = [[one.tests[0] for one in group] for group in by_culprit(found)]
        assert groups == [["a", "a b"], ["b", "b a"], ["c a"]]


def test_a_second_leak_in_a_test_that_leaked_already_is_new():
    marked = against([leak("a"), leak("b", "a")], baseline=[leak("a")])

    assert [(one.culprits[0], one.new) for one in marked] == [("b", True), ("a", False)]


def test_scripts_that_come_down_to_one_call_are_one_leak_only_if_they_share_a_culprit():
    found = [leak("a", call="f"), leak("b", "a", call="f"), leak("c", call="f"), leak("d", "a", call="g")]

    assert [one.tests for one in joined(found)] == [("a", "b a"), ("c",), ("d a",)]
