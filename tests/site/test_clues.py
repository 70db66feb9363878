import pytest
from msgspec import structs

from fixtures.asv_history import CASES, FLAT, LEAK, REPORTED, judged, leaking_threads
from leakbench.catalog import read_case
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.model.attribution import Attribution, Frame, Handles, Site
from leakbench.model.judgement import Holder
from leakbench.site.grid import clues_of, sections_of

FRAMES = (Frame("load", "workload.py", 7, own=True),)
TRACE = Attribution(
    sites=(Site(process="main", bytes_per_step=64, python=FRAMES, native=()),),
    threads=(Handles(process="main", per_step=1, name="Loader", started=FRAMES),),
)
LIST = Holder(kind="container", path="seen", type="list", bytes_per_step=64, accused=True)
LOST = Holder(kind="lost", bytes_per_step=64, accused=True)


@pytest.mark.parametrize(
    ("result", "trace", "labels"),
    [
        (FLAT, None, []),
        (LEAK, None, ["cause"]),
        (judged(LEAK, holders=(structs.replace(LIST, accused=False),)), None, ["cause"]),
        (judged(LEAK, holders=(LOST,)), None, ["held by"]),
        (judged(LEAK, holders=(LOST,)), TRACE, ["made at", "started"]),
        (judged(LEAK, holders=(LIST,)), TRACE, ["held by", "made at", "started"]),
        (leaking_threads(1), TRACE, ["started", "made at"]),
    ],
)
def test_the_most_telling_clue_comes_first(result, trace, labels):
    assert [row.label for row in clues_of(structs.replace(result, attribution=trace))] == labels


def test_the_overview_prefers_a_traced_leak_to_a_newer_one(tmp_path):
    history = History(tmp_path)
    history.add(Revision("lmdb", "1.6.2"), REPORTED, structs.replace(LEAK, attribution=TRACE))
    history.add(Revision("lmdb", "1.7.1"), REPORTED, LEAK)
    (section,) = sections_of(history, [read_case(CASES / "forked_lmdb")])
    assert section.witness.revision.name == "lmdb-1.6.2"
