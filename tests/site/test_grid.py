import re
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from fixtures.asv_history import CASES, FLAT, LEAK, REPORTED, copy_of_case, judged
from leakbench.catalog import Evidence, load_case, read_case
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.model.judgement import Holder
from leakbench.results import Failed
from leakbench.site.chart import SIDE, chart_of
from leakbench.site.grid import RECENT_NIGHTS, sections_of
from leakbench.site.page import render, write_page

curves = st.lists(st.integers(-(10**13), 10**13), min_size=2, max_size=120).map(
    lambda ys: list(enumerate(ys))
)


@given(curves, curves)
def test_curves_stay_inside_their_chart(curve, control):
    chart = chart_of("", curve, control)
    places = [
        int(number) for point in f"{chart.line} {chart.control_line}".split() for number in point.split(",")
    ]
    assert 0 <= min(places) <= max(places) <= SIDE * 1.05
    assert "0" in chart.y_ticks
    assert chart.growth_bytes == curve[-1][1] - curve[0][1]


def test_a_wobble_is_drawn_flat():
    heights = [
        int(point.split(",")[1]) for point in chart_of("", [(0, 0), (1, 300), (2, -200)], []).line.split()
    ]
    assert max(heights) - min(heights) < SIDE / 50


def test_a_level_stretch_is_drawn_by_its_ends():
    curve = [(step, max(0, step - 20) * 2**20) for step in range(23)]
    assert len(chart_of("", curve, []).line.split()) == 4


def test_the_page_stops_growing_with_the_history(tmp_path):
    history, case = History(tmp_path), read_case(CASES / "forked_lmdb")
    sizes = []
    for day in range(2 * RECENT_NIGHTS + 2):
        result = structs.replace((FLAT, LEAK)[day % 2], series=None)
        history.add(Revision("lmdb", date(2027, 1, 1) + timedelta(day)), REPORTED, result)
        if day % RECENT_NIGHTS == 1:
            sizes.append(len(render(history, [case])))
    assert sizes[0] < sizes[1] == sizes[2]


def test_a_variant_of_another_library_has_its_own_table(tmp_path):
    other = (
        '[variants.other]\ncontrol = true\nlibrary = "apex"\nreleases = { "1" = {} }\ndevices = ["cuda"]\n'
    )
    cases = copy_of_case(tmp_path, other=("[variants.open_in_worker]", other + "[variants.open_in_worker]"))
    history = History(tmp_path)
    history.add(Revision("lmdb", "1.6.2"), REPORTED, FLAT)
    history.add(Revision("lmdb", "1.7.1"), REPORTED, LEAK)
    (section,) = sections_of(history, [read_case(cases / "forked_lmdb")])
    assert [table.library for table in section.tables] == ["lmdb", "apex"]
    assert section.cells[-1].reason == "It needs an NVIDIA GPU."
    assert section.cells[-1].command == "leakbench run forked_lmdb:other --release 1 --device cuda"
    assert [cell.revision.name for cell in section.headline] == ["lmdb-1.7.1"]


@pytest.mark.parametrize(
    ("name", "library", "other", "reported", "expected"),
    [
        ("amp_o1_cpu_copy", "torch", "autocast", None, "… unmeasured on apex 25.04, needs a GPU"),
        ("lmdb_workers", "lmdb", "open_in_worker", None, "… unmeasured on lmdb 1.4.1"),
        ("lmdb_workers", "lmdb", "open_in_worker", Failed("It crashed."), "✕ failed on lmdb"),
    ],
)
def test_the_overview_never_borrows_another_variants_verdict(
    tmp_path, name, library, other, reported, expected
):
    history, revision = History(tmp_path), Revision(library, "2.0.0")
    history.add(revision, f"{name}.{other}.cpu", FLAT)
    if reported:
        history.add(revision, f"{name}.reported.cpu", structs.replace(FLAT, outcome=reported))
    history.add(Revision("lmdb", "1.7.1"), REPORTED, LEAK)

    page = render(history, [load_case(name), read_case(CASES / "forked_lmdb")])

    entry = page.partition(f'<li data-case="{name}"')[2].partition("</li>")[0]
    assert expected in " ".join(re.sub("<.*?>", " ", entry).split())


@pytest.mark.parametrize(
    ("names", "opening"),
    [
        (["lmdb_workers"], "Reported memory leaks"),
        (["forked_lmdb"], "Your own cases, run"),
        (["forked_lmdb", "lmdb_workers"], "Your own cases, beside"),
    ],
)
def test_the_page_says_whose_cases_it_shows(tmp_path, monkeypatch, names, opening):
    monkeypatch.setenv("LEAKBENCH_CASES", str(CASES))
    history = History(tmp_path)
    for name in names:
        history.add(Revision("lmdb", "1.6.2"), f"{name}.reported.cpu", FLAT)
    assert write_page(history).read_text().partition('"lede">')[2].strip().startswith(opening)


def test_a_cell_says_when_its_run_contradicts_the_evidence_of_its_case(tmp_path):
    history = History(tmp_path)
    expectation = structs.replace(LEAK.expectation, evidence=Evidence(holder="cache"))
    holder = Holder(kind="container", path="other", bytes_per_step=64, accused=True)
    result = structs.replace(judged(LEAK, holders=(holder,)), expectation=expectation, series=None)
    history.add(Revision("lmdb", "1.7.1"), REPORTED, result)
    page = render(history, [read_case(CASES / "forked_lmdb")])
    assert page.count("<dt>Expected</dt>") == 1
    assert "this run did not find it" in page
