"""The agent in other interpreters, and with counters taken away."""

import os
import shutil
import sys

import pytest
from msgspec import structs

from calibration import planted
from leakbench.catalog import StackSpec, function_target
from leakbench.measure import agents, procfs
from leakbench.runner import Settings, run_target
from leakbench.stacks import ensure_stack
from support import FROZEN, measured

QUICK = Settings(quick=True, timeout_s=120)
PORTABLE = """
import ctypes, multiprocessing
libc = ctypes.CDLL(None)

def serve(pipe):
    while True:
        pipe.recv()
        libc.malloc(248)
        pipe.send(None)

def in_worker(method):
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(theirs,), daemon=True).start()
    chain = None
    while True:
        chain = [chain]
        ours.send(None)
        ours.recv()
        yield

def fork(): yield from in_worker("fork")
def spawn(): yield from in_worker("spawn")
def forkserver(): yield from in_worker("forkserver")
"""


@pytest.mark.stack
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("version", ["3.7", "3.14"])
def test_the_oldest_and_newest_python_show_both_allocators(version, method, tmp_path):
    python = ensure_stack(StackSpec(python=version, frozen=FROZEN)).python
    (tmp_path / "portable.py").write_text(PORTABLE)
    _, (result,) = measured(tmp_path, "check", f"{tmp_path}/portable.py:{method}", "--python", python)
    assert result["environment"]["python"].startswith(version)
    native, objects = result["judgement"]["findings"]
    assert (native["cause"], native["rate"]["value"]) == ("heap", pytest.approx(256, rel=0.05))
    assert native["process"].startswith("worker")
    assert (objects["cause"], objects["process"]) == ("python-objects", "main")


@pytest.mark.stack
@pytest.mark.parametrize(
    ("workload", "verdict"),
    [("malloc_with_its_address_kept", "leak"), ("small_python_objects", "leak"), ("nothing", "flat")],
)
def test_under_jemalloc_the_heap_is_unavailable_and_the_floor_higher(workload, verdict, tmp_path):
    stack = ensure_stack(StackSpec(python="3.11", frozen=FROZEN, conda=("libjemalloc",)))
    library = stack.python.resolve().parents[1] / "lib/libjemalloc.so.2"
    target = f"{planted.__file__}:{workload}"
    process, (result,) = measured(tmp_path, "check", target, env={"LD_PRELOAD": library})
    assert result["judgement"]["unavailable"] == ["heap"]
    assert all("heap" not in sample["seen"]["main"] for sample in result["series"]["samples"])
    assert result["verdict"] == verdict
    assert verdict == "leak" or result["judgement"]["floor_bytes_per_step"] > 12
    assert "unavailable" in process.stdout


