"""What audit and list say of a release, and how that follows the case's files."""

from datetime import date

import pytest
from packaging.version import Version

from leakbench.audit.cases import cases_about
from leakbench.catalog import load_cases, read_case
from leakbench.catalog.aliases import library_key
from leakbench.catalog.digest import workload_digest
from leakbench.catalog.knowledge import knowledge_of, libraries_of
from leakbench.catalog.measured import Measurement, write_measured
from leakbench.model.terms import Verdict


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def record(case_file, release, verdict=Verdict.LEAK, nightly=False):
    measurement = Measurement(
        variant="reported",
        release=release,
        nightly=nightly,
        verdict=verdict,
        rate="64 B per step",
        bytes_per_step=64,
        day=date(2027, 1, 1),
        workload_digest=workload_digest(read_case(case_file.parent).target("reported", release)),
    )
    write_measured(case_file.parent, [measurement])


@pytest.mark.parametrize(
    ("versions", "answer", "basis", "fixed_in", "code"),
    [
        ("==0.9", "unknown", "none", "2.0", 0),  # though `expect` says "<2"
        ("==1.0.0", "affected", "measured", "2.0", 1),
        ("==1.2+cpu", "affected", "measured", "2.0", 1),
        ("==1.1", "likely-affected", "between", "2.0", 1),
        ("==1.10", "unknown", "between", "2.0", 0),
        ("==2.0rc1", "unknown", "between", "2.0", 0),
        ("==2", "not-affected", "measured", None, 0),
        ("==2.5", "likely-not-affected", "between", None, 0),
        ("==3.1", "unknown", "none", None, 0),
        ("", "unknown", "none", "2.0", 0),
        (">=2", "unknown", "none", None, 0),
        (">=1,<1.2", "likely-affected", "between", "2.0", 1),
        ("==1.1.*", "likely-affected", "between", "2.0", 1),
        ("~=1.1", "unknown", "between", "2.0", 0),
        ("~=2.1", "likely-not-affected", "between", None, 0),
        ("===odd", "unknown", "none", "2.0", 0),
    ],
)
def test_measured_between_and_unknown_are_kept_apart(audit_of, versions, answer, basis, fixed_in, code):
    done = audit_of(f"leaky-lib{versions}")
    (found,) = done.answers
    assert (found["answer"], found["basis"], found["fixed_in"]) == (answer, basis, fixed_in)
    assert done.code == code
    assert bool(done.data["findings"]) == ("not-affected" not in answer)


def test_a_finding_gives_trigger_rate_workaround_and_fix(audit_of, case_file):
    record(case_file, "1.2")
    done = audit_of("leaky-lib==1.1")
    for text in (
        "Reads a page",
        "On 1.2: leak, 64 B per step",
        "Close the reader.",
        "without the leak is 2.0",
    ):
        assert text in done.text
    expected = {
        "package": "leaky-lib",
        "version": "1.1",
        "trigger": "Reads a page",
        "workaround": "Close the reader.",
        "rests_on": ["1.0", "1.2"],
        "measured_release": "1.2",
        "bytes_per_step": 64,
        "measured_on": "2027-01-01",
        "line": 1,
    }
    assert done.data["format"] == 1
    assert {key: done.answers[0][key] for key in expected} == expected


@pytest.mark.parametrize(
    ("old", "new", "answer", "fixed_in"),
    [
        ('"<2" = "leak"', '"<2" = "bounded"', "look-alike", "2.0"),
        ('"<2" = "leak"', '"<2" = ["leak", "bounded"]', "unknown", None),
        ('fault = "library"', 'fault = "caller"', "misuse", "2.0"),
        ('fault = "library"', 'fault = "unknown"', "affected", "2.0"),
        ('about = "Reads a page"', 'devices = ["cuda"]', "not-measured", None),
    ],
)
def test_only_a_leak_that_is_the_librarys_fault_fails(audit_of, case_file, old, new, answer, fixed_in):
    edit(case_file, old, new)
    done = audit_of("leaky-lib==1.2")
    assert [(found["answer"], found["fixed_in"]) for found in done.data["findings"]] == [(answer, fixed_in)]
    assert done.code == 0


