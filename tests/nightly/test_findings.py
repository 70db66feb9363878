"""What a night reports, on scripted measurements."""

import json
from datetime import date
from xml.etree import ElementTree

import pytest

from fixtures.asv_history import (
    BROKEN,
    FLAT,
    INCONCLUSIVE,
    LEAK,
    OFFLINE,
    REPORTED,
    SKIPPED,
    copy_of_case,
    copy_of_history,
    judged,
    leaking,
    without_verdict,
)
from leakbench.asv.project import prepare
from leakbench.errors import MachineError, UsageError
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.nightly import job
from leakbench.nightly.changes import ChangeKind
from leakbench.nightly.folder import NIGHTS_WITH_SERIES
from leakbench.nightly.measuring import NightOptions
from leakbench.nightly.summary import within_limit
from leakbench.results import Failed
from leakbench.results.packages import PackageChange


def kinds(outcome):
    return [change.kind for finding in outcome.findings for change in finding.changes]


@pytest.mark.parametrize(
    ("pinned", "tonight", "kind", "afterwards"),
    [
        (FLAT, {"reported": LEAK}, ChangeKind.NEW_LEAK, 0),
        (LEAK, {"reported": leaking(3 * 8192)}, ChangeKind.WORSE, 0),
        (LEAK, {"reported": FLAT}, ChangeKind.FIXED, 0),
        (FLAT, {"open_in_worker": LEAK}, ChangeKind.CONTROL_GROWS, 0),
        (FLAT, {"reported": BROKEN}, ChangeKind.BROKEN, 3),
    ],
)
def test_a_change_is_reported_once(script, pinned, tonight, kind, afterwards):
    script.pinned["reported"] = pinned
    first = script.night(**tonight)
    assert (first.exit_code, kinds(first)) == (1, [kind])
    assert first.findings[0].changes[0].since == "lmdb-1.7.1"
    assert bool(list(script.out.glob("reports/*/*/issue.md"))) == (
        kind in (ChangeKind.NEW_LEAK, ChangeKind.CONTROL_GROWS)
    )
    second = script.night()
    assert (second.exit_code, second.findings, second.earlier) == (afterwards, (), first.findings)


def test_a_known_leak_at_its_known_rate_is_not_news(script):
    script.pinned["reported"] = LEAK
    assert [script.night(reported=leaking(rate)).exit_code for rate in (8192, 7000, 9500, 8000)] == [0] * 4
    assert len(script.measured) == 4 + 4 * 2  # the pinned releases once, and no confirmation


def test_a_slow_drift_adds_up(script):
    script.pinned["reported"] = leaking(1000)
    assert [kinds(script.night(reported=leaking(rate))) for rate in (1200, 1400, 1600, 1800)] == [
        [],
        [],
        [ChangeKind.WORSE],
        [],
    ]


def test_a_leak_that_slowed_can_get_worse_again(script):
    script.pinned["reported"] = leaking(1000)
    assert [kinds(script.night(reported=leaking(rate))) for rate in (100, 900)] == [[], [ChangeKind.WORSE]]


@pytest.mark.parametrize("fluke", [LEAK, BROKEN])
def test_a_fluke_is_not_confirmed(script, fluke):
    outcome = script.night(reported=[fluke, FLAT])
    assert (outcome.exit_code, outcome.findings) == (0, ())
    assert "not confirmed" in (script.out / "summary.md").read_text()
    assert kinds(script.night(reported=LEAK)) == [ChangeKind.NEW_LEAK]


@pytest.mark.parametrize(("gap", "code"), [(INCONCLUSIVE, 3), (SKIPPED, 0), (BROKEN, 1)])
def test_a_night_without_a_verdict_is_no_fix(script, gap, code):
    script.pinned["reported"] = LEAK
    outcome = script.night(reported=gap)
    assert outcome.exit_code == code
    assert ChangeKind.FIXED not in kinds(outcome)
    assert script.night(reported=LEAK).exit_code == 0


def test_a_leak_under_tonights_floor_is_not_fixed(script):
    script.pinned["reported"] = leaking(100)
    assert script.night(reported=judged(FLAT, floor=4000)).findings == ()
    assert script.night(reported=leaking(100)).findings == ()


