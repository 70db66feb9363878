import pytest

from leakbench.attribution.growth import find_growth, jumping_pace
from leakbench.attribution.records import Mark, RawSite, Record, native_frames

MARKS = [100, 125, 150, 175, 200]
LINE = (("load", "/env/lib/python3.11/site-packages/pkg/io.py", 7),)
RISING = (0, 100, 200, 300, 400)


def record(*sites, main=True, marks=None):
    search_path = ("/env/lib/python3.11", "/env/lib/python3.11/site-packages")
    return Record(main=main, marks=marks or (Mark(),) * 5, sites=sites, search_path=search_path)


@pytest.mark.parametrize(
    ("counts", "grows"),
    [
        ([0, 4, 8, 12, 16], True),
        ([9, 10, 12, 13, 15], True),
        ([0, 4, 8, 8, 8], False),
        ([0, 50, 75, 85, 88], False),
        ([0, 9, 2, 9, 11], False),
        ([0, 0, 0, 0, 99], False),
    ],
)
def test_what_keeps_growing(counts, grows):
    assert bool(find_growth([record(RawSite(LINE, (), tuple(counts)))], MARKS).sites) is grows


@pytest.mark.parametrize(("counts", "rate"), [((800, 800, 800, 1600, 1600), 8), ((0, 900, 0, 900, 900), 0)])
def test_a_buffer_that_doubles_is_found_where_jumps_were_measured(counts, rate):
    sites = find_growth([record(RawSite(LINE, (), counts))], MARKS, jumping_pace).sites
    assert sum(site.bytes_per_step for site in sites) == rate


def test_workers_add_up_and_paths_are_as_imported():
    worker = record(RawSite(LINE, (), RISING), main=False)

    [site] = find_growth([record(), worker, worker], MARKS).sites

    assert (site.process, site.bytes_per_step, str(site.python[0])) == ("workers", 8, "load (pkg/io.py:7)")


def test_a_cache_whose_entries_move_between_interpreter_paths_is_not_blamed():
    before, after = ((("_PyEval_EvalFrameDefault", "ceval.c", line),) for line in (10, 20))
    sites = RawSite(LINE, before, RISING[::-1]), RawSite(LINE, after, RISING)

    assert find_growth([record(*sites)], MARKS).sites == ()


def test_a_worker_that_did_not_last_is_left_out():
    brief = record(RawSite(LINE, (), (0, 100)), main=False, marks=(Mark(),) * 2)

    assert find_growth([record(), brief], MARKS).sites == ()


@pytest.mark.parametrize(
    ("target", "shown"),
    [("/data/shard-{}.bin", "/data/shard-*.bin"), ("socket:[90{}]", "socket"), ("/dev/null", "/dev/null")],
)
def test_descriptors_are_grouped_by_what_they_point_to(target, shown):
    marks = tuple(Mark(descriptors=("/var/log/a.log", *map(target.format, range(step)))) for step in MARKS)

    [found] = find_growth([record(marks=marks)], MARKS).descriptors

    assert (found.name, found.per_step) == (shown, 1)


def test_native_frames_end_at_the_interpreter():
    stack = (
        ("operator new(unsigned long)", "new_op.cc", 50),
        ("void std::vector<int>::resize(unsigned long)", "stl_vector.h", 170),
        ("mdb_txn_begin", "/build/lib/mdb.c", 30),
        ("env_begin", "<unknown>", 0),
        ("cfunction_call", "methodobject.c", 5),
        ("_PyEval_EvalFrameDefault", "ceval.c", 9),
        ("pymain_run", "main.c", 1),
    )

    assert list(map(str, native_frames(stack))) == ["mdb_txn_begin (mdb.c:30)", "env_begin"]


def test_of_the_interpreters_frames_only_the_entry_stays():
    stack = (
        ("PyObject_Malloc", "Objects/obmalloc.c", 7),
        ("PyLong_FromSsize_t", "Objects/longobject.c", 11),
        ("object_id_dealloc", "h5py/_objects.c", 90),
        ("subtype_dealloc", "/src/Objects/typeobject.c", 14),
    )

    assert [frame.function for frame in native_frames(stack)] == ["PyLong_FromSsize_t", "object_id_dealloc"]
