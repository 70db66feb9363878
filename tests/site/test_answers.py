from datetime import date, timedelta

import pytest
from msgspec import structs

from digests import current
from fixtures.asv_history import BROKEN, CASES, FLAT, INCONCLUSIVE, LEAK, REPORTED, copy_of_case, judged
from leakbench.audit.dependency import Dependency
from leakbench.audit.findings import audit
from leakbench.audit.inventory import Inventory
from leakbench.catalog import load_case, read_case
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.model.terms import Verdict
from leakbench.site.answers import answers_of
from leakbench.site.grid import RECENT_NIGHTS
from leakbench.text.answers import answer_text

BOUNDED = judged(LEAK, verdict=Verdict.BOUNDED)
NIGHT = date(2027, 1, 1)


NO_EXPECTATION = ('expect = { "<1.7" = "flat", ">=1.7" = "leak" }', "")


def answers(history, cases=None):
    """By default the case expects nothing, so that only the history answers."""
    if cases is None:
        cases = history.root / "cases"
        if not cases.exists():
            copy_of_case(history.root, expect=NO_EXPECTATION)
    ((subject,),) = answers_of(history, [read_case(cases / "forked_lmdb")])["lmdb"]
    return {answer.versions: (answer.label, answer.text) for answer in subject.answers}


def measured(folder, results):
    history = History(folder)
    for release, result in results.items():
        history.add(Revision("lmdb", release), REPORTED, current(result, release))
    return history


def add_night(history, days, result, release):
    history.add(Revision("lmdb", NIGHT + timedelta(days)), REPORTED, current(result, release))


def test_every_range_has_its_answer(tmp_path):
    results = {"1.2": LEAK, "1.9": LEAK, "1.10": FLAT, "2": BOUNDED, "3": BOUNDED, "4": LEAK}
    found = answers(measured(tmp_path, results))
    assert [(versions, words) for versions, (words, _) in found.items()] == [
        ("Before 1.2", "unknown"),
        ("1.2", "affected"),
        ("Between 1.2 and 1.9", "likely affected"),
        ("1.9", "affected"),
        ("Between 1.9 and 1.10", "unknown"),
        ("1.10", "not affected"),
        ("Between 1.10 and 2", "likely not affected"),
        ("2", "look-alike, not a leak"),
        ("Between 2 and 3", "likely a look-alike, not a leak"),
        ("3", "look-alike, not a leak"),
        ("Between 3 and 4", "unknown"),
        ("4", "affected"),
        ("After 4", "unknown"),
    ]
    assert found["1.2"][1].endswith("without the leak is 1.10, but 4 leaks again.")
    assert found["1.10"][1].endswith("A later release, 4, leaks.")
    assert found["4"][1].endswith("The last one measured without it is 3.")
    assert "older than the oldest measured release, 1.2 (leak)" in found["Before 1.2"][1]
    assert "newer than the newest measured release, 4 (leak)" in found["After 4"][1]


def test_a_case_without_results_or_expectations_is_not_measured(tmp_path):
    assert answers(History(tmp_path)) == {"Any version": ("not measured", "No release has a verdict yet.")}


@pytest.mark.parametrize("result", [BROKEN, INCONCLUSIVE])
def test_a_run_without_a_verdict_is_no_measurement(tmp_path, result):
    words, text = answers(measured(tmp_path, {"1": LEAK, "2": result, "3": LEAK}))["2"]
    assert words == "likely affected"
    assert "gave no verdict" in text
    assert "between 1 (leak) and 3 (leak)" in text


@pytest.mark.parametrize(
    ("fault", "words", "sentence"),
    [
        ("library", "affected", "The fault is the library's."),
        ("caller", "leaks by the caller's fault", "how the library is called"),
        ("unknown", "affected", "not known whose fault"),
    ],
)
def test_a_leak_says_whose_fault_it_is(tmp_path, fault, words, sentence):
    cases = copy_of_case(tmp_path, fault=('fault = "library"', f'fault = "{fault}"'))
    answer = answers(measured(tmp_path, {"1": LEAK}), cases)["1"]
    assert answer[0] == words
    assert sentence in answer[1]


