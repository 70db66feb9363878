"""scripts/record_measurements.py."""

import sys

from digests import current
from fixtures.asv_history import LEAK, copy_of_case
from leakbench.catalog import read_case
from leakbench.catalog.knowledge import knowledge_of
from leakbench.results import write_results
from support import ROOT, run


def test_it_records_the_rates_that_agree_with_the_case_and_names_the_others(tmp_path):
    cases = copy_of_case(tmp_path)
    write_results(tmp_path / "results.json", [current(LEAK, "1.7.1"), current(LEAK, "1.6.2")])
    script = ROOT / "scripts" / "record_measurements.py"

    process = run(sys.executable, script, tmp_path / "results.json", "--cases", cases)

    assert "on 1.6.2: the case does not expect leak" in process.stdout, process.stderr
    (measurement,) = knowledge_of(read_case(cases / "forked_lmdb")).measurements
    assert measurement.release == "1.7.1"
    assert measurement.rate == "8,192 B per batch, 256 B per transaction"
