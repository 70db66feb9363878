"""`watch --pid`, on jobs that the tests start."""

import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from leakbench.results.stored import read_runs
from support import COMMAND, leakbench, measured, run, running, wait_until

JOB = """
import os, signal, sys, time
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda *_: os._exit(9))
if os.fork():
    print("ready", flush=True)
    time.sleep(600)
kept = []
while True:
    kept.append(os.urandom(50_000))
    time.sleep(0.01)
"""


@contextmanager
def job(script=JOB):
    with running(sys.executable, "-c", script, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def test_a_leak_in_its_child_is_found_and_the_timeout_ends_only_the_watching(tmp_path):
    with job() as process:
        watched, (result,) = measured(tmp_path, "watch", "--pid", process.pid, "--timeout", 6)
        assert process.poll() is None
    assert watched.returncode == 1
    assert result["verdict"] == "leak"
    assert not result["running"]
    assert result["judgement"]["findings"][0]["process"] == "worker 1"
    assert all(words in watched.stderr for words in ("cannot tell", "with --explain", "anonymous memory"))


def test_a_terminal_gets_a_live_view_and_ctrl_c_leaves_the_job_alone(tmp_path):
    ours, theirs = pty.openpty()
    file, seen = tmp_path / "out.json", b""
    with job() as process:
        arguments = "watch", "--pid", process.pid, "--json", file
        with running(*COMMAND, *arguments, stderr=theirs, env={"TERM": "xterm"}) as watcher:
            os.close(theirs)
            while seen.count(b"seconds so far") < 2:
                seen += os.read(ours, 65536)
            watcher.send_signal(signal.SIGINT)
            with suppress(OSError):
                while os.read(ours, 65536):
                    pass
            watcher.wait()
        assert process.poll() is None
    os.close(ours)
    assert read_runs(file)[0].series.ending == "interrupted"


@pytest.mark.stack  # for memray
def test_explain_names_the_holder_and_the_line_in_a_worker_whose_parent_sleeps(tmp_path):
    (tmp_path / "train.py").write_text(JOB)
    file = tmp_path / "out.json"
    with running(sys.executable, tmp_path / "train.py", stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        arguments = "watch", "--pid", process.pid, "--explain", "--json", file
        with running(*COMMAND, *arguments, stderr=subprocess.PIPE) as watcher:
            wait_until(lambda: file.exists() and read_runs(file)[0].attribution.sites)
            watcher.send_signal(signal.SIGINT)
            said = " ".join(watcher.communicate()[1].split())
        assert process.poll() is None
    (result,) = read_runs(file)
    assert watcher.returncode == 1, said
    assert result.judgement.holders[0].path == "__main__.kept"
    assert result.attribution.sites[0].own_line == "train.py:10"
    assert "main (train.py) can be judged only from outside, because its main thread has not woken" in said


def test_it_ends_with_the_job(tmp_path):
    with job("import time; print('ready', flush=True); time.sleep(600)") as process:
        file = tmp_path / "out.json"
        with running(
            *COMMAND, "watch", "--pid", process.pid, "--json", file, stderr=subprocess.PIPE
        ) as watcher:
            wait_until(file.exists)
            process.kill()
            assert "Traceback" not in watcher.communicate()[1]
    assert read_runs(file)[0].series.ending == "exited"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--pid", 2**40], "There is no process"),
        (["--pid", 0], "There is no process"),
        (["--pid", -1], "There is no process"),
        ([], "either a command"),
        (["--pid", 2**40, "--", "true"], "either a command"),
        (["--pid", 2**40, "--explain"], "There is no process"),
    ],
)
def test_bad_usage(arguments, words):
    process = leakbench("watch", *arguments)
    assert process.returncode == 2, process.stderr
    assert words in process.stderr, process.stderr


def test_a_thread_is_told_from_its_process():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    process = leakbench("watch", "--pid", thread.native_id)
    done.set()
    assert f"Pass --pid {os.getpid()}." in process.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_another_users_job_is_judged_by_what_anyone_may_read(tmp_path):
    leaks = 'x=$(printf %50000s); echo ready; while kept+=($RANDOM"$x"); do read -t 0.01 <> <(:); done'
    without_privileges = "setpriv", "--bounding-set=-all", "--inh-caps=-all"
    with running("bash", "-c", leaks, user=65534, stdout=subprocess.PIPE, cwd="/") as process:
        process.stdout.readline()
        arguments = "--pid", process.pid, "--explain", "--timeout", 4, "--json", tmp_path / "out.json"
        watched = run(*without_privileges, *COMMAND, "watch", *arguments)
    said = " ".join(watched.stderr.split())
    assert watched.returncode == 1, said
    assert "can read only its resident memory" in said
    assert "sudo -u '#65534'" in said
