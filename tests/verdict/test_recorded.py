"""Series of real runs, judged again. scripts/record_series.py and `make calibrate` record them.

Those named "busy" are from a busy machine, where a library that settles looks most like a leak.
"""

import json
import lzma
import sys

import pytest

from leakbench.repro.gauges import READERS, gauges_for
from leakbench.results import Watched
from leakbench.results.stored import read_runs
from leakbench.verdict.judge import judge_job, judge_steps
from support import ROOT
from support import run as run_program
from verdict.invariants import assert_invariants

FILES = sorted((ROOT / "tests" / "recorded").glob("*.json.xz"))
ALL_FILES = sorted((ROOT / "tests" / "recorded").rglob("*.json.xz"))


def recorded(file, folder):
    (folder / "result.json").write_bytes(lzma.decompress(file.read_bytes()))
    return read_runs(folder / "result.json")[0]


def right_verdicts(file):
    """None if the truth is the verdict that was recorded."""
    expectation = json.loads(lzma.decompress(file.read_bytes()))["results"][0]["expectation"]
    return expectation and expectation["verdicts"]


@pytest.mark.parametrize("file", ALL_FILES, ids=lambda file: file.name.removesuffix(".json.xz"))
def test_a_recorded_series_gets_the_verdict_that_it_had_or_a_better_one(file, tmp_path):
    run, right = recorded(file, tmp_path), right_verdicts(file)
    then = run.judgement
    now = judge_job(run.series) if isinstance(run, Watched) else judge_steps(run.series)
    assert_invariants(now, run.series)
    if right and then.verdict not in right:
        assert now.verdict in (*right, "inconclusive", then.verdict)
        return
    assert (now.verdict, now.cause) == (then.verdict, then.cause)
    for new, old in zip(now.findings[:1], then.findings[:1], strict=True):
        assert new.processes == old.processes
        assert (new.amount or new.rate.value) == pytest.approx(old.amount or old.rate.value, rel=0.1)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_script_first_tries_the_finest_reader_of_the_signal_that_leaked(file, tmp_path):
    result = recorded(file, tmp_path)
    finest = [READERS[finding.signal][0] for finding in result.leak_findings[:1]]
    assert [gauge.reader for gauge in gauges_for(result)][:1] == finest


@pytest.mark.parametrize(("kept_mib", "is_a_cause"), [(16, False), (200, True)])
def test_the_room_that_garbage_took_is_not_blamed_on_the_allocator(tmp_path, kept_mib, is_a_cause):
    series = recorded(ROOT / "tests/recorded/planted-cyclic_garbage.json.xz", tmp_path).series
    for sample in series.samples:
        main = sample.seen["main"]
        main["arenas_resident"] = main["heap"] + (kept_mib * 2**20 if sample.step > 8 else 0)
    assert ("allocator" in [finding.cause for finding in judge_steps(series).findings]) == is_a_cause


def test_a_new_arena_does_not_hide_a_leak_where_the_heap_is_unavailable(tmp_path):
    series = recorded(ROOT / "tests/recorded/planted-malloc_with_its_address_kept.json.xz", tmp_path).series
    for sample in series.samples:
        for reading in filter(None, [sample.seen["main"], (sample.live or {}).get("main")]):
            del reading["heap"], reading["heap_mapped"]
            reading["rss_anonymous"] = reading["python"] + 2**23 + sample.step * 2**23 // series.steps
            reading["python_arenas"] = 2**23 + (2**20 if sample.step > 0.8 * series.steps else 0)
    assert "rss_anonymous" in [finding.signal for finding in judge_steps(series).leaks]


def test_a_script_shows_what_each_rule_did():
    file = ROOT / "tests/recorded/planted-cyclic_garbage.json.xz"
    output = run_program(sys.executable, ROOT / "scripts/explain_verdict.py", file).stdout
    assert "The rule garbage applies" in output
    assert "+ main, garbage: 12,270,608 bytes of garbage" in output
    assert "the verdict is reclaimable" in output
