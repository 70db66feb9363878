import pytest

from leakbench.model.terms import Cause
from leakbench.text.causes import CAUSES
from support import ROOT


@pytest.mark.parametrize("cause", list(Cause))
def test_a_cause_has_its_words_and_is_in_the_manual(cause):
    assert CAUSES[cause].what
    assert CAUSES[cause].remedy or cause is Cause.ALLOCATOR, "only an allocator's remedy comes from its pool"
    assert f"`{cause}`" in (ROOT / "docs/method.md").read_text()
