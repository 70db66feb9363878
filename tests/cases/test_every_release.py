"""Every variant on every pinned release. The results are kept for scripts/case_table.py."""

import pytest

from leakbench.catalog import read_case
from leakbench.catalog.find import BUILT_IN
from leakbench.results import write_results
from leakbench.results.describe import rate_text, verdict_text
from leakbench.runner import run_target

pytestmark = [pytest.mark.full, pytest.mark.stack]

TARGETS = [
    target for file in sorted(BUILT_IN.glob("*/case.toml")) for target in read_case(file.parent).targets()
]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: f"{target.name}-{target.release}")
def test_the_verdict_is_the_expected_one(target, cache):
    result = run_target(target)
    file = cache.mkdir("corpus") / f"{target.case}-{target.variant}-{target.release}.json"
    write_results(file, [result])

    assert result.judgement, result.reason
    assert result.verdict in target.expectation.verdicts, (
        f"{verdict_text(result)}, {rate_text(result)}: {file}"
    )