def test_a_package_without_a_case_is_unknown(audit_of):
    done = audit_of("Other_Thing==1.0")
    assert [package["package"] for package in done.data["unknown_packages"]] == ["other-thing"]
    assert "their leaks are unknown: Other_Thing" in done.text
    assert done.code == 0


def test_an_edited_expectation_overrules_a_recorded_run(audit_of, command, case_file):
    record(case_file, "1.2")
    edit(case_file, '"<2" = "leak", ">=2"', '"<1.2" = "leak", ">=1.2"')
    (found,) = audit_of("leaky-lib==1.2").answers
    assert (found["answer"], found["rate"]) == ("not-affected", None)
    (case,) = [case for case in command("list").data["cases"] if case["case"] == "reader"]
    assert [
        (known["version"], known["answer"], known["fixed_in"]) for known in case["variants"][0]["releases"]
    ] == [
        ("1.0", "affected", "1.2"),
        ("1.2", "not-affected", None),
        ("2.0", "not-affected", None),
        ("3.0", "not-affected", None),
    ]


def test_a_recorded_release_counts_until_the_workload_changes(audit_of, case_file):
    record(case_file, "4.0", nightly=True)
    assert audit_of("leaky-lib==4").answers[0]["answer"] == "affected"
    assert "is 2.0, but 4.0 leaks again" in audit_of("leaky-lib==1").text
    edit(case_file.with_name("workload.py"), "pass", "return")
    assert audit_of("leaky-lib==4").answers[0]["answer"] == "unknown"


def test_a_leak_with_only_the_newest_dependencies_fails(audit_of, case_file):
    record(case_file, "3.0", nightly=True)
    done = audit_of("leaky-lib==3")
    assert done.answers[0]["answer"] == "disputed"
    assert done.code == 1


def test_other_variants_that_leak_share_a_block_and_analogues_are_left_out(audit_of, case_file):
    expect = 'expect = { "<2" = "leak", ">=2" = "flat" }'
    with case_file.open("a") as file:
        file.write(f'[variants.writing]\nabout = "Writes a page"\n{expect}\n')
        file.write(f"[variants.alike]\nanalogue = true\n{expect}\n")
    done = audit_of("leaky-lib==1")
    assert [found["variant"] for found in done.answers] == ["reported", "writing"]
    assert "also        Writes a page. On 1.0: leak." in done.text
    assert done.text.count("Close the reader.") == 1


@pytest.mark.parametrize("content", ["{", '{"format": 2}', '{"format": 1, "measurements": [{}]}'])
def test_damaged_measurements_are_named_and_the_expectations_still_answer(
    audit_of, command, case_file, content
):
    case_file.with_name("measured.json").write_text(content)
    audited = audit_of("leaky-lib==1")
    assert audited.answers[0]["answer"] == "affected"
    for done in (audited, command("list")):
        assert done.code == 2
        assert "measured.json" in done.text


def test_a_damaged_case_of_ones_own_is_never_passed_over(audit_of, case_file):
    case_file.write_text("libary =")
    done = audit_of("other==1")
    assert done.code == 2
    assert "case.toml" in done.text


def test_a_cases_words_cannot_steer_the_terminal(audit_of, case_file):
    edit(case_file, "Close the reader.", r"\u001b[2J\u0007[red]Close")
    assert "workaround  [red]Close" in audit_of("leaky-lib==1").text


def test_every_case_that_ships_is_found_by_each_of_its_libraries():
    cases, _ = load_cases()
    for library in {library for case in cases for library in libraries_of(case)}:
        found, _ = cases_about({library_key(library)})
        assert {case.name for case in found} >= {case.name for case in cases if library in libraries_of(case)}
    assert [case.name for case in cases if knowledge_of(case).error] == []


def test_list_has_each_case_that_ships_with_the_verdicts_that_it_expects(command):
    listed = {case["case"]: case for case in command("list").data["cases"]}
    for case in load_cases()[0]:
        for variant in listed[case.name]["variants"]:
            if variant["device"] != "cpu":
                continue
            verdicts = {Version(known["version"]): known["verdict"] for known in variant["releases"]}
            for release in case.releases(variant["variant"]):
                assert (
                    verdicts[Version(release)]
                    in case.target(variant["variant"], release).expectation.verdicts
                )
