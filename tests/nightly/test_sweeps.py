"""What a night does with its sweeps, on scripted outcomes. Each test takes one second of a made-up clock."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from msgspec import structs

from fixtures.asv_history import LEAK
from leakbench.errors import MachineError
from leakbench.history.store import History
from leakbench.history.sweeps import write_sweep_record
from leakbench.nightly import issues
from leakbench.nightly.job import merge_night, run_night
from leakbench.nightly.measuring import NightOptions
from leakbench.nightly.sweeps import turn
from leakbench.nightly.sweeps.suites import Entry, KnownLeak, Suite
from leakbench.results.sweeps import Outcome, Status
from leakbench.results.sweeps import Test as CollectedTest
from leakbench.sharding import Shard
from leakbench.site.finds import finds_of


class Sweeps:
    """`outcomes` has culprits, a status or an exception for each of the tests a to d that is not clean."""

    def __init__(self, script):
        self.script, self.now, self.outcomes, self.judged, self.reports = script, 0, {}, [], 0
        self.collected = [CollectedTest(f"t.py::{name}", Path("t.py"), name) for name in "abcd"]
        self.bytes_per_run = 0
        self.failed_files = []

    def tests(self):
        return self.collected

    def uncollected(self):
        return self.failed_files

    def open(self, bench, stack):
        self.library = bench.spec.library.package
        return self

    def judge(self, test):
        outcome = self.outcomes.get(test.name, Status.CLEAN)
        if isinstance(outcome, BaseException):
            raise outcome
        self.now += 1
        self.judged.append(f"{self.library}.{test.name}")
        if isinstance(outcome, Status):
            return Outcome(id=test.id, status=outcome), None
        culprits = tuple(outcome.split(" and "))
        leak = Outcome(id=test.id, status=Status.LEAK, reason=f"at {outcome}", culprits=culprits)
        return structs.replace(leak, bytes_per_run=self.bytes_per_run), LEAK

    def report(self, judged, result_of, out):
        ((test, _),) = judged
        self.reports += 1
        out.mkdir()
        (out / "issue.md").write_text(test.id)
        return "shop.f leaks", None, "shop.f()"

    def close(self):
        pass

    def options(self, budget_s=100, libraries=("shop",), known=(), out=None, cases=()):
        return NightOptions(
            out=out or self.script.out,
            cases=cases,
            only_sweeps=not cases,
            sweeps=[Suite(name, Entry(pytest=("t.py",), known=known)) for name in libraries],
            sweep_budget_s=budget_s,
        )

    def night(self, *arguments, **options):
        self.script.calendar.advance()
        self.judged.clear()
        return run_night(self.options(*arguments, **options))

    @property
    def record(self):
        return finds_of(History(self.script.out))[-1].sweep


@pytest.fixture
def sweeps(script, monkeypatch):
    sweeps = Sweeps(script)
    monkeypatch.setattr(turn, "time", SimpleNamespace(monotonic=lambda: sweeps.now))
    monkeypatch.setattr(turn, "ensure_stack", lambda spec, progress: None)
    monkeypatch.setattr(turn, "Judge", sweeps.open)
    return sweeps


def test_a_new_leak_is_one_finding_with_its_report_and_only_once(sweeps, script, capsys):
    sweeps.outcomes = {"b": "f", "d": "f"}
    outcome = sweeps.night()
    (leak,) = sweeps.record.leaks
    assert (outcome.exit_code, outcome.titles) == (1, ["shop.f leaks, found by b"])
    assert leak.tests == ("t.py::b", "t.py::d")
    assert (script.out / leak.report / "issue.md").is_file()
    assert leak.report in (script.out / "summary.md").read_text()
    failures = ElementTree.parse(script.out / "junit.xml").findall(".//failure")
    assert [failure.get("message") for failure in failures] == outcome.titles
    issues.main(script.out, dry_run=True)
    assert capsys.readouterr().out.startswith("# shop.f leaks, found by b\n")

    assert (sweeps.night().exit_code, sweeps.judged) == (0, [])
    script.newest, sweeps.outcomes = "2.0", {"b": "f", "d": "f"}
    assert (sweeps.night().exit_code, len(sweeps.judged), sweeps.reports) == (0, 4, 1)
    assert [(leak.found, leak.report) for leak in sweeps.record.leaks] == [(leak.found, leak.report)]
    script.newest, sweeps.outcomes = "3.0", {"a": "g", "b": "f"}
    assert sweeps.night().titles == ["shop.f leaks, found by a"]


def titles_by_release(sweeps, script, *releases, known=()):
    """The findings of one night for each release's outcomes."""
    titles = []
    for number, outcomes in enumerate(releases, start=2):
        script.newest, sweeps.outcomes = f"{number}.0", outcomes
        titles.append([title.rpartition(" ")[2] for title in sweeps.night(known=known).titles])
    return titles


@pytest.mark.parametrize("known", [(), (KnownLeak(title="Old", tests=("*::a",)),)])
def test_a_second_leak_in_a_test_is_a_finding_once(sweeps, script, known):
    both = {"a": "f and g"}
    titles = titles_by_release(sweeps, script, {"a": "f"}, both, both, known=known)
    assert titles[1:] == [["a"], []]
    assert [leak.culprits for leak in sweeps.record.leaks] == [("f",), ("g",)]


@pytest.mark.parametrize("known", [(), (KnownLeak(title="Old", tests=("*::a",)),)])
def test_a_leak_that_returns_is_a_finding(sweeps, script, known):
    titles = titles_by_release(sweeps, script, {"a": "f"}, {}, {"a": "f"}, {"a": "f"}, known=known)
    assert titles[1:] == [[], ["a"], []]


