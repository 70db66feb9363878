"""The real asv command on stored and scripted results."""

import json
import random
import re
import subprocess
import sys
import venv
from datetime import date, timedelta
from http.client import HTTPConnection

import pytest

from digests import current
from fixtures.asv_history import (
    BROKEN,
    CASES,
    CONTROL,
    FLAT,
    INCONCLUSIVE,
    LIVE,
    REPORTED,
    SKIPPED,
    asv,
    copy_of_case,
    copy_of_history,
    judged,
    leaking,
    leaking_threads,
    marks,
)
from leakbench.asv.export import export_revision
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.model.judgement import Rate
from leakbench.runner import available_devices
from support import elsewhere, run, running


@pytest.fixture
def history(tmp_path):
    return History(copy_of_history(tmp_path))


def store(history, revision, scenario, result):
    history.write(revision, scenario, [result])
    export_revision(history, revision, history.root / "results")


def regressions(history):
    assert asv(history.root, "publish").returncode == 0
    return [
        entry[0]
        for entry in json.loads((history.root / "site/asv/regressions.json").read_text())["regressions"]
    ]


def test_the_first_stored_history_still_opens(history):
    assert marks(asv(history.root, "compare", "lmdb@2025-06-01", "lmdb@2026-12-25").stdout) == {LIVE: "+"}
    assert re.findall(r"lmdb[-@]\S+", asv(history.root, "show").stdout) == [
        "lmdb-1.6.2",
        "lmdb-1.7.1",
        "lmdb@2025-06-01",
        "lmdb@2026-12-25",
    ]
    assert re.search(rf"{LIVE} .*\n  8.19", asv(history.root, "show", "lmdb-1.7.1").stdout)
    # Today's benchmarks have the stored ones' names and versions, or the graphs would be empty.
    assert asv(history.root, "run", "--bench", "just-discover").returncode == 0
    assert regressions(history) == [LIVE]
    index = json.loads((history.root / "site/asv/index.json").read_text())
    assert index["tags"]["lmdb-1.6.2"] < index["tags"]["lmdb-1.7.1"] < index["tags"]["lmdb@2026-12-25"]
    assert len(index["benchmarks"]) == 12
    assert "&gt;lmdb-1.7.1&lt;" in (history.root / "site/asv/regressions.xml").read_text()


def test_noise_never_regresses(history):
    noise = random.Random(1)

    def noisy(result, day):
        drift = 1 if day < 20 else 5
        return judged(
            result,
            resident_growth=noise.uniform(-1e5, 1e6) * drift,
            peak_bytes=int(noise.uniform(1e8, 2e8) * drift),
            seconds_per_step=noise.uniform(0.001, 0.002) * drift,
        )

    nights = [Revision("lmdb", date(2027, 1, 1) + timedelta(day)) for day in range(40)]
    for revision in history.revisions():
        store(history, revision, REPORTED, leaking(8192))
    for day, night in enumerate(nights):
        clean = judged(FLAT, growth=Rate(noise.uniform(-50, 50) + (100 if day >= 20 else 0), -99, 199))
        store(history, night, CONTROL, noisy(clean, day))
        store(history, night, REPORTED, noisy(leaking(8192 * (1.25 if day >= 20 else 0.9)), day))
    assert marks(asv(history.root, "compare", nights[0].name, nights[-1].name).stdout) == {}
    assert regressions(history) == []
    (listing,) = (history.root / "site/asv/graphs").glob("branch-*/**/summary.json")
    assert not any(row["change_rev"] for row in json.loads(listing.read_text()))


def test_a_worse_leak_and_leaked_threads_regress(history):
    night = Revision("lmdb", date(2027, 1, 1))
    store(history, night, REPORTED, leaking(2 * 8192))
    store(history, night, CONTROL, leaking_threads(1))
    threads = f"{CONTROL}.track_thread_growth"
    assert marks(asv(history.root, "compare", "lmdb-1.7.1", night.name).stdout) == {LIVE: "+", threads: "+"}
    assert sorted(regressions(history)) == [threads, LIVE]


