"""A trace from early in a run stands only if it explains the leak that the run ends with."""

import pytest
from msgspec import structs

from leakbench.explaining import still_explains
from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Rate
from results.answers import judgement, site


@pytest.mark.parametrize(
    ("traced", "final_rate", "stands"),
    [(900, 1000, True), (900, 200, False), (900, 1400, False), (300, 1000, False)],
    ids=["same leak", "a cache has filled", "a second leak has begun", "the trace missed most of it"],
)
def test_an_early_trace_stands_only_for_the_same_growth(traced, final_rate, stands):
    earlier = judgement("trend")
    final = structs.replace(earlier, growth=Rate(final_rate, final_rate, final_rate))

    assert still_explains(Attribution(sites=(site(size=traced),)), earlier, final) == stands
