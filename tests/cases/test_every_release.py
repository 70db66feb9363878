"""Every variant on every pinned release. The results are kept for scripts/case_table.py."""

import pytest

from leakbench.catalog import Evidence, read_case
from leakbench.catalog.find import BUILT_IN
from leakbench.explaining import run_explained
from leakbench.results import write_results
from leakbench.text.summary import as_text
from verdict.invariants import assert_invariants

pytestmark = [pytest.mark.full, pytest.mark.stack]

TARGETS = [
    target for file in sorted(BUILT_IN.glob("*/case.toml")) for target in read_case(file.parent).targets()
]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: f"{target.name}-{target.release}")
def test_the_verdict_and_the_evidence_are_the_expected_ones(target, cache):
    result = run_explained(target)
    file = cache.mkdir("corpus") / f"{target.case}-{target.variant}-{target.release}.json"
    write_results(file, [result])

    assert result.judgement, result.reason
    assert_invariants(result.judgement, result.series)
    assert not result.unexpected, f"{as_text(result)}\n{file}"
    assert result.compared_evidence[1] == Evidence(), "its evidence could not be checked"