@pytest.mark.parametrize(
    ("result", "shown"), [(BROKEN, "failed"), (INCONCLUSIVE, "failed"), (SKIPPED, "n/a")]
)
def test_no_verdict_is_never_clean(history, result, shown):
    store(history, Revision("lmdb", "1.7.1"), REPORTED, result)
    (row,) = (
        line
        for line in asv(history.root, "compare", "lmdb-1.6.2", "lmdb-1.7.1").stdout.splitlines()
        if LIVE in line
    )
    assert row.split("|")[3].strip() == shown


@pytest.mark.parametrize("content", [b"\xff\x00", b"7"])
def test_a_damaged_file_does_not_stop_the_rest(history, content):
    (history.root / "results/default/2914dd2a-leakbench.json").write_bytes(content)
    done = asv(history.root, "publish")
    assert done.returncode == 0
    assert "2914dd2a-leakbench.json is damaged" in done.stdout
    assert LIVE in (history.root / "site/asv/regressions.json").read_text()


def test_a_run_that_the_machine_fails_keeps_the_stored_results(history, tmp_path):
    (tmp_path / "no cache").touch()
    done = asv(history.root, "run", "-b", "forked_lmdb", env={"LEAKBENCH_CACHE": str(tmp_path / "no cache")})
    assert (done.returncode, done.stdout.count("Cannot use the cache")) == (2, 4)
    assert history.latest(Revision("lmdb", "1.7.1"), REPORTED).verdict == "leak"
    assert marks(asv(history.root, "compare", "lmdb-1.6.2", "LMDB-1.7.1").stdout) == {LIVE: "+"}


def test_a_folder_that_asv_cannot_write_is_named(history):
    (history.root / "site").touch()
    done = asv(history.root, "publish")
    assert done.returncode == 1
    assert "Check the path" in done.stdout


def test_elsewhere_asv_reads_results_and_says_that_measuring_needs_linux(history):
    def asv_elsewhere(*arguments):
        return elsewhere("asv.main", *arguments, cwd=history.root, env={"LEAKBENCH_CASES": CASES})

    assert marks(asv_elsewhere("compare", "lmdb-1.6.2", "lmdb-1.7.1").stdout) == {LIVE: "+"}
    for done in (asv_elsewhere("run"), asv_elsewhere("find", "lmdb", LIVE)):
        assert (done.returncode, done.stderr) == (1, "")
        assert "Measuring needs Linux" in done.stdout


def test_check_names_a_bad_case(history, tmp_path):
    assert "No problems found" in asv(history.root, "check").stdout
    done = asv(history.root, "check", cases=copy_of_case(tmp_path, typo=("workaround", "workarond")))
    assert done.returncode == 1
    assert "workarond" in done.stdout


def test_cases_may_be_named_by_a_relative_path(history, tmp_path):
    copy_of_case(tmp_path, "mine")
    assert asv(history.root, "run", "-b", "just-discover", cases="../cases").returncode == 0
    assert "mine.reported.cpu.track_live_growth" in json.loads(
        (history.root / "results/benchmarks.json").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "lmbd"], "Did you mean 'lmdb'?"),
        (["run", "lmdb@2026-12-25"], "names a nightly run"),
        (["run", "-b", "("], "not a regular expression"),
        (["run", "-m", "../up"], "cannot name a machine"),
        (["compare", "lmdb-1.6.2", "lmdb-1.4.1"], "`asv run lmdb-1.4.1` measures it"),
        (["find", "lmdb", "forked_lmdb"], "matches 2 variants"),
        (["profile", LIVE], "`leakbench report CASE` finds"),
        (["run", "-E", "virtualenv"], "-E virtualenv does not apply"),
        (["run", "--python=3.12"], "--python=3.12 does not apply"),
        (["continuous", "-E", "conda:3.12", "lmdb-1.7.1"], "-E conda:3.12 does not apply"),
        (["find", "--python=same", "lmdb", LIVE], "Leave out --python"),
        (["run", "-E", "existing:/no/python"], "Name exactly one working interpreter"),
    ],
)
def test_a_mistake_gets_a_remedy(history, arguments, message):
    done = asv(history.root, *arguments)
    assert done.returncode == 1
    assert message in done.stdout