@pytest.mark.parametrize(
    "reason", ["pytorch 2.14.1 would require python >=3.13,<3.14.0a0", "lmdb==9 depends on Python>=3.13"]
)
def test_a_release_that_needs_a_newer_python_gets_it(script, reason):
    outcome = script.night(reported=[without_verdict(Failed(reason)), FLAT])
    assert outcome.exit_code == 0
    pythons = [target.stack.python for target in script.measured if target.variant == "reported"]
    assert pythons[-2:] == ["3.11", "3.13"]


def test_a_stack_that_breaks_twice_is_reported_twice(script):
    assert [kinds(script.night(reported=outcome)) for outcome in (BROKEN, FLAT, BROKEN)] == [
        [ChangeKind.BROKEN],
        [],
        [ChangeKind.BROKEN],
    ]


def test_a_case_has_one_finding_with_the_packages_that_differ(script):
    script.night()
    script.night(reported=INCONCLUSIVE)
    script.newest = "4.0"
    (finding,) = script.night(reported=LEAK, open_in_worker=LEAK).findings
    assert finding.title == "forked_lmdb: a new leak with lmdb 4.0"
    assert [change.kind for change in finding.changes] == [ChangeKind.NEW_LEAK, ChangeKind.CONTROL_GROWS]
    assert finding.changes[0].since == "lmdb@2027-01-02"
    assert finding.changes[0].packages == (PackageChange("lmdb", "1.7.1", "4.0"),)
    assert "| `lmdb` | `1.7.1` | `4.0` |" in (script.out / "summary.md").read_text()
    suite = ElementTree.parse(script.out / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")


def test_a_second_run_on_the_same_day_keeps_the_first(script):
    script.night()
    again = NightOptions(out=script.out, cases=["forked_lmdb"])
    script.tonight["reported"] = LEAK
    assert [job.run_night(again).exit_code for _ in range(2)] == [1, 0]
    history = History(script.out)
    verdicts = [result.verdict for result in history.read(history.revisions()[-1], REPORTED)]
    assert verdicts == ["flat", "leak", "leak", "leak"]
    assert "a new leak" in (script.out / "summary.md").read_text()


def test_a_finding_that_a_kill_kept_untold_is_told_the_next_night(script):
    with pytest.raises(KeyboardInterrupt):
        script.night(reported=[LEAK, KeyboardInterrupt()])
    assert kinds(script.night(reported=LEAK)) == [ChangeKind.NEW_LEAK]


def test_a_dead_network_is_no_finding(script):
    def unreachable(library):
        raise MachineError("Check the network.")

    script.night()
    script.releases_of = unreachable
    outcome = script.night()
    assert (outcome.exit_code, outcome.findings) == (3, ())
    assert "Check the network." in (script.out / "summary.md").read_text()


def test_nor_is_a_network_or_a_disk_that_fails_during_a_build(script):
    script.night()
    outcome = script.night(reported=OFFLINE)
    assert (outcome.exit_code, outcome.findings) == (3, ())
    assert OFFLINE.reason in (script.out / "summary.md").read_text()
    assert kinds(script.night(reported=BROKEN)) == [ChangeKind.BROKEN]


def test_a_pin_that_the_machine_failed_to_measure_again_is_a_problem(script, tmp_path, monkeypatch):
    script.night()
    monkeypatch.setenv("LEAKBENCH_CASES", str(copy_of_case(tmp_path, larger=("items = 32", "items = 128"))))
    script.pinned["reported"] = OFFLINE
    outcome = script.night(reported=FLAT)
    assert (outcome.exit_code, len(outcome.problems)) == (3, 2)


def test_a_new_meaning_of_a_step_is_not_a_worse_leak(script, tmp_path, monkeypatch):
    script.pinned["reported"] = LEAK
    script.night()
    monkeypatch.setenv("LEAKBENCH_CASES", str(copy_of_case(tmp_path, larger=("items = 32", "items = 128"))))
    script.pinned["reported"] = leaking(4 * 8192)
    assert script.night().exit_code == 0


@pytest.mark.parametrize(
    "name", [f"measurements/default/lmdb-1.7.1/{REPORTED}.json", "findings/default/forked_lmdb.json"]
)
def test_a_damaged_file_is_named_and_kept(script, name):
    script.night()
    (script.out / name).write_text('{"format": 1, "resu')
    outcome = script.night(reported=LEAK)
    assert (outcome.exit_code, kinds(outcome)) == (2, [ChangeKind.NEW_LEAK])
    assert name in (script.out / "summary.md").read_text()
    assert (script.out / f"{name}.unreadable").read_text() == '{"format": 1, "resu'
    assert script.night().exit_code == 0
    (script.out / name).write_text("again")
    script.night()
    kept = {file.read_text() for file in script.out.glob(f"{name}.unreadable*")}
    assert kept == {'{"format": 1, "resu', "again"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda ledger: ledger["known"][REPORTED]["reference"].pop("judgement"),
        lambda ledger: ledger["known"][REPORTED]["reference"]["judgement"]["findings"].clear(),
        lambda ledger: ledger["findings"][0]["changes"].clear(),
    ],
)
def test_a_ledger_without_its_evidence_is_named_and_kept(script, damage):
    script.night(reported=LEAK)
    file = script.out / "findings/default/forked_lmdb.json"
    ledger = json.loads(file.read_text())
    damage(ledger)
    file.write_text(json.dumps(ledger))
    outcome = script.night(reported=FLAT)
    (problem,) = outcome.bad_files
    assert outcome.exit_code == 2
    assert problem.startswith(f"{file} is damaged")
    assert "Restore it" in problem
    assert json.loads(file.with_suffix(".json.unreadable").read_text()) == ledger


