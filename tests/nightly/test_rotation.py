"""A night measures what has changed, and a part of what has not."""

from collections import Counter
from datetime import date, timedelta

import pytest
from msgspec import structs

from fixtures.asv_history import FLAT, INCONCLUSIVE, LEAK, REPORTED
from leakbench import batch
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.model.terms import Index
from leakbench.nightly import measuring
from leakbench.nightly.rotation import ROTATION_DAYS, has_its_turn
from leakbench.stacks import Package


@pytest.fixture
def setting(script, monkeypatch):
    """What tonight's stack and machine are. Scripted results then say so too, and have the case's length."""
    fields = {"harness": "first"}

    def environment(*_):
        return structs.replace(FLAT.environment, **fields)

    def run(target, *more):
        return structs.replace(
            script.run_target(target, *more), environment=environment(), steps=target.steps
        )

    monkeypatch.setattr(batch, "run_explained", run)
    monkeypatch.setattr(measuring, "stack_for", lambda *_: None)
    monkeypatch.setattr(measuring, "describe_environment", environment)
    return fields


def measured_in_a_night(script, **outcomes):
    script.measured.clear()
    script.night(**outcomes)
    return [target.variant for target in script.measured if target.stack.frozen is None]


def test_what_has_not_changed_is_measured_once_in_each_rotation(script, setting):
    variants = measured_in_a_night(script)
    later = Counter(variant for _ in range(ROTATION_DAYS) for variant in measured_in_a_night(script))
    assert later == dict.fromkeys(variants, 1)


def test_a_kept_result_says_when_it_was_measured(script, setting, monkeypatch):
    monkeypatch.setattr(measuring, "has_its_turn", lambda *_: False)
    script.night()
    first = script.calendar.day
    assert measured_in_a_night(script) == measured_in_a_night(script) == []
    (kept,) = History(script.out).read(Revision("lmdb", script.calendar.day), REPORTED)
    assert (kept.verdict, kept.reused_from) == ("flat", first)
    assert f"measured on {first}" in (script.out / "summary.md").read_text()


@pytest.mark.parametrize(
    "change",
    [{"harness": "second"}, {"kernel": "99.0"}, {"packages": (Package("numpy", "9", Index.PYPI),)}],
    ids=lambda change: next(iter(change)),
)
def test_any_change_is_measured_and_can_be_a_finding(script, setting, monkeypatch, change):
    monkeypatch.setattr(measuring, "has_its_turn", lambda *_: False)
    script.night()
    setting.update(change)
    assert script.night(reported=LEAK).findings


def test_a_new_release_and_a_run_without_a_verdict_are_measured(script, setting, monkeypatch):
    monkeypatch.setattr(measuring, "has_its_turn", lambda *_: False)
    variants = measured_in_a_night(script, reported=INCONCLUSIVE)
    assert measured_in_a_night(script, reported=FLAT) == ["reported"]
    script.newest = "1.8.0"
    assert measured_in_a_night(script) == variants


def test_a_turn_that_fell_on_a_night_without_a_run_is_made_up():
    measured_on = date(2027, 1, 1)
    turns = [has_its_turn("case.variant", measured_on, measured_on + timedelta(days)) for days in range(20)]
    assert turns == sorted(turns)
    assert (turns[0], turns[ROTATION_DAYS]) == (False, True)
