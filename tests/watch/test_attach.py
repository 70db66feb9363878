"""Loading the agent into a running job, and each thing that can stand in the way."""

import os
import platform
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from leakbench.catalog import StackSpec
from leakbench.model.judgement import Judgement
from leakbench.model.series import MAIN, Obstacle, Series, Unattached
from leakbench.stacks import ensure_stack
from leakbench.text.attaching import attach_notes
from leakbench.watch.attach import program, visits
from support import FROZEN, run, wait_until
from visits import BUSY_JOB, await_the_same_state, state_of, visit

WAKES = "import time\nprint(flush=True)\nwhile True: time.sleep(0.01)"
SLEEPS = """
import signal, sys, threading
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
print(flush=True)
sys.stdin.readline()
print([name for name in sys.modules if "leakbench" in name])
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can set this job up")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(visits, "_YOUNGEST_S", 0)


@contextmanager
def started(*argv, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(list(map(str, argv)), text=True, **pipes, **options) as job:
        try:
            yield job
        finally:
            job.kill()


def python_of(version):
    return ensure_stack(StackSpec(python=version, frozen=FROZEN)).python if version else sys.executable


def obstacle_of(*argv, **options):
    with started(*argv, **options) as job:
        job.stdout.readline()
        with visit(job.pid) as (_, series):
            unattached = series.unattached.get(MAIN)
        assert job.poll() is None, "the job must go on"
    return unattached


def assert_is_left_as_it_was(python, times):
    with started(python, "-c", BUSY_JOB) as job:
        rounds, state = state_of(job)
        for _ in range(times):
            with visit(job.pid) as (agents, series):
                assert agents.has(job.pid), series.unattached
                rounds, visited_state = state_of(job)
                assert "leakbench_agent.server" in visited_state["modules"]
                assert visited_state["thresholds"] == state["thresholds"]
            await_the_same_state(job, rounds, state)
        job.stdin.close()
        assert job.stderr.read() == ""


@pytest.mark.parametrize(
    "version", [None, *(pytest.param(version, marks=pytest.mark.stack) for version in ("3.7", "3.14"))]
)
def test_a_busy_job_is_left_as_it_was(version):
    assert_is_left_as_it_was(python_of(version), times=2)


@pytest.mark.full
def test_so_it_is_where_gdb_makes_the_call(monkeypatch):
    gdb_folder = ensure_stack(StackSpec(python="3.11", frozen=FROZEN, conda=("gdb",))).python.parent
    monkeypatch.setenv("PATH", f"{gdb_folder}:{os.environ['PATH']}")
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert_is_left_as_it_was(sys.executable, times=5)


@pytest.mark.parametrize("version", [None, pytest.param("3.14", marks=pytest.mark.stack)])
@pytest.mark.parametrize("wake", ["input", "signal"])
def test_a_call_that_a_sleeping_job_never_took_does_nothing_later(monkeypatch, version, wake):
    monkeypatch.setattr(visits, "_WAKING_S", 0.2)
    with started(python_of(version), "-c", SLEEPS) as job:
        job.stdout.readline()
        wait_until(lambda: "State:\tS" in run("cat", f"/proc/{job.pid}/status").stdout)
        with visit(job.pid) as (_, series):
            assert series.unattached == {MAIN: Unattached(Obstacle.ASLEEP)}
        if wake == "signal":
            job.send_signal(signal.SIGTERM)
            assert job.wait() == 7, "what the job's handler raised was lost"
        else:
            assert job.communicate("\n") == ("[]\n", "")


def test_a_suspended_job_stays_suspended():
    with started(sys.executable, "-c", WAKES) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        with visit(job.pid) as (_, series):
            assert series.unattached[MAIN].obstacle in (Obstacle.FAILED, Obstacle.ASLEEP)
        wait_until(lambda: "State:\tT" in run("cat", f"/proc/{job.pid}/status").stdout)


def test_a_second_leakbench_leaves_the_first_alone():
    with started(sys.executable, "-c", WAKES) as job:
        job.stdout.readline()
        with visit(job.pid) as (first, _), visit(job.pid) as (_, series):
            assert "another leakbench is watching" in series.unattached[MAIN].detail
            first.listen(0)
            assert first.has(job.pid)


def test_a_file_of_the_jobs_is_not_run_in_place_of_a_standard_module(tmp_path):
    (tmp_path / "ctypes.py").write_text("open('was run', 'w')")
    unattached = obstacle_of(sys.executable, "-c", WAKES, cwd=tmp_path)
    assert "own module ctypes hides the standard one" in unattached.detail
    assert not (tmp_path / "was run").exists()


def test_a_missing_debugger(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr(visits, "remote_exec_command", lambda *_: ["false"])
    assert obstacle_of(sys.executable, "-c", WAKES).obstacle is Obstacle.NO_DEBUGGER


@pytest.mark.parametrize(("scope", "obstacle"), [("1", Obstacle.YAMA), ("0", Obstacle.FORBIDDEN)])
def test_a_kernel_that_forbids_debugging(tmp_path, monkeypatch, scope, obstacle):
    def refuse(*arguments, **options):
        raise PermissionError

    (tmp_path / "ptrace_scope").write_text(f"{scope}\n")
    monkeypatch.setattr(program, "_YAMA_SCOPE", tmp_path / "ptrace_scope")
    monkeypatch.setattr(program, "open", refuse, raising=False)  # as the kernel refuses /proc/PID/mem
    assert obstacle_of(sys.executable, "-c", WAKES).obstacle is obstacle


@as_root
def test_another_namespace():
    if run("unshare", "--net", "true").returncode:
        pytest.skip("namespaces are not allowed here")
    assert obstacle_of("unshare", "--net", sys.executable, "-c", WAKES).obstacle is Obstacle.OTHER_NAMESPACE


def test_a_python_that_exports_no_functions(tmp_path):
    shutil.copy(shutil.which("sh"), tmp_path / "python3")  # as a static build looks from outside
    assert obstacle_of(tmp_path / "python3", "-c", "echo; read line").obstacle is Obstacle.STATIC


def test_a_program_that_is_not_python_is_passed_over():
    with started("sh", "-c", "echo; read line") as job:
        job.stdout.readline()
        assert program.python_in(job.pid) is None


@pytest.mark.stack
def test_a_job_that_has_switched_remote_debugging_off():
    argv = python_of("3.14"), "-X", "disable-remote-debug", "-c", "print(flush=True)\nwhile True: pass"
    assert obstacle_of(*argv).obstacle is Obstacle.DEBUGGING_OFF


@pytest.mark.parametrize("obstacle", Obstacle)
def test_each_obstacle_has_a_sentence_with_a_remedy(obstacle):
    judgement = Judgement(verdict="flat", findings=(), **dict.fromkeys(Judgement.__struct_fields__[2:9]))
    (note,) = attach_notes(judgement, Series(attached=True, unattached={MAIN: Unattached(obstacle, "1000")}))
    reason, remedy = note.split(". ", 1)
    assert reason.startswith("main can be judged only from outside, because")
    assert remedy.endswith(".")
