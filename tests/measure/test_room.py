"""The nearest limit on a job's memory, and the time that a leak has until it meets it."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from leakbench.measure import procfs
from leakbench.measure.cards import JobCards
from leakbench.measure.room import Rooms
from leakbench.measure.tree import Tree
from leakbench.model.judgement import Finding, Judgement, ProcessNames, Rate
from leakbench.model.series import MAIN, Sample, Series
from leakbench.model.terms import Cause, Verdict
from leakbench.units import GIB, MIB
from leakbench.watch.outlook import outlook
from support import measured, running

NO_LIMIT = 2**63 - 4096  # as version 1 writes it
VERSION_2 = {
    "job/step/memory.max": "max",
    "job/step/memory.current": 10 * MIB,
    "job/step/memory.stat": "inactive_file 0",
    "job/memory.max": 120 * MIB,
    "job/memory.current": 30 * MIB,
    "job/memory.stat": f"inactive_file {10 * MIB}",
}
# The parent that has the limit is outside the container, and shows only in the statistics.
VERSION_1 = {
    "memory/memory.limit_in_bytes": NO_LIMIT,
    "memory/memory.usage_in_bytes": 20 * MIB,
    "memory/memory.stat": f"hierarchical_memory_limit {120 * MIB}\ntotal_inactive_file 0",
}


@contextmanager
def looked_at(folder, monkeypatch, membership="", files=None, ulimit=None):
    """Yields the rooms and the series of one real process, whose control groups are made up."""
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")
    monkeypatch.setattr(procfs, "control_groups", lambda pid: membership)
    with running("sh", "-c", "echo ready; exec sleep 600", stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        if ulimit is not None:
            resource.prlimit(process.pid, ulimit, (100 * MIB, 100 * MIB))
        tree = Tree(None, process.pid)
        seen = {MAIN: {"rss_anonymous": MIB}}
        series = Series(processes=tree.processes, samples=[Sample(step=1, time_s=1, stepping_s=1, seen=seen)])
        rooms = Rooms(series, tree, folder)
        rooms.look(seen)
        yield rooms, series, tree


def time_left(rooms, series, tree):
    """For a leak of 1 MiB per second."""
    rate = Rate(MIB, MIB, MIB)
    leak = Finding(
        verdict=Verdict.LEAK, cause=Cause.HEAP, signal="heap", processes=ProcessNames({MAIN: None}), rate=rate
    )
    unused = (
        "floor",
        "resident_growth",
        "thread_growth",
        "descriptor_growth",
        "peak_bytes",
        "seconds_per_step",
    )
    judgement = Judgement(verdict=Verdict.LEAK, findings=(leak,), growth=rate, **dict.fromkeys(unused))
    return outlook(judgement, series, rooms, None, JobCards(tree))


def test_without_a_limit_it_is_the_machine(tmp_path, monkeypatch):
    with looked_at(tmp_path, monkeypatch) as (rooms, series, tree):
        assert 0 < series.memory_bytes <= psutil.virtual_memory().total
        assert series.process_memory_bytes is None
        assert time_left(rooms, series, tree).limit == "the machine's memory is full"


@pytest.mark.parametrize(
    ("membership", "files"), [("0::/job/step\n", VERSION_2), ("4:memory:/pods/abc\n", VERSION_1)]
)
def test_the_limit_of_a_parent_group_counts(tmp_path, monkeypatch, membership, files):
    with looked_at(tmp_path, monkeypatch, membership, files) as (rooms, series, tree):
        assert series.memory_bytes == 100 * MIB
        left = time_left(rooms, series, tree)
        assert (left.seconds, left.limit) == (100, "the container's memory is full")


def test_what_a_cache_has_taken_still_counts_as_room_for_it(tmp_path, monkeypatch):
    with looked_at(tmp_path, monkeypatch, "0::/job/step\n", VERSION_2) as (rooms, series, tree):
        (tmp_path / "job/memory.current").write_text(f"{90 * MIB}\n")
        rooms.look({MAIN: {"rss_anonymous": 61 * MIB}})
        assert series.memory_bytes == 100 * MIB
        assert time_left(rooms, series, tree).seconds == 40


@pytest.mark.parametrize(("ulimit", "flag"), [(resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")])
def test_the_jobs_own_ulimit_counts(tmp_path, monkeypatch, ulimit, flag):
    with looked_at(tmp_path, monkeypatch, ulimit=ulimit) as (rooms, series, tree):
        assert 50 * MIB < series.process_memory_bytes < 100 * MIB
        left = time_left(rooms, series, tree)
        assert left.seconds == series.process_memory_bytes / MIB
        assert left.limit == f"it reaches its `ulimit {flag}`"


def test_a_process_that_has_ended_keeps_its_last_limits(tmp_path, monkeypatch):
    with looked_at(tmp_path, monkeypatch, ulimit=resource.RLIMIT_AS) as (rooms, series, tree):
        before = time_left(rooms, series, tree)
        psutil.Process(tree.main).kill()
        os.waitid(os.P_PID, tree.main, os.WEXITED | os.WNOWAIT)
        rooms.look(series.samples[-1].seen)
        assert time_left(rooms, series, tree) == before


CACHE = f"""
import collections, os, resource, time
resource.setrlimit(resource.RLIMIT_DATA, ({GIB}, {GIB}))
cache = collections.deque(maxlen=100_000)  # 2 GB when it is full

def step():
    cache.append(os.urandom(20_000))

if __name__ == "__main__":
    for _ in range(1500):
        step()
        time.sleep(0.01)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "arguments", [("check", "job.py:step"), ("watch", "--explain", "--", sys.executable, "job.py")]
)
def test_a_cache_that_cannot_fill_under_ulimit_is_a_leak(tmp_path, arguments):
    (tmp_path / "job.py").write_text(CACHE)
    _, (result,) = measured(tmp_path, *arguments, cwd=tmp_path)
    assert result["series"]["process_memory_bytes"] < GIB
    assert result["verdict"] == "leak"
    assert result["holders"][0]["limit"] == 100_000
