import math
from datetime import date

import pytest
from msgspec import structs

from fixtures.asv_history import CASES, FLAT, REPORTED, copy_of_case, judged, leaking, leaking_threads
from leakbench.asv.find import greatest_rise, rise_between
from leakbench.catalog import read_case
from leakbench.errors import LeakbenchError, UsageError
from leakbench.history.figures import LIVE_GROWTH, Level, clearly_above
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.history.timeline import Timeline
from leakbench.model.terms import Verdict


@pytest.fixture
def timeline(tmp_path):
    other = '[variants.other]\ncontrol = true\nlibrary = "py-other"\nreleases = { "2.0" = {} }\n'
    other += "[variants.reported]"
    cases = copy_of_case(tmp_path, "wide", more=('"1.6.2"', '"1.10.0"'), other=("[variants.reported]", other))
    history = History(tmp_path)
    history.add(Revision("lmdb", date(2026, 1, 2)), REPORTED, FLAT)
    return Timeline([read_case(CASES / "forked_lmdb"), read_case(cases / "wide")], history)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("lmdb", "lmdb-1.6.2 lmdb-1.7.1 lmdb-1.10.0 lmdb@2026-01-02"),
        ("lmdb-1.6.2..lmdb-1.10.0", "lmdb-1.7.1 lmdb-1.10.0"),
        ("..lmdb-1.7.1", "lmdb-1.6.2 lmdb-1.7.1"),
        ("lmdb-1.10.0..", "lmdb@2026-01-02"),
        ("lmdb-1.7.1^! py-other", "lmdb-1.7.1 py-other-2.0"),
        ("lmdb-1.6.2..lmdb-1.7.5", "lmdb-1.7.1 lmdb-1.7.5"),
        ("7780d8a3", "lmdb-1.7.1"),
    ],
)
def test_selecting(timeline, text, names):
    assert [revision.name for revision in timeline.select(text)] == names.split()


@pytest.mark.parametrize(
    "text",
    [
        "..",
        "lmdb-1.7.1..lmdb-1.6.2",
        "lmdb-1.6.2..py-other-2.0",
        "lmdb@2026-13-01",
        "lmdb-1/2",
        "torch-2.0",
        "wide",
    ],
)
def test_bad_selections(timeline, text):
    with pytest.raises(UsageError):
        timeline.select(text)


@pytest.mark.parametrize(
    ("name", "variants"),
    [
        ("lmdb-1.6.2", {"forked_lmdb.reported", "forked_lmdb.open_in_worker"}),
        ("py-other-2.0", {"wide.other"}),
        (
            "lmdb-1.7.5",
            {"forked_lmdb.reported", "forked_lmdb.open_in_worker", "wide.reported", "wide.open_in_worker"},
        ),
    ],
)
def test_a_revision_runs_its_own_variants(timeline, name, variants):
    running = {
        scenario.name for scenario in timeline.scenarios if timeline.runs_on(scenario, timeline.find(name))
    }
    assert running == {f"{variant}.cpu" for variant in variants}


@pytest.mark.parametrize(
    ("new", "old", "worse"),
    [
        (leaking(0.5, spread=5), FLAT, True),
        (leaking(1400), leaking(1000), False),
        (leaking(1600), leaking(1000), True),
        (leaking(2000, spread=0.5), leaking(1000, spread=0.5), False),
        (leaking_threads(2), leaking_threads(1), True),
        (FLAT, leaking(1000), False),
    ],
)
def test_clearly_above(new, old, worse):
    assert clearly_above(new, old) is worse


def test_undecided_bytes_beside_a_leak_of_threads_are_not_clean():
    doubt = structs.replace(leaking(50).judgement.findings[0], verdict=Verdict.INCONCLUSIVE)
    result = leaking_threads(1)
    assert math.isnan(LIVE_GROWTH.level(judged(result, findings=(*result.judgement.findings, doubt))).value)


@pytest.mark.parametrize(
    ("values", "found"),
    [
        ([1, 1, 1, 1, 9, 9, 9], (3, 4)),
        ([1, 9], (0, 1)),
        ([None, 1, 1, None, 9, None], (2, 4)),
        ([1, 2, 2, 2, 90], (3, 4)),
        ([9, 9, 9], None),
    ],
)
def test_find_steps_round_failures(values, found):
    assert greatest_rise(list(range(len(values))), lambda at: values[at] and Level(values[at])) == found


def test_find_gives_up_without_two_figures():
    with pytest.raises(LeakbenchError, match="Fewer than two"):
        greatest_rise([0, 1, 2], lambda at: Level(1) if at == 1 else None)


@pytest.mark.parametrize(
    ("values", "stored", "found"),
    [
        ([1, 1, 1, 900, 900, 900, 1], {5: 900}, (2, 3)),
        ([900, 1, 1, 900, 900], {1: 1}, (2, 3)),
        ([1, 1, 1, 1, 1], {2: 900}, None),  # a new measurement does not bear the stored one out
        ([1, 1, 1, 900, 1], {1: 5000, 3: 900}, (2, 3)),
        ([1, 1, 900, 1, 1], {}, None),
    ],
)
def test_find_searches_between_equal_ends_where_a_stored_result_differs(values, stored, found):
    known = {0: values[0], len(values) - 1: values[-1]} | stored

    def measured_level(place):
        known[place] = values[place]
        return Level(values[place])

    def known_level(place):
        return Level(known[place]) if place in known else None

    assert rise_between(list(range(len(values))), known_level, measured_level) == found
