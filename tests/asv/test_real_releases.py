"""The real asv command on real lmdb releases."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

import support
from fixtures.asv_history import CASES, CONTROL, LIVE, REPORTED, asv, copy_of_case, marks
from leakbench.asv.suite import benchmarks
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.stacks import cache_dir
from support import ROOT, leakbench


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my é project"
    assert leakbench("init", folder).returncode == 0
    return folder


def test_asv_run_measures_a_real_leak(project, tmp_path):
    """Among the everyday tests, so it takes one measurement, on one small stack."""
    home = tmp_path / "home"
    home.mkdir()
    env = {"HOME": home, "LEAKBENCH_CACHE": cache_dir(), "LEAKBENCH_CASES": CASES}
    command = Path(sys.executable).with_name("asv"), "run", "lmdb-1.7.1", "-b", REPORTED
    run = support.run(*command, cwd=project, env=env)
    assert run.returncode == 0, run.stdout + run.stderr
    assert not (home / ".asv-machine.json").exists()
    stored = History(project / ".asv").latest(Revision("lmdb", "1.7.1"), REPORTED)
    assert stored.bytes_per_step == pytest.approx(32 * 256, rel=0.1)
    assert stored.series.samples
    assert re.search(rf"{LIVE} .*\n  8\.\d+", asv(project, "show", "lmdb-1.7.1").stdout)


@pytest.mark.stack
def test_a_newcomer_sees_the_regression(project, tmp_path):
    run = asv(project, "run", "-b", REPORTED)
    assert run.returncode == 0, run.stdout
    assert sorted(re.findall(rf"{REPORTED} on lmdb (\S+):", run.stdout)) == ["1.6.2", "1.7.1"]
    assert run.stdout.count("forked_lmdb.") == 2
    assert marks(asv(project, "compare", "lmdb-1.6.2", "lmdb-1.7.1").stdout) == {LIVE: "+"}

    # A release added in front is measured alone, and the others keep their results.
    cases = copy_of_case(tmp_path, older=("[releases]", '[releases]\n"1.4.1" = {}'))
    again = asv(project, "run", "--skip-existing", "-b", "forked_lmdb.reported", cases=cases)
    assert again.stdout.count("forked_lmdb.") == 1
    assert f"{REPORTED} on lmdb 1.4.1:" in again.stdout
    assert asv(project, "publish", cases=cases).returncode == 0
    (graph,) = (project / ".asv/site/asv/graphs").glob(f"branch-*/**/{LIVE}.json")
    assert [value > 1 for _, value in json.loads(graph.read_text())] == [False, False, True]


@pytest.mark.stack
def test_continuous_fails_on_the_leak(project):
    done = asv(project, "continuous", "-b", "forked_lmdb.reported", "lmdb-1.6.2", "lmdb-1.7.1")
    assert (done.returncode, marks(done.stdout)) == (1, {LIVE: "+"})


@pytest.mark.stack
@pytest.mark.full
def test_continuous_passes_a_known_leak_on_a_release_that_is_not_pinned(project):
    done = asv(project, "continuous", "-b", REPORTED, "lmdb-1.7.1", "lmdb-1.7.5")
    assert (done.returncode, marks(done.stdout)) == (0, {})


@pytest.mark.stack
@pytest.mark.full
def test_find_names_the_release(project, tmp_path):
    cases = copy_of_case(tmp_path, older=("[releases]", '[releases]\n"1.4.1" = {}'))
    done = asv(project, "find", "lmdb-1.4.1..lmdb-1.7.1", LIVE, cases=cases)
    assert done.returncode == 0
    assert "Greatest regression found: lmdb-1.7.1 (since lmdb-1.6.2)" in done.stdout


@pytest.mark.stack
@pytest.mark.full
def test_a_broken_stack_fails_alone(project, tmp_path):
    cases = copy_of_case(tmp_path, missing=('"1.7.1"', '"1.6.99"'))
    run = asv(project, "run", "-b", "forked_lmdb", "lmdb", cases=cases, env={"LEAKBENCH_MACHINE": "ci-1"})
    assert run.returncode == 2
    assert run.stdout.count("building lmdb 1.6.99") == 1
    history = History(project / ".asv", "ci-1")
    assert history.latest(Revision("lmdb", "1.6.2"), CONTROL).verdict == "flat"
    reason = history.latest(Revision("lmdb", "1.6.99"), CONTROL).reason
    assert reason in run.stdout
    assert os.path.isfile(reason.rpartition("Log: ")[2])
    assert marks(asv(project, "compare", "lmdb-1.6.2", "lmdb-1.6.99", cases=cases).stdout)[LIVE] == "!"


@pytest.mark.stack
@pytest.mark.full
def test_a_mistyped_release_stays_off_the_timeline(project):
    assert asv(project, "run", "-b", REPORTED, "lmdb-1.6.99").returncode == 2
    assert History(project / ".asv").revisions() == []


@pytest.mark.stack
def test_bench_ends_with_the_verdicts_and_the_page(project):
    def bench(**env):
        command = sys.executable, ROOT / "scripts/bench.py", "forked_lmdb"
        return support.run(*command, cwd=project, env={"LEAKBENCH_CASES": CASES, **env})

    done = bench()
    assert done.returncode == 0, done.stdout + done.stderr
    table = [" ".join(line.split()) for line in done.stdout.rpartition("Variant")[2].splitlines()]
    assert table[1].startswith("reported lmdb 1.6.2 flat")
    assert table[2].startswith("lmdb 1.7.1 leak (heap)")
    assert table[3].startswith("open_in_worker lmdb 1.6.2 to 1.7.1 flat")
    page = project / ".asv/site/index.html"
    assert page.resolve().as_uri() in done.stdout
    assert "256 B per transaction" in page.read_text()
    assert (page.parent / "asv/index.html").is_file()

    again = bench(LEAKBENCH_CACHE=page)  # no folder, so nothing can be measured
    assert again.returncode == 3
    assert "an earlier run's" in again.stderr


@pytest.mark.stack
def test_a_benchmark_also_works_without_the_plugin(monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CASES", str(CASES))
    assert benchmarks()[LIVE]() == pytest.approx(32 * 256, rel=0.1)
