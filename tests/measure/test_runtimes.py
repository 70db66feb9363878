"""The agent's counters beside subinterpreters, and under each of Python's garbage collectors."""

import json
import subprocess
import sys

import pytest

from leakbench.catalog import StackSpec
from leakbench.measure.containment import INSIDE
from leakbench.stacks import ensure_stack
from support import FROZEN, measured

pytestmark = pytest.mark.stack

SUBINTERPRETER = """
from concurrent import interpreters
other = interpreters.create()
other.exec("kept = []")
kept = []

def beside():
    kept.append(bytes(200))

def inside():
    other.exec("kept.append(bytes(200))")
"""
COLLECTIONS = """
import collections, gc, json
from leakbench_agent.readers import gc_counts
ballast = [[] for _ in range(20_000)]
gc.collect()
recent = collections.deque(maxlen=30_000)  # so that each cycle is old when it becomes garbage
readings = [gc_counts.read()]
for _ in range(400):
    for _ in range(1000):
        cycle = []
        cycle.append(cycle)
        recent.append(cycle)
    readings.append(gc_counts.read())
gc.collect()
readings.append(gc_counts.read())
print(json.dumps(readings))
"""
SKIPPED_INCREMENTS = """
import gc, json
from leakbench_agent.readers import gc_counts
ballast = [[] for _ in range(300_000)]
gc.collect()
before = gc_counts.read()
kept = [[] for _ in range(50_000)]
print(json.dumps([before, gc_counts.read()]))
"""
TRACED_MIMALLOC = """
import json, tracemalloc
from leakbench_agent.readers import allocators
before = allocators.read_python()
tracemalloc.start()
print(json.dumps([before, allocators.read_python()]))
"""


def python_of(version):
    if version == "own":
        return sys.executable
    if version == "free-threaded":
        return ensure_stack(StackSpec(python="3.14", frozen=FROZEN, conda=("python-freethreading",))).python
    return ensure_stack(StackSpec(python=version, frozen=FROZEN)).python


def readings_of(program, version):
    command = [python_of(version), "-B", "-c", program]
    return json.loads(subprocess.run(command, cwd=INSIDE, check=True, capture_output=True).stdout)


def checked(function, tmp_path):
    (tmp_path / "job.py").write_text(SUBINTERPRETER)
    target = f"{tmp_path}/job.py:{function}"
    _, (result,) = measured(tmp_path, "check", target, "--python", python_of("3.14"), "--steps", 2500)
    return result


def test_a_list_beside_a_subinterpreter_is_the_holder(tmp_path):
    result = checked("beside", tmp_path)

    assert (result["verdict"], result["cause"]) == ("leak", "python-objects")
    assert result["holders"][0]["path"] == "job.kept"


def test_growth_inside_a_subinterpreter_is_counted_though_it_fills_no_arena(tmp_path):
    result = checked("inside", tmp_path)

    assert (result["verdict"], result["cause"]) == ("leak", "python-objects")
    assert result["bytes_per_step"] == pytest.approx(248, rel=0.1)


@pytest.mark.parametrize(
    "version",
    ["own", "3.14", *(pytest.param(name, marks=pytest.mark.full) for name in ("3.14.1", "free-threaded"))],
)
def test_old_garbage_is_freed_by_collections_that_count_as_full(version):
    first, *_, before_last, last = readings_of(COLLECTIONS, version)

    assert before_last["full_collections"] > first["full_collections"]
    assert before_last["full_garbage"] > first["full_garbage"]
    assert last["full_collections"] == before_last["full_collections"] + 1
    freed = sum(last[name] - first[name] for name in ("full_garbage", "young_garbage"))
    assert freed == pytest.approx(370_000, abs=100)


def test_mimalloc_gives_no_sizes_while_it_is_traced_either(monkeypatch):
    python_of("3.14")  # it is built before the variable is set, which older Pythons refuse
    monkeypatch.setenv("PYTHONMALLOC", "mimalloc")

    before, traced = readings_of(TRACED_MIMALLOC, "3.14")

    assert list(before) == ["python_blocks"]
    assert traced == {}


@pytest.mark.full
def test_objects_are_unexamined_while_the_incremental_collector_skips_its_work():
    before, after = readings_of(SKIPPED_INCREMENTS, "3.14.1")

    assert after["young_collections"] == before["young_collections"]
    assert after["unexamined_objects"] == pytest.approx(50_000, abs=100)
