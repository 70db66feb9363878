"""An answer says what it rests on, and claims no more."""

import pytest
from msgspec import structs

from leakbench.model.attribution import Frame
from leakbench.model.series import MAIN, CensusGap, Series
from leakbench.model.terms import Cause, Verdict
from leakbench.results import Judged, Watched
from leakbench.text.summary import as_text, summarise
from leakbench.units import GIB, MIB
from results.answers import answer, finding, held, holder, judgement, site

BLOCK = (Frame("lib_malloc", "liblib.so", 0), Frame("Block::Load(int)", "liblib.so", 0))


def rows_of(run):
    return dict(summarise(run).rows)


def watched(evidence, keeper, **series):
    outcome = Judged(judgement(evidence, keeper))
    return Watched(outcome=outcome, series=Series(**series), seconds_left=600, next_limit="memory is full")


@pytest.mark.parametrize("is_of_an_earlier_release", [False, True])
@pytest.mark.parametrize(
    ("evidence", "keeper", "said"),
    [
        ("lost", holder("lost"), "nothing points to it"),
        ("holder", holder("container", path="seen", type="list"), "A holder was found"),
        ("trend", holder("unknown"), "A large cache that is still filling would look the same"),
    ],
)
def test_a_leak_states_its_evidence(evidence, keeper, said, is_of_an_earlier_release):
    result = answer(None if is_of_an_earlier_release else evidence, keeper)

    assert said in rows_of(result)["evidence"]
    assert ("unless it levels off" in rows_of(result)["in a day"]) == (evidence == "trend")
    assert ("unless it levels off" in rows_of(watched(evidence, keeper))["left"]) == (evidence == "trend")
    assert ("lost" in as_text(result)) == (evidence == "lost")


@pytest.mark.parametrize("cause", [Cause.HEAP, Cause.PYTHON_OBJECTS, Cause.MAPPING])
@pytest.mark.parametrize("sites", [None, [], [site(native=BLOCK, lost=False)]])
@pytest.mark.parametrize(("evidence", "kind"), [("trend", "unknown"), (None, "native")])
def test_without_proof_nothing_is_blamed_on_native_code(evidence, kind, sites, cause):
    old = finding(cause=cause, remedy="Native code allocates this memory and does not free it.")

    text = as_text(answer(evidence, holder(kind), found=old, sites=sites)).lower()

    assert "no holder was found" in text
    assert "native" not in text
    assert "report it" not in text


def test_native_code_is_named_by_the_function_whose_memory_it_keeps():
    other = site(size=2000, native=(Frame("make_list", "liblib.so", 0),), lost=False, kept_by="python")
    kept = site(native=BLOCK, lost=False, kept_by="native")

    rows = rows_of(answer("trend", holder("native"), sites=[other, kept]))

    assert rows["held by"] == "native code, which allocates it in Block::Load: 1,000 B per step"
    assert "Only a trend" in rows["evidence"]


def test_memory_that_the_users_own_c_call_loses_may_be_theirs_to_free():
    calls = (Frame("strdup", "libc.so", 0), Frame("ffi_call_unix64", "libffi.so", 0))
    direct = answer("lost", holder("lost"), sites=[site(native=calls, lost=True)])
    wrapper = Frame("copy", "lib/a.py", 1)
    wrapped = answer("lost", holder("lost"), sites=[site(wrapper, native=calls, lost=True)])

    assert "caller must free" in rows_of(direct)["to do"]
    assert rows_of(wrapped)["to do"].startswith("Report it to the library")


def test_a_search_that_failed_or_was_not_made_is_not_one_that_found_nothing():
    failed = answer("trend", holder("unknown"), sites=[], uncounted={MAIN: "it took too long"})

    assert "the count of containers failed" in rows_of(failed)["held by"]
    assert "one of your own may hold" in rows_of(failed)["to do"]
    assert "were not counted" in rows_of(watched("trend", holder("unknown")))["held by"]
    assert "no holder was found" in rows_of(watched("trend", holder("unknown"), counted=[MAIN]))["held by"]


def test_a_search_that_left_objects_out_says_so():
    partial = answer("trend", holder("unknown"), census_gaps={MAIN: [CensusGap.OLD_ENTRIES]})

    assert "too many objects to count them all" in rows_of(partial)["held by"]