def test_without_mallinfo2_the_heap_is_unavailable(tmp_path):
    """As on glibc before 2.33. The user's own sitecustomize still runs, and here hides the symbol."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif 'leakbench_agent.readers.memory' in sys.modules:\n"
        "    memory = sys.modules['leakbench_agent.readers.memory']\n"
        "    real, memory.allocators.libc = memory.allocators.libc, object()\n"
        "    memory._HEAP_IS_COUNTED = memory.allocators.heap_is_counted()\n"
        "    memory.allocators.libc = real\n"
    )
    target = f"{planted.__file__}:malloc_with_its_address_kept"
    _, (result,) = measured(tmp_path, "check", target, env={"PYTHONPATH": tmp_path})
    assert result["judgement"]["unavailable"] == ["heap"]
    assert (result["verdict"], result["cause"]) == ("leak", "heap")
    assert result["bytes_per_step"] == pytest.approx(4096, rel=0.1)


def test_without_smaps_the_rest_still_decides(monkeypatch):
    read = procfs._read
    monkeypatch.setattr(
        procfs, "_read", lambda pid, name: b"" if name.startswith("smaps") else read(pid, name)
    )
    result = run_target(function_target(f"{planted.__file__}:private_mappings"), QUICK)
    assert (result.verdict, result.cause) == ("leak", "mapping")
    assert result.judgement.unavailable == ("pss_anonymous",)
    assert "pss" not in result.series.samples[-1].live["main"]


@pytest.mark.skipif(not shutil.which("perl"), reason="needs a program that is not Python")
def test_a_child_that_is_not_python_is_judged_by_its_pages(workshop):
    target = workshop.write(
        """
        script = '$| = 1; while (<STDIN>) { push @kept, "x" x (8000 + $. % 2); print "\\\\n" }'
        child = subprocess.Popen(["perl", "-e", script], stdin=-1, stdout=-1, bufsize=0)
        while True:
            child.stdin.write(b"\\n")
            child.stdout.readline()
            yield
        """
    )
    _, (result,) = measured(workshop.folder, "check", target)
    assert (result["verdict"], result["judgement"]["findings"][0]["process"]) == ("leak", "worker 1")


def test_the_agent_does_not_grow(tmp_path):
    _, (result,) = measured(tmp_path, "check", f"{planted.__file__}:nothing", "--steps", 100_000)
    live = [sample["live"]["main"] for sample in result["series"]["samples"] if "live" in sample][4:]
    assert live[-1]["heap"] + live[-1]["python"] - live[0]["heap"] - live[0]["python"] < 4096
    assert result["steps"] == 100_000


def test_a_workload_starts_clean_and_imports_its_neighbours(tmp_path):
    folder = tmp_path / "données d'été"
    folder.mkdir()
    (folder / "helper.py").write_text("VALUE = 1\n")
    source = (
        "import os, sys, threading, helper\r\n"
        "def step(device):\r\n"
        "    assert device == 'cpu' and helper.VALUE and os.listdir() == []  # é\r\n"
        "    assert os.environ['CUDA_VISIBLE_DEVICES'] == '' and threading.active_count() == 1\r\n"
        "    assert 'leakbench' not in sys.modules\r\n"
    )
    (folder / "my job.py").write_bytes(source.encode("utf-8-sig"))
    _, (result,) = measured(tmp_path, "check", "my job.py:step", "--python", sys.executable, cwd=folder)
    assert (result["verdict"], result["reason"]) == ("flat", None)


@pytest.mark.parametrize(
    ("before", "counter"),
    [
        ("sys.modules['torch.cuda'] = mock.MagicMock()", "cuda_allocated"),
        ("import pyarrow; pyarrow.lib.default_memory_pool = mock.MagicMock()", "arrow"),
    ],
)
def test_a_mocked_library_costs_its_counter_and_nothing_else(workshop, before, counter):
    process, result = workshop.check("while True: yield", before=f"from unittest import mock; {before}")
    assert (result["verdict"], set(result["judgement"]["unavailable"]) - {"pinned"}) == ("flat", {counter})
    assert "replaced by a mock" in process.stdout


def test_a_counter_that_is_lost_while_in_use_leaves_the_verdict_open(workshop):
    body = """
    kept = pyarrow.allocate_buffer(4096)
    for _ in range(20): yield
    pyarrow.lib.default_memory_pool = lambda: 1 / 0
    while True: yield
    """
    process, result = workshop.check(body, "--steps", 100, before="import pyarrow")
    assert result["verdict"] == "inconclusive"
    assert "ZeroDivisionError" in process.stdout


def test_a_sandbox_that_gives_our_own_pid_as_the_peers_still_gets_a_verdict(monkeypatch):
    monkeypatch.setattr(agents, "_peer", lambda connection: (os.getpid(), os.geteuid()))
    result = run_target(function_target(f"{planted.__file__}:forked_worker"), QUICK)
    assert (result.verdict, result.judgement.findings[0].signal) == ("leak", "heap")


@pytest.mark.stack
@pytest.mark.parametrize(
    "conda",
    [(), pytest.param(("python-freethreading",), marks=pytest.mark.full)],
    ids=["mimalloc", "free-threaded"],
)
def test_under_mimalloc_each_kind_of_leak_keeps_its_cause(conda):
    spec = StackSpec(python="3.14", frozen=FROZEN, conda=conda)
    for name in ("large_python_objects", "small_python_objects", "private_mappings", "spawned_worker"):
        target = function_target(f"{planted.__file__}:{name}")
        result = run_target(structs.replace(target, stack=spec, env={"PYTHONMALLOC": "mimalloc"}), QUICK)
        assert (result.verdict, result.cause) == ("leak", planted.TRUTHS[name].cause), name