def test_a_leak_is_not_gone_while_its_test_cannot_be_judged(sweeps, script):
    titles = titles_by_release(sweeps, script, {"a": "f"}, {"a": Status.NOT_JUDGED}, {"a": "f"})
    assert titles == [["a"], [], []]


def test_a_test_that_was_clean_has_a_new_leak_even_under_a_known_name(sweeps, script):
    spread = {"a": "f", "b": "f", "c": "f"}
    assert titles_by_release(sweeps, script, {"a": "f"}, spread, spread) == [["a"], ["b"], []]


def test_a_history_from_before_origins_were_stored_reports_nothing_again(sweeps, script):
    sweeps.outcomes = {"a": "old name", "b": "old name"}
    sweeps.night()
    leaks = tuple(structs.replace(leak, sightings=(), bytes_per_run=64) for leak in sweeps.record.leaks)
    write_sweep_record(History(script.out), structs.replace(sweeps.record, leaks=leaks, clean_tests=()))
    sweeps.bytes_per_run = 64
    renamed = {"a": "f", "b": "f"}
    assert titles_by_release(sweeps, script, renamed, renamed) == [[], []]
    assert [find.gone_in for find in finds_of(History(script.out))[0].finds] == [None]


def test_a_leak_of_the_list_is_quiet_on_a_first_night(sweeps):
    sweeps.outcomes = {"a": "f", "b": "g"}
    outcome = sweeps.night(known=(KnownLeak(title="Old", tests=("*::a",), culprits=("g",)),))
    assert (outcome.exit_code, sweeps.reports) == (0, 0)
    assert [(leak.title, leak.known, len(leak.tests)) for leak in sweeps.record.leaks] == [("Old", True, 2)]


def test_the_longest_wait_goes_first_and_a_budget_only_pauses(sweeps):
    turns = []
    for _ in range(4):
        assert sweeps.night(3, ["one", "two"]).exit_code == 0
        turns.append(" ".join(sweeps.judged))
    assert turns == ["one.a one.b one.c", "two.a two.b two.c", "one.d two.d", ""]
    assert sweeps.record.whole
    assert sweeps.record.clean == 4


def test_a_paused_sweep_reports_what_it_has_and_a_new_release_goes_on_round(sweeps, script):
    sweeps.outcomes = {"a": "f"}
    assert sweeps.night(2).exit_code == 1
    assert not sweeps.record.whole
    assert sweeps.record.done == 2
    script.newest = "2.0"
    assert (sweeps.night(3).exit_code, sweeps.judged) == (0, ["shop.c", "shop.d", "shop.a"])


def test_a_killed_night_loses_nothing(sweeps):
    sweeps.outcomes = {"a": "f", "c": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        sweeps.night()
    sweeps.outcomes = {}
    assert (sweeps.night().exit_code, sweeps.judged, sweeps.reports) == (1, ["shop.c", "shop.d"], 1)


def test_a_failing_machine_is_no_finding_and_no_tests_outcome(sweeps, script, monkeypatch):
    def offline(library):
        raise MachineError("No network.")

    sweeps.outcomes = {"b": MachineError("The disk is full.")}
    outcome = sweeps.night()
    assert (outcome.exit_code, outcome.problems) == (3, ("Could not sweep shop 1.7.1. The disk is full.",))
    sweeps.outcomes = {}
    with monkeypatch.context() as patch:
        patch.setattr(script, "releases_of", offline)
        assert sweeps.night().problems == ("Could not sweep shop. No network.",)
    assert (sweeps.night().exit_code, sweeps.judged) == (0, ["shop.b", "shop.c", "shop.d"])


def test_a_file_that_cannot_be_collected_is_a_problem_once_for_each_release(sweeps):
    sweeps.failed_files = [Outcome(id="u.py", status=Status.NOT_JUDGED, reason="No h5py.", collected=False)]
    (problem,) = sweeps.night().problems
    assert "missed the tests of 1 file" in problem
    assert "u.py: No h5py." in problem
    assert sweeps.night().problems == ()


@pytest.mark.parametrize("not_judged", ["abcd", "abc"])
def test_a_suite_of_which_too_little_can_be_judged_is_swept_again(sweeps, not_judged):
    sweeps.outcomes = dict.fromkeys(not_judged, Status.NOT_JUDGED)
    assert sweeps.night().exit_code == 3
    assert not sweeps.record.whole
    sweeps.outcomes = {}
    assert (sweeps.night().exit_code, sweeps.record.clean) == (0, 4)


@pytest.mark.parametrize("killed", [False, True])
def test_shards_merge_and_the_next_night_goes_on_from_there(sweeps, script, tmp_path, killed):
    def night(name):
        script.calendar.advance()
        sweeps.judged.clear()
        for index in (1, 2):
            out = tmp_path / name / str(index)
            if script.out.exists():
                shutil.copytree(script.out, out)
            try:
                run_night(sweeps.options(3, out=out, cases=["forked_lmdb"]), shard=Shard(index, 2))
            except KeyboardInterrupt:
                assert killed
        return merge_night(NightOptions(out=script.out), [tmp_path / name])

    sweeps.outcomes = {"a": "f", "c": KeyboardInterrupt() if killed else Status.CLEAN}
    outcome = night("first")
    assert (outcome.titles, len(outcome.rows)) == (["shop.f leaks, found by a"], 2)
    assert ["before its sweeps ended" in text for text in outcome.problems] == [True] * killed
    assert (script.out / sweeps.record.leaks[0].report / "issue.md").is_file()
    sweeps.outcomes = {}
    assert (night("second").exit_code, sweeps.judged) == (0, ["shop.c"] * killed + ["shop.d"])
    assert sweeps.record.whole
    assert sweeps.record.leaking == 1
