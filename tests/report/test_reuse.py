"""Which stored results save a report a measurement."""

import pytest
from msgspec import structs

from digests import current
from fixtures.asv_history import BROKEN, FLAT, copy_of_case
from leakbench.catalog import read_case
from leakbench.model.terms import Settings
from leakbench.report import inputs
from leakbench.wording import silent

ON_A_BRANCH = "[stack]", '[stack]\npypi = ["helper @ git+https://example.org/helper@main"]'


@pytest.mark.parametrize("change", [None, "edited", "no digest", "on a branch"])
def test_only_a_result_of_the_same_workload_and_code_is_reused(tmp_path, monkeypatch, change):
    cases = copy_of_case(tmp_path, stack=ON_A_BRANCH) if change == "on a branch" else copy_of_case(tmp_path)
    folder = cases / "forked_lmdb"
    target = read_case(folder).target("reported", "1.6.2")
    stored = current(FLAT, "1.6.2", folder)
    stored = structs.replace(stored, environment=structs.replace(FLAT.environment, stack=target.stack))
    if change == "edited":
        (folder / "workload.py").write_text("def reported(): pass")
    if change == "no digest":
        stored = structs.replace(stored, workload_digest=None)
    monkeypatch.setattr(inputs, "run_target", lambda *arguments: BROKEN)

    result = inputs.Gatherer(Settings(), silent, known=[stored]).gather(target).result

    assert result.outcome == (BROKEN if change else FLAT).outcome
