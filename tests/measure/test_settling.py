"""The last wait of a run is left out only if threads and descriptors have long done nothing but pile up."""

import pytest

from leakbench.measure.settling import Pile


@pytest.mark.parametrize(
    ("handles", "gap_s", "only_grows"),
    [
        (range(40), 0.25, True),
        (range(40), 0.05, False),  # threads that live for a few seconds could not have ended yet
        ([*range(20), 18, *range(20, 40)], 0.25, False),
        ([1] * 20 + [9] * 20, 0.25, False),
        ([1, 2, 3, 4], 10, False),
    ],
)
def test_a_pile(handles, gap_s, only_grows):
    pile = Pile()
    for number, count in enumerate(handles):
        pile.note(count, number * gap_s)
    pile.note_pause(1)
    assert not pile.only_grows(), "a pool that closes what has been idle for a second needs a longer pause"
    pile.note_pause(2)
    assert pile.only_grows() is only_grows