def test_a_night_counts_by_its_release_however_old_it_is(tmp_path):
    history = measured(tmp_path, {"1.7.1": LEAK})
    add_night(history, 0, FLAT, "2.0.0+cpu")
    add_night(history, 1, BROKEN, None)
    for days in range(2, RECENT_NIGHTS + 3):
        add_night(history, days, structs.replace(FLAT, series=None), "2.1")
    found = answers(history)
    assert found["2.0.0"][1].startswith("Measured on this release by the nightly job of 2027-01-01: flat")
    assert found["1.7.1"][1].endswith("without the leak is 2.0.0.")


def test_a_night_that_contradicts_its_release_is_not_hidden(tmp_path):
    history = measured(tmp_path, {"1": LEAK, "2.0.0": FLAT})
    add_night(history, 0, LEAK, "2.0")
    found = answers(history)
    assert found["2.0.0"][0] == "measurements disagree"
    assert found["Between 1 and 2.0.0"][0] == "unknown"
    assert "No later release" in found["1"][1]
    add_night(history, 1, FLAT, "2.0")
    assert answers(history)["2.0.0"][0] == "not affected"


def test_other_variants_answer_if_they_leak_but_analogues_do_not(tmp_path):
    history = History(tmp_path)
    history.add(Revision("lmdb", "1"), "lmdb_workers.key_list.cpu", LEAK)
    history.add(Revision("lmdb", "1"), "lmdb_workers.no_workers.cpu", FLAT)
    history.add(Revision("torch", "1"), "amp_o1_cpu_copy.kept_graphs.cpu", LEAK)
    found = answers_of(history, [load_case("lmdb_workers"), load_case("amp_o1_cpu_copy")])
    assert {name: [reading.scenario.variant for reading in cases[0]] for name, cases in found.items()} == {
        "lmdb": ["reported", "key_list"],
        "apex": ["reported"],
        "torch": ["autocast"],
    }


def test_a_result_from_before_the_case_changed_gives_no_answer(tmp_path):
    cases = copy_of_case(tmp_path, expect=NO_EXPECTATION)
    history = measured(tmp_path, {"1": FLAT})
    assert answers(history, cases)["1"][0] == "not affected"
    (cases / "forked_lmdb/workload.py").write_text("def reported(): pass")

    assert list(answers(history, cases)) == ["Any version"]


def test_a_result_without_a_digest_is_shown_but_not_as_certain(tmp_path):
    history = History(tmp_path)
    history.add(Revision("lmdb", "1"), REPORTED, FLAT)

    words, text = answers(history)["1"]
    assert words == "likely not affected"
    assert "does not record its workload" in text
    add_night(history, 0, LEAK, "1")
    assert answers(history)["1"][0] == "affected"


def test_a_case_answers_before_this_history_has_run_it(tmp_path):
    found = answers(History(tmp_path), CASES)
    assert found["1.6.2"][0] == "not affected"
    assert found["1.7.1"][0] == "affected"
    assert found["After 1.7.1"][0] == "unknown"


def test_a_run_on_this_page_overrules_the_case_and_says_so(tmp_path):
    words, text = answers(measured(tmp_path, {"1.7.1": FLAT}), CASES)["1.7.1"]
    assert words == "not affected"
    assert "The case expects another verdict here" in text


def test_the_page_gives_the_answers_that_audit_gives(tmp_path):
    ((subject,), *_) = answers_of(History(tmp_path), [load_case("h5py_open_close")])["h5py"]
    on_page = {answer.versions: answer for answer in subject.answers}
    for versions, version in (
        ("3.15.1", "3.15.1"),
        ("Between 3.14.0 and 3.15.1", "3.15"),
        ("3.16.0", "3.16"),
    ):
        findings = audit(Inventory(tmp_path, [Dependency(name="h5py", version=version)]))
        (answer,) = [
            finding.answer
            for finding in (*findings.findings, *findings.unaffected)
            if finding.answer.subject.case.name == "h5py_open_close"
        ]
        assert on_page[versions].outlook is answer.outlook
        assert on_page[versions].text == answer_text(answer)
