"""Garbage is reported with the cycles that keep it, and only their author is told to break them."""

from leakbench.model.series import MAIN, Cycle, Link
from leakbench.model.terms import Cause, Verdict
from leakbench.text.summary import summarise
from results.answers import answer, finding

GARBAGE = finding(Verdict.RECLAIMABLE, Cause.GARBAGE, signal="garbage", amount=10**7)


def cycle(name, kept_bytes, package=None):
    links = (
        Link(type=name, attribute="on_done", package=package),
        Link(type="method", attribute="__self__", package="Python"),
    )
    return Cycle(links=links, count=1, kept_bytes=kept_bytes, garbage_bytes=1000)


def said(label, *cycles, found=GARBAGE):
    rows = summarise(answer(None, found=found, cycles={MAIN: list(cycles)})).rows
    return [row.text for row in rows if row.label == label]


def test_only_a_cycle_that_keeps_much_of_the_garbage_is_named():
    assert said("cycle", cycle("Page", 900, "web"), cycle("Crumb", 10)) == [
        "Page.on_done -> method.__self__ -> Page, in web. It keeps 90% of the garbage that could be weighed."
    ]


def test_no_cycle_is_named_unless_garbage_was_reported():
    assert said("cycle", cycle("Page", 900), found=finding()) == []


def test_only_the_author_of_a_cycle_is_told_to_break_it():
    (for_own_code,) = said("to do", cycle("Page", 900))
    (for_a_library,) = said("to do", cycle("Page", 900, "web"))

    assert "break the cycle: clear Page.on_done" in for_own_code
    assert "break" not in for_a_library
    assert "gc.collect()" in for_a_library


def test_breaking_a_cycle_that_keeps_little_is_not_advised():
    assert "break" not in said("to do", cycle("Page", 300))[0]
