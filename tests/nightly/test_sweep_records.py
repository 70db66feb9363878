from datetime import date

from fixtures.asv_history import FIXTURE
from leakbench.history.store import History
from leakbench.history.sweeps import SweepRecord, SweptLeak, read_sweeps, write_sweep_record
from leakbench.site.finds import finds_of


def test_a_history_from_before_sweeps_has_none():
    history = History(FIXTURE / "history", "default")
    assert (finds_of(history), history.unreadable) == ([], {})


def test_a_failed_night_or_a_damaged_file_does_not_hide_what_was_found(tmp_path):
    history, first = History(tmp_path, "default"), date(2027, 1, 1)
    leak = SweptLeak(title="f leaks", bytes_per_run=64, evidence="at f", tests=("a.py::b",), found=first)
    found = SweepRecord(library="shop", release="1.0", night=first, tests=2, leaking=1, leaks=(leak,))
    failed = SweepRecord(library="shop", release="", night=date(2027, 1, 2), problem="No network.")
    for record in (failed, found):
        write_sweep_record(history, record)
    damaged = tmp_path / "sweeps/default/shop@2027-01-03.json"
    damaged.write_text("{")
    assert read_sweeps(history, "shop") == [found, failed]
    assert [library.sweep for library in finds_of(history)] == [found]
    assert list(history.unreadable) == [damaged]
