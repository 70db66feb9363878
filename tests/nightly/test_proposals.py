"""What a night proposes that the cases should know, on scripted measurements."""

import shutil

import pytest
from packaging.version import Version

from fixtures.asv_history import FLAT, INCONCLUSIVE, LEAK, copy_of_case, judged, leaking
from leakbench.catalog import load_case
from leakbench.catalog.answers import answer_for
from leakbench.catalog.knowledge import knowledge_of, subjects_of


@pytest.fixture
def cases(script, tmp_path, monkeypatch):
    """A case that has accepted the proposals of a first night, on which all was as it expects."""
    folder = copy_of_case(tmp_path, pin=('"1.6.2" = {}\n', ""))
    monkeypatch.setenv("LEAKBENCH_CASES", str(folder))
    script.pinned["reported"] = LEAK
    assert proposed(script.night()) == [("1.7.1", "leak")]
    accept(script, folder)
    return folder


def proposed(outcome):
    return [(proposal.measurement.release, proposal.measurement.verdict) for proposal in outcome.proposals]


def accept(script, cases):
    shutil.copytree(script.out / "proposals", cases, dirs_exist_ok=True)


def answer_on(release):
    case = load_case("forked_lmdb")
    (subject,) = subjects_of(case, "lmdb", knowledge_of(case).measurements)
    return answer_for(subject, Version(release))


def test_once_accepted_a_rate_is_known_and_is_not_proposed_again(script, cases):
    assert answer_on("1.7.1").example.measurement.bytes_per_step == 8192
    assert proposed(script.night()) == []
    assert list((script.out / "proposals").iterdir()) == []


def test_new_releases_are_proposed_until_they_are_accepted(script, cases):
    script.newest = "2.0"
    outcome = script.night()
    assert proposed(outcome) == [("2.0", "leak")]
    assert outcome.exit_code == 0
    assert "| `lmdb 2.0` | `nothing` | `leak (heap), 8,192 B" in (script.out / "summary.md").read_text()
    assert answer_on("2.0").outlook == "unknown"

    script.newest = "3.0"
    assert proposed(script.night(reported=FLAT)) == [("2.0", "leak"), ("3.0", "flat")]
    accept(script, cases)
    assert answer_on("1.9").outlook == "likely-affected"
    assert answer_on("1.7.1").fixed_in.name == "3.0"
    assert proposed(script.night()) == []


def test_a_fix_that_a_second_process_does_not_show_is_not_proposed(script, cases):
    script.newest = "2.0"
    assert proposed(script.night(reported=[FLAT, INCONCLUSIVE])) == []


def test_runs_too_noisy_to_see_the_leak_propose_no_fix(script, cases):
    script.newest = "2.0"
    script.night(reported=judged(FLAT, floor=10_000, counted_floor=10_000))
    assert proposed(script.night()) == []


def test_only_a_clear_change_of_rate_is_proposed(script, cases):
    script.newest = "2.0"
    script.night()
    accept(script, cases)
    assert proposed(script.night(reported=leaking(9000))) == []
    (proposal,) = script.night(reported=leaking(30_000)).proposals
    assert (proposal.before.bytes_per_step, proposal.measurement.bytes_per_step) == (8192, 30_000)


def test_the_newest_dependencies_may_dispute_a_release_and_agree_again(script, cases):
    assert proposed(script.night(reported=FLAT)) == [("1.7.1", "flat")]
    accept(script, cases)
    assert answer_on("1.7.1").outlook == "disputed"
    script.night(reported=LEAK)
    accept(script, cases)
    assert answer_on("1.7.1").outlook == "affected"


def test_a_contradicted_expectation_asks_for_an_edit(script):
    outcome = script.night()  # flat on every release
    assert [proposal.measurement.release for proposal in outcome.proposals if proposal.needs_edit] == [
        "1.7.1"
    ]
    assert "These contradict `expect`" in (script.out / "summary.md").read_text()
    assert '"release":"1.7.1"' not in (script.out / "proposals/forked_lmdb/measured.json").read_text()