def test_a_librarys_own_allocator_is_suspected_only_where_the_others_were_counted():
    result = answer("trend", holder("unknown"), found=finding(cause=Cause.UNCOUNTED), sites=[])
    assert "counters could not be read" in rows_of(result)["to do"]

    result.series.samples[-1].seen[MAIN]["python"] = 1000
    assert "neither Python's allocator nor malloc" in rows_of(result)["to do"]


def test_a_cache_that_would_not_fit_says_what_it_needs_and_how_that_is_known():
    cache = holder("container", path="load", type="lru_cache", limit=9, ceiling_bytes=28 * GIB, inferred=True)

    rows = rows_of(answer("holder", cache))

    assert "needs 28.0 GiB when full" in rows["held by"]
    assert "would not fit in memory" in rows["evidence"]
    assert "inferred" in rows["evidence"]
    assert "in a day" not in rows


def test_a_block_that_is_being_filled_has_not_levelled_off():
    block = finding(Verdict.BOUNDED, Cause.CACHE, signal="mapped_resident", amount=391 * MIB, foreseen=True)

    rows = rows_of(answer(None, found=block))

    assert rows["cause"] == "a block that was allocated once in main: still filling, up to 391.0 MiB"
    assert "evidence" not in rows


def test_each_call_beneath_a_line_has_its_own_share():
    parse, reply = Frame("parse", "lib/a.py", 1), Frame("reply", "lib/b.py", 2)
    sites = [site(parse, size=400, native=BLOCK), site(reply, size=350), site(parse, size=250)]

    assert rows_of(answer("trend", sites=sites))["made at"].splitlines() == [
        "step (job.py:3): serve()",
        "65% through parse (lib/a.py:1)",
        "40% through lib_malloc < Block::Load",
        "1,000 B per step",
    ]


def test_the_line_that_allocates_is_shown_though_it_is_pythons_own():
    intern = Frame("parse", "pathlib.py", 404, "sys.intern(part)", standard=True)

    rows = rows_of(answer("trend", holder("unknown"), sites=[site(intern, Frame("find", "lib/a.py", 1))]))

    assert "through parse (pathlib.py:404): sys.intern(part)" in rows["made at"]


IN_THE_LIBRARY = site(Frame("array", "numpy/core.py", 1), Frame("route", "lib/app.py", 1))
IN_ITS_EXTENSION = site(native=(Frame("__pyx_f_3lib_add", "app.c", 9),))
IN_A_CALLBACK = site(
    Frame("fit", "sklearn/tree.py", 1), Frame("score", "job.py", 9, own=True), Frame("run", "lib/app.py", 1)
)


@pytest.mark.parametrize(
    ("sites", "is_reported"),
    [([IN_THE_LIBRARY], True), ([IN_ITS_EXTENSION], True), ([IN_A_CALLBACK], False), (None, False)],
)
def test_a_report_is_advised_only_for_what_the_library_itself_allocates(sites, is_reported):
    advice = rows_of(held(sites, package="lib"))["to do"]

    assert ("report it to lib" in advice) == is_reported
    assert ("your code hands" in advice) != is_reported


@pytest.mark.parametrize(
    ("about", "for_its_author"),
    [
        ({"traits": ("traceback",)}, "Keep only its message"),
        ({"kind": "lru_cache"}, "Give the cache a maxsize"),
        ({"kind": "lru_cache", "limit": 1000}, "Lower its limit"),
    ],
)
def test_nobody_is_told_to_change_a_librarys_code(about, for_its_author):
    assert for_its_author in rows_of(held([IN_THE_LIBRARY], **about))["to do"]
    assert for_its_author not in rows_of(held([IN_THE_LIBRARY], package="lib", **about))["to do"]


def test_a_known_remedy_is_found_through_the_library_that_uses_the_container():
    assert "memory_zone" in rows_of(held(path="nlp.vocab", package="cymem", used_by="spacy"))["to do"]


def test_a_result_that_was_stored_without_its_series_keeps_its_advice():
    result = answer("holder", holder("container", path="seen", type="list", advice="Empty it."))

    assert rows_of(structs.replace(result, series=None))["to do"] == "Empty it."
