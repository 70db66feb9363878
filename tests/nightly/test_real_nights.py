"""Real lmdb releases and real measurements. Only the date, and how far the index has got, are set."""

import json
import subprocess
from datetime import date

import pytest
from packaging.version import Version

from fixtures.asv_history import CASES, LIVE, REPORTED, copy_of_case, copy_of_history
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.nightly import measuring
from leakbench.nightly.job import run_night
from leakbench.nightly.measuring import NightOptions
from leakbench.results.packages import PackageChange
from leakbench.site.finds import finds_of
from leakbench.stacks import releases_of
from package_index import PackageIndex, commit, git
from support import COMMAND, ROOT, leakbench

pytestmark = pytest.mark.stack


@pytest.mark.full
def test_quiet_nights_then_one_finding(calendar, monkeypatch, tmp_path):
    monkeypatch.setenv("LEAKBENCH_CASES", str(copy_of_case(tmp_path, unpinned=('"1.7.1" = {}', ""))))
    out = tmp_path / "night é"

    def night(newest):
        def so_far(library):
            return [
                release for release in releases_of(library) if Version(release.version) <= Version(newest)
            ]

        monkeypatch.setattr(measuring, "releases_of", so_far)
        calendar.advance()
        return run_night(NightOptions(out=out, cases=["forked_lmdb"]))

    assert [night("1.6.2").exit_code for _ in range(5)] == [0] * 5

    outcome = night("1.7.1")
    (finding,) = outcome.findings
    (change,) = finding.changes
    assert (outcome.exit_code, outcome.problems) == (1, ())
    assert finding.title == "forked_lmdb: a new leak with lmdb 1.7.1"
    assert change.packages[0] == PackageChange("lmdb", "1.6.2", "1.7.1")
    assert {"issue.md", "repro.py", "memory.png", "result.json"} <= {
        f.name for f in (out / change.report).iterdir()
    }

    assert night("1.7.1").exit_code == 0
    assert [
        regression[0]
        for regression in json.loads((out / "site/asv/regressions.json").read_text())["regressions"]
    ] == [LIVE]
    assert f"Nightly, {calendar.day}" in (out / "site/index.html").read_text()


@pytest.mark.full
def test_a_night_killed_half_way_loses_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("LEAKBENCH_CASES", str(CASES))
    out = copy_of_history(tmp_path)
    (out / "measurements/default/lmdb@2026-12-25").rename(out / "measurements/default/lmdb@2025-06-02")
    before = {path: path.read_bytes() for path in out.glob("measurements/*/*@*/*")}  # pins have no digest
    arguments = ["nightly", "forked_lmdb", "--out", str(out)]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        first = next(line for line in process.stderr if line.startswith("lmdb@"))
        process.kill()
    history = History(out)
    killed = Revision.parse(first.split()[0])
    (finished,) = history.read(killed, REPORTED)

    (out / "results/default/7780d8a3-leakbench.json").write_text(
        "{"
    )  # as a kill in asv's own writer leaves it
    done = leakbench(*arguments)
    assert done.returncode in (0, 1), done.stderr  # 1 once lmdb has fixed the leak
    assert {path: path.read_bytes() for path in before} == before
    assert history.read(killed, REPORTED)[0] == finished
    assert json.loads((out / "results/default/7780d8a3-leakbench.json").read_text())["results"][LIVE][0] == [
        pytest.approx(8192, rel=0.01)
    ]


@pytest.mark.full
def test_a_day_gone_by_is_resolved_as_it_stood(tmp_path):
    done = leakbench(
        "nightly", "forked_lmdb", "--out", tmp_path, "--night", "2025-06-01", env={"LEAKBENCH_CASES": CASES}
    )
    assert "a leak is fixed with lmdb 1.6.2" in done.stdout
    assert History(tmp_path).latest(Revision("lmdb", date(2025, 6, 1)), REPORTED).release == "1.6.2"


@pytest.mark.full
def test_a_night_sweeps_a_small_library(tmp_path, monkeypatch):
    """The library is in a folder of ours, and pytest and memray come from the usual index."""
    tests = (
        "def test_total():\n    assert total([1, 2]) == 3\n"
        "def test_sell():\n    assert sell('tea')\n"
        "def test_parse():\n    with pytest.raises(ValueError):\n        parse('tea', strict=True)\n"
    )
    index = PackageIndex(tmp_path, None)
    wheel = index.wheel("planted_shop_of_lb", "1.0", (ROOT / "tests/sweep/suite/shop.py").read_text())
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent), prepend=" ")
    (repository := tmp_path / "repository").mkdir()
    (repository / "test_shop.py").write_text(
        f"import pytest\nfrom planted_shop_of_lb import parse, sell, total\n{tests}"
    )
    commit(repository)
    git(repository, "tag", "v1.0")
    (tmp_path / "list.toml").write_text(
        f'[libraries.planted_shop_of_lb]\ntests_in = "tag"\nrepository = "{repository.as_uri()}"\n'
        'copy = ["test_shop.py"]\npytest = ["test_shop.py"]\n'
        'known = [{title = "Receipts are kept", culprits = ["*._receipts"]}]\n'
    )
    out = tmp_path / "history"
    arguments = [
        "--out",
        out,
        "--sweep-list",
        tmp_path / "list.toml",
        "--sweep",
        "planted_shop_of_lb",
        "--budget",
        8,
    ]

    done = leakbench("nightly", *arguments)

    assert done.returncode == 1, done.stderr
    (record,) = [library.sweep for library in finds_of(History(out))]
    known, new = record.leaks
    assert record.whole
    assert record.clean == 1
    assert known.title == "Receipts are kept"
    assert known.report is None
    assert new.title.startswith("planted_shop_of_lb.parse leaks")
    assert new.script in (out / new.report / "issue.md").read_text()
    assert leakbench("nightly", *arguments).returncode == 0