def test_the_first_stored_history_is_carried_on(script, tmp_path):
    script.out = copy_of_history(tmp_path)
    assert script.night(reported=LEAK).exit_code == 0
    (finding,) = script.night(reported=FLAT).findings
    assert finding.changes[0].kind is ChangeKind.FIXED


def test_old_nights_keep_all_but_their_series(script):
    for _ in range(NIGHTS_WITH_SERIES + 2):
        script.night()
    history = History(script.out)
    results = [history.latest(revision, REPORTED) for revision in history.revisions()]
    assert [bool(result.series) for result in results] == [True] * 2 + [False] * 2 + [
        True
    ] * NIGHTS_WITH_SERIES
    assert all(result.judgement and result.environment.packages for result in results)


def test_a_log_stays_text(script):
    reason = "\x1b[31m``` | <img src=x> @someone\n# Title\x00\x9b"
    script.night(reported=without_verdict(Failed(reason)))
    assert (
        "| ````error: ``` \\| <img src=x> @someone # Title```` |" in (script.out / "summary.md").read_text()
    )
    failure = ElementTree.parse(script.out / "junit.xml").find(".//failure").text
    assert failure.endswith("error: ``` | <img src=x> @someone\n# Title")


def test_a_long_summary_ends_between_blocks():
    text = within_limit(["é" * 100] * 100, 1000)
    assert len(text.encode()) <= 1000
    assert text.split("\n\n")[:-1] == ["é" * 100] * 4


def test_nights_run_in_order(script):
    script.night()
    for day, message in ((date(2026, 1, 1), "in order"), (date(2030, 1, 1), "in the future")):
        with pytest.raises(UsageError, match=message):
            job.run_night(NightOptions(out=script.out, cases=["forked_lmdb"]), day)


def test_someone_elses_folder_is_left_alone(script):
    (script.out / "site").mkdir(parents=True)
    with pytest.raises(UsageError, match="is not leakbench's"):
        script.night()
    assert [path.name for path in script.out.iterdir()] == ["site"]


def test_a_project_is_not_taken_for_its_history(script):
    prepare(script.out)
    with pytest.raises(UsageError, match="Pass that as --out"):
        script.night()
    script.out /= ".asv"
    assert script.night().exit_code == 0


def edit_workload(cases):
    with (cases / "forked_lmdb/workload.py").open("a") as workload:
        workload.write("EDITED = True\n")


def test_an_edited_workload_is_measured_again_and_is_no_change_of_the_library(script, tmp_path, monkeypatch):
    cases = copy_of_case(tmp_path)
    monkeypatch.setenv("LEAKBENCH_CASES", str(cases))
    script.night()
    edit_workload(cases)
    script.pinned["reported"] = LEAK

    assert kinds(script.night()) == [], "tonight was compared with the old workload"
    history = History(script.out)
    pins = [history.latest(revision, REPORTED) for revision in history.revisions() if revision.release]
    assert [result.leaks for result in pins] == [True, True]


def test_a_baseline_without_a_digest_shows_no_change(script, tmp_path):
    script.out = copy_of_history(tmp_path)  # its reference leaks

    assert kinds(script.night(reported=FLAT)) == [], "the workload may have changed, and not the library"
    assert not History(script.out).latest(Revision("lmdb", "1.7.1"), REPORTED).leaks, "the pin was reused"