@pytest.mark.skipif(len(available_devices()) > 1, reason="this machine has a GPU")
def test_cuda_stacks_are_not_built_without_a_gpu(history):
    done = asv(history.root, "run", "-b", r"lmdb_workers\.reported\.cuda")
    assert "no usable GPU" in done.stdout
    assert "building" not in done.stdout


def test_preview_serves_the_dashboard(history, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CASES", str(CASES))
    assert asv(history.root, "publish").returncode == 0
    command = [sys.executable, "-m", "asv", "preview"]  # it finds a free port
    with running(*command, cwd=history.root, stdout=subprocess.PIPE) as server:
        port = re.search(r"Serving at http://127.0.0.1:(\d+)", server.stdout.readline())[1]
        connection = HTTPConnection("127.0.0.1", int(port), timeout=30)
        connection.request("GET", "/index.json")
        assert LIVE in json.load(connection.getresponse())["benchmarks"]


@pytest.mark.parametrize("setting", [{"pythons": ["3.7"]}, {"environment_type": "virtualenv"}])
def test_a_configured_environment_is_refused(history, setting):
    file = history.root / "asv.conf.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | setting))
    done = asv(history.root, "run", "-b", "just-discover")
    assert done.returncode == 1
    assert "Each case chooses its own stack" in done.stdout


def test_an_interpreter_without_leakbench_is_measured_and_its_words_stay_text(history, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    cases = copy_of_case(tmp_path)
    (cases / "forked_lmdb/workload.py").write_text(
        r"import sys; raise ValueError('\x1b[31min\0 ' + sys.prefix)"
    )
    done = asv(history.root, "run", "-E", f"existing:{tmp_path}/bare/bin/python", "-b", REPORTED, cases=cases)
    assert done.returncode == 2
    assert f"(at workload.py:1): in {tmp_path}/bare" in done.stdout


def test_a_closed_output_does_not_fail_a_command(history):
    command = sys.executable, "-m", "asv", "setup"
    done = run("sh", "-c", '"$@" >&-', "sh", *command, cwd=history.root)
    assert (done.returncode, done.stderr) == (0, "")


def test_only_a_result_of_the_present_workload_is_skipped_or_compared(history, tmp_path):
    cases = copy_of_case(tmp_path)
    (tmp_path / "no cache").touch()  # so that nothing is built

    def to_take():
        arguments = "run", "--skip-existing", "-b", REPORTED
        done = asv(history.root, *arguments, cases=cases, env={"LEAKBENCH_CACHE": str(tmp_path / "no cache")})
        return int(re.search(r"Measurements to take: (\d+)", done.stdout)[1])

    store(history, Revision("lmdb", "1.6.2"), REPORTED, current(FLAT, "1.6.2"))
    assert to_take() == 1, "the result without a digest is measured again, and only that"
    (cases / "forked_lmdb/workload.py").write_text("def reported(): pass")
    store(
        history, Revision("lmdb", "1.7.1"), REPORTED, current(leaking(8192), "1.7.1", cases / "forked_lmdb")
    )
    assert marks(asv(history.root, "compare", "lmdb-1.6.2", "lmdb-1.7.1", cases=cases).stdout)[LIVE] == "x"
    assert to_take() == 1, "the result of the old workload is measured again"
    assert to_take() == 1, "and again, since the last attempt failed for want of a cache"


def test_the_dashboard_leaves_out_a_result_of_an_earlier_workload(history, tmp_path):
    cases, conf = copy_of_case(tmp_path), json.loads((history.root / "asv.conf.json").read_text())
    conf["plugins"].append(".leakbench.site.plugin")
    (history.root / "asv.conf.json").write_text(json.dumps(conf))
    store(history, Revision("lmdb", "1.7.1"), REPORTED, current(leaking(123_000), "1.7.1"))

    def is_charted():
        asv(history.root, "publish", cases=cases)
        graphs = history.root.glob(f"site/asv/graphs/**/{LIVE}.json")
        return any("123000" in graph.read_text() for graph in graphs)

    assert is_charted()
    (cases / "forked_lmdb/workload.py").write_text("def reported(): pass")
    assert not is_charted()
