from datetime import date

from leakbench.history.store import History
from leakbench.history.sweeps import SweepRecord, SweptLeak, write_sweep_record
from leakbench.site.finds import finds_of
from leakbench.site.page import render


def sweep(history, day, release, culprits, **more):
    night = date(2027, 1, day)
    leaks = tuple(
        SweptLeak(
            title=f"{name} on {day}", bytes_per_run=8, evidence="", tests=(), culprits=(name,), found=night
        )
        for name in culprits
    )
    record = SweepRecord(library="lmdb", release=release, night=night, leaks=leaks, **{"tests": 9} | more)
    write_sweep_record(history, record)


def fates(history):
    (library,) = finds_of(history)
    return [(find.leak.title, find.release, find.gone_in) for find in library.finds]


def test_a_leak_is_gone_only_after_a_whole_sweep_without_it(tmp_path):
    history = History(tmp_path)
    sweep(history, 1, "1.0", ["get", "put"], whole=True)
    sweep(history, 2, "2.0", ["get"])
    assert fates(history) == [("get on 2", "2.0", None), ("put on 1", "1.0", None)]
    sweep(history, 3, "2.0", ["get"], whole=True)
    assert fates(history) == [("get on 3", "2.0", None), ("put on 1", "1.0", "2.0")]


def test_a_sweep_that_could_not_start_says_so_and_hides_nothing(tmp_path):
    history = History(tmp_path)
    sweep(history, 1, "1.0", ["get"], whole=True)
    sweep(history, 2, "2.0", [], tests=0, problem="It does not build.")
    page = render(history, [])
    assert "<strong>get on 1</strong>" in page
    assert "The sweep of 2027-01-02 failed: It does not build." in page
