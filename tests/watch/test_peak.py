"""The peak of a watched job, and what was alive when it ran out of memory."""

import sys
from textwrap import dedent

import pytest

from leakbench.measure import copies, procfs
from leakbench.model.attribution import Attribution
from leakbench.model.peak import Holding, Peak
from leakbench.results import Judged, Watched
from leakbench.text.to_do import to_do
from leakbench.units import GIB, MIB
from leakbench.verdict.judge import judge
from leakbench.watch import tracing
from leakbench.watch.climbs import Climbs
from support import leakbench, measured
from verdict.timelines import job

# `await_result` reads the stored result, as any user may, so that no job waits for a clock.
PRELUDE = """\
import json, os, time
def await_result(condition):
    while not (os.path.exists("results.json") and condition(json.load(open("results.json"))["results"][0])):
        time.sleep(0.05)
def holds(result, path, least):
    return any(h["path"] == path and h["size_bytes"] >= least for h in result["peak"]["holders"])
await_result(lambda result: len(result["series"]["samples"]) > 5)
"""
EVALUATES = """
def evaluate():
    outputs = [b"x" * 2**20 for _ in range(4)] + [os.urandom(2**20) * 8 for _ in range(20)]
    await_result(lambda result: holds(result, "outputs", 2**27))
    {then}
evaluate()
"""


@pytest.fixture
def untraced(monkeypatch):
    monkeypatch.setattr(tracing, "spare_bytes", lambda pid: 0)  # so that no memray is needed


def watched(folder, script, *options):
    (folder / "train.py").write_text(PRELUDE + dedent(script))
    command = "watch", *options, "--timeout", 60, "--", sys.executable, "train.py"
    process, (result,) = measured(folder, *command, cwd=folder)
    return result, " ".join(process.stderr.split())


def test_a_spike_between_two_samples_counts(tmp_path):
    script = """
    len(b"x" * 300 * 2**20)
    await_result(lambda result: result["peak"]["bytes"] > 300 * 2**20)
    """
    result, said = watched(tmp_path, script)
    assert 300 * MIB < result["peak"]["bytes"] < 400 * MIB
    assert result["peak"]["holders"] == []
    assert "was usual" in said


def test_a_job_that_is_killed_for_memory_says_what_was_alive(tmp_path, monkeypatch, untraced):
    monkeypatch.setattr(procfs, "kills_for_memory", lambda: int((tmp_path / "killed").exists()))
    script = EVALUATES.format(then="os.system(f'kill -STOP {os.getppid()}; touch killed; {KILL}')")
    script = 'KILL = f"kill -9 {os.getpid()}; kill -CONT {os.getppid()}"' + script
    result, said = watched(tmp_path, script, "--explain")
    assert result["peak"]["out_of_memory"] == "killed"
    assert "The kernel killed main for want of memory" in said
    assert "outputs in evaluate(), a list of 24 entries: 16" in said
    shown = leakbench("show", tmp_path / "results.json")
    assert "outputs in evaluate()" in shown.stdout


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("bytes(2**60)", "MemoryError"),
        ("raise type('OutOfMemoryError', (RuntimeError,), {})()", "OutOfMemoryError"),
    ],
)
def test_after_an_error_about_memory_its_traceback_shows_what_was_alive(tmp_path, untraced, statement, error):
    script = f"""
    def evaluate():
        outputs = [os.urandom(2**20) for _ in range(20)]
        {statement}
    __import__("sys").excepthook = lambda *error: None  # a traceback would be taken for leakbench's own
    evaluate()
    """
    result, said = watched(tmp_path, script, "--explain")
    peak = result["peak"]
    assert (result["exit_status"], peak["out_of_memory"]) == (1, error)
    assert (peak["holders"][0]["path"], peak["holders"][0]["function"]) == ("outputs", "evaluate")
    assert f"raised evaluate (train.py:11): {statement}" in said


def test_near_a_limit_the_job_stands_still_for_a_copy_that_needs_less(tmp_path, monkeypatch, untraced):
    monkeypatch.setattr(copies, "spare_bytes", lambda pid: 150 * MIB)
    result, said = watched(tmp_path, EVALUATES.format(then="del outputs"), "--explain")
    assert result["exit_status"] == 0, said
    assert result["peak"]["holders"][0]["path"] == "outputs"


@pytest.mark.stack  # for memray
def test_a_peak_that_was_freed_has_its_holder_and_its_line(tmp_path):
    script = """
    def evaluate():
        outputs = []
        for _ in range(60):
            outputs.append(b"x" * (2**22 + len(outputs)))
            time.sleep(0.02)
    def is_explained(result):
        return result["peak"]["sites"] and holds(result, "outputs", 2**26)
    while not is_explained(json.load(open("results.json"))["results"][0]):
        evaluate()
        time.sleep(3)
    """
    result, said = watched(tmp_path, script, "--explain")
    assert result["exit_status"] == 0, said
    assert result["peak"]["sites"][0]["own_line"] == "train.py:12"
    assert "largest outputs in evaluate()" in said


def inventories_for(sizes, modules=lambda second: 100):
    """The sizes at which an inventory is due."""
    climbs, due = Climbs(), []
    for second, size in enumerate(sizes):
        climbs.note(second, {"main": {"rss_anonymous": size, "modules": modules(second)}}, forks=())
        if climbs.needs_an_inventory(is_explained=False, is_short_of_memory=False, can_spare_time=True):
            climbs.note_inventory()
            due.append(size)
    return due


def test_imports_and_a_peak_that_only_recurs_cost_no_inventory():
    assert inventories_for(range(20 * MIB, GIB, 50 * MIB), modules=lambda second: 100 * (second + 1)) == []
    assert inventories_for([50 * MIB, GIB] * 50) == [GIB]


def test_a_long_climb_has_few_inventories_and_one_near_its_top():
    due = inventories_for([*range(100 * MIB, 10 * GIB, 10 * MIB), 10 * GIB, 10 * GIB, 10 * GIB])
    assert len(due) < 30
    assert due[-1] > 9.5 * GIB


def test_a_holder_that_grew_between_inventories_is_the_advice_for_a_leak_without_one():
    timeline = job(lambda done: {"main": {"heap": done * GIB}})
    grown = Holding(path="model.outputs", type="list", size_bytes=GIB, grown_bytes=200 * MIB)
    peak = Peak(size_bytes=2 * GIB, at_s=3600, usual_bytes=2 * GIB, holders=(grown,))
    run = Watched(
        outcome=Judged(judge(timeline)), series=timeline.series, attribution=Attribution(), peak=peak
    )
    assert to_do(run).startswith("model.outputs grew by 200.0 MiB between two inventories.")
