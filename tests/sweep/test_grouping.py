"""Which tests are one leak, and which leaks are new."""

import random

import pytest
from msgspec import structs

from leakbench.results.sameness import Origin
from leakbench.results.sweeps import Leak, Outcome, Status, Sweep
from leakbench.sweep.folder import read_sweep
from leakbench.sweep.grouping import against, by_culprit, joined
from support import ROOT


def leak(*culprits, call=None):
    return Leak(
        tests=(" ".join(culprits),), title="", call=call, culprits=culprits, evidence="", bytes_per_run=1
    )


def lost(*native, size=1000, function="read (reader.py)", code="return _reader.read_any(text)", paths=1):
    name = " < ".join([*native, f"{function}: {code}"])
    return Origin(name=name, native=native, function=function, code=code, bytes_per_run=size, paths=paths)


def unproved(name, size):
    return Origin(
        name=name, function=name, code=name, bytes_per_run=size, culprit=False, proved=False, regular=True
    )


def in_test(name):
    return Origin(name=name, function=f"{name} (t.py)", code="keep([1])", bytes_per_run=72)


def swept(tests, baseline=None):
    """`tests` has the origins of each test, and none for one that is clean."""
    outcomes = [
        Outcome(
            id=test,
            status=Status.LEAK if origins else Status.CLEAN,
            culprits=tuple(origin.name for origin in origins if origin.culprit),
            origins=tuple(origins),
            bytes_per_run=sum(origin.bytes_per_run for origin in origins),
        )
        for test, origins in tests.items()
    ]
    leaks = [
        Leak(
            tests=tuple(outcome.id for outcome in group),
            title="",
            culprits=group[0].culprits,
            origins=group[0].origins,
            evidence="",
            bytes_per_run=group[0].bytes_per_run,
            report="reports/first",
        )
        for group in by_culprit(outcome for outcome in outcomes if outcome.culprits)
    ]
    return Sweep(format=1, leaks=against(joined(leaks), outcomes, baseline), tests=tuple(outcomes))


def failing(sweep):
    return [test for leak in sweep.leaks if leak.new for test in leak.tests]


TABLE, WORD = lost("read_table", "read_any"), lost("read_word", "read_any", size=56)
REFERENCES = Origin(name="references to bytes in ujson.dumps")


def test_a_test_with_two_leaks_does_not_make_them_one_in_any_order():
    found = [leak("a"), leak("b"), leak("a", "b"), leak("b", "a"), leak("c", "a")]
    for seed in range(10):
        random.Random(seed).shuffle(found)
        groups = [[member.tests[0] for member in group] for group in by_culprit(found)]
        assert groups == [["a", "a b"], ["b", "b a"], ["c a"]]


def test_scripts_that_come_down_to_one_call_are_one_leak_only_if_they_share_a_culprit():
    found = [leak("a", call="f"), leak("b", "a", call="f"), leak("c", call="f"), leak("d", "a", call="g")]

    assert [merged.tests for merged in joined(found)] == [("a", "b a"), ("c",), ("d a",)]


def test_native_functions_group_tests_whichever_python_line_calls_them():
    from_file = lost("read_table", "read_any", function="load (reader.py)")

    sweep = swept({"a": [TABLE], "b": [from_file], "c": [WORD]})

    assert [sorted(leak.tests) for leak in sweep.leaks] == [["a", "b"], ["c"]]


UNCHANGED = {
    "a new test shows it too": ({"a": [TABLE]}, {"a": [TABLE], "b": [lost(*TABLE.native, size=9)]}),
    "the test calls it more often": ({"a": [lost()]}, {"a": [lost(size=3000)]}),
    "the test is renamed": ({"a": [in_test("a")]}, {"b": [in_test("b")]}),
    "its parameters shift": ({"a[0]": [TABLE], "a[1]": []}, {"a[0]": [], "a[1]": [TABLE]}),
    "its line is edited": ({"a": [lost()]}, {"a": [lost(code="x")], "b": [lost(code="x", size=9)]}),
    "its file is moved": ({"a": [lost()]}, {"b": [lost(function="read (io.py)")]}),
    "its function is inlined": ({"a": [TABLE]}, {"a": [lost("read_any")]}),
    "its loop is unrolled": ({"a": [TABLE]}, {"a": [lost(*TABLE.native, paths=4)]}),
    "the library is stripped": ({"a": [TABLE]}, {"a": [lost()]}),
    "one of two is fixed": ({"a": [TABLE, WORD]}, {"a": [WORD]}),
    "its entries are made elsewhere": ({"a": [TABLE, unproved("f", 90)]}, {"a": [TABLE, unproved("g", 90)]}),
    "it is of references": ({"a": [REFERENCES]}, {"b": [REFERENCES]}),
}


@pytest.mark.parametrize("change", UNCHANGED)
def test_an_unchanged_leak_stays_known(change):
    before, now = UNCHANGED[change]

    assert failing(swept(now, swept(before))) == []


NEW = {
    "in another function, in a new test": ({"a": [TABLE]}, {"a": [TABLE], "b": [WORD]}),
    "in another function, in its place": ({"b": [TABLE]}, {"b": [lost(*WORD.native)]}),
    "much smaller, in a test that leaks": ({"b": [TABLE]}, {"b": [TABLE, WORD]}),
    "small and not lost": ({"b": [TABLE]}, {"b": [TABLE, unproved("f", 32)]}),
    "stripped, in a test that was clean": ({"a": [lost()], "b": []}, {"a": [lost()], "b": [lost()]}),
    "stripped, in a test that leaks": ({"b": [lost()]}, {"b": [lost(size=1016, paths=2)]}),
    "of other references": ({"b": [REFERENCES]}, {"b": [Origin(name="references to str in ujson.loads")]}),
    "of memory, after references": ({"b": [REFERENCES]}, {"b": [lost(size=24)]}),
}


@pytest.mark.parametrize("kind", NEW)
def test_another_leak_is_new(kind):
    before, now = NEW[kind]

    assert failing(swept(now, swept(before))) == ["b"]


def test_a_second_leak_is_listed_under_its_own_name_and_once_after_a_merge():
    baseline = swept({"a": [TABLE]})
    shard = swept({"a": [TABLE, WORD]}, baseline)

    for leaks in (shard.leaks, against(joined(shard.leaks), shard.tests, baseline)):
        listed = [(leak.culprits[0], leak.new, leak.report) for leak in leaks]
        assert listed == [(WORD.name, True, None), (TABLE.name, False, "reports/first")]


def test_a_baseline_whose_culprits_have_the_old_names_keeps_its_leaks_known():
    old = read_sweep(ROOT / "tests/fixtures/old_sweep")
    table = structs.replace(TABLE, bytes_per_run=8300)
    unchanged = {"check_reader.py::test_table": [table], "check_reader.py::test_both": [table]}
    renamed = {"check_reader.py::test_dict": [table]}
    was_clean = {"check_reader.py::test_word": [WORD]}

    assert failing(swept(unchanged, old)) == []
    assert failing(swept(renamed, old)) == []
    assert failing(swept(unchanged | was_clean, old)) == list(was_clean)
