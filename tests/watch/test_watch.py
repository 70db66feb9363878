import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest

from leakbench.catalog import load_case
from leakbench.results.stored import read_runs
from leakbench.stacks import ensure_stack
from leakbench.text.curves import curves_over_time
from support import COMMAND, leakbench, measured, running, wait_until

LEAKY_WORKER = """
import ctypes, multiprocessing, time

def work():
    libc, began, lost = ctypes.CDLL(None), time.monotonic(), 0
    while True:
        while lost < 4_000_000 * (time.monotonic() - began):
            libc.malloc(40_000)
            lost += 40_000
        time.sleep(0.01)

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=work, daemon=True).start()
    time.sleep(600)
"""
KEEPS = """
import os, time
kept = []
while True:
    kept.append(os.urandom(50_000))
    time.sleep(0.01)
"""
COUNTS_SIGNALS = """
import signal, sys, time
received = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, frame: received.append(number))
print("ready", flush=True)
while not received:
    time.sleep(0.01)
time.sleep(0.5)
print(*received)
"""


def watch(tmp_path, script, *options, **keywords):
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    process, (result,) = measured(
        tmp_path, "watch", *options, "--", sys.executable, tmp_path / "train.py", **keywords
    )
    return process, result


@contextmanager
def watching(tmp_path, script):
    arguments = "watch", "--json", tmp_path / "out.json", "--", sys.executable, "-c", script
    with running(*COMMAND, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def test_a_leak_in_a_worker_gets_its_rate_the_time_left_and_a_picture(tmp_path):
    process, result = watch(tmp_path, LEAKY_WORKER, "--timeout", 10, "--plot", tmp_path / "run.png")
    assert (process.returncode, result["verdict"], result["cause"]) == (1, "leak", "heap")
    assert result["judgement"]["findings"][0]["process"].startswith("worker")
    assert result["bytes_per_second"] == pytest.approx(4_000_000, rel=0.1)
    assert result["seconds_left"] > 0
    assert all(words in process.stderr for words in ("per hour", "memory is full", "watch --explain"))
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_streams_and_arguments_pass_through_and_nothing_is_collected(tmp_path):
    script = """
    import gc, sys, time
    gc.disable()
    collections = []
    gc.callbacks.append(lambda *_: collections.append(1))
    time.sleep(1)
    print(sys.stdin.read().upper(), sys.argv[1:], collections)
    print("complaint", file=sys.stderr)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    arguments = "--", sys.executable, tmp_path / "train.py", "--timeout", "a b"
    process, (result,) = measured(tmp_path, "watch", *arguments, input="typed")
    assert process.stdout == "TYPED ['--timeout', 'a b'] []\n"
    assert process.stderr.startswith("complaint\n")
    assert (process.returncode, result["verdict"]) == (3, "inconclusive")


def test_a_command_that_fails_is_never_clean(tmp_path):
    process, result = watch(tmp_path, "raise SystemExit(7)")
    assert (process.returncode, result["status"], result["verdict"], result["exit_status"]) == (
        3,
        "error",
        None,
        7,
    )
    assert "exited with status 7" in process.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_exactly_once(tmp_path, send, number):
    with watching(tmp_path, COUNTS_SIGNALS) as process:
        send(process.pid, number)
        output, errors = process.communicate()
    assert output == f"{int(number)}\n"
    assert "leakbench watch:" in errors


def test_an_earlier_signal_does_not_excuse_a_crash(tmp_path):
    with watching(tmp_path, COUNTS_SIGNALS + "import ctypes; ctypes.string_at(0)") as process:
        process.terminate()
        assert "killed by SIGSEGV" in process.communicate()[1]
    assert (process.returncode, read_runs(tmp_path / "out.json")[0].verdict) == (3, None)


def test_samples_are_on_disk_and_the_job_lives_when_leakbench_is_killed(tmp_path):
    file = tmp_path / "out.json"
    with watching(tmp_path, COUNTS_SIGNALS) as process:
        wait_until(lambda: file.exists() and read_runs(file)[0].series.steps >= 3)
        process.kill()
        process.wait()
        os.killpg(process.pid, signal.SIGTERM)
        assert process.communicate()[0] == f"{int(signal.SIGTERM)}\n"
    assert len(read_runs(file)[0].series.samples) >= 3


STOPS_ITS_OWN_WORKER = """
import multiprocessing, signal, sys, time
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
worker.start()
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
while not asked:
    time.sleep(0.01)
time.sleep(0.5)
print("worker alive:", worker.is_alive())
worker.terminate()
"""


def test_a_timeout_signals_a_command_behind_a_shell_before_its_workers(tmp_path):
    shell = "sh", "-c", '"$0" -c "$1"; echo never', sys.executable, STOPS_ITS_OWN_WORKER
    process, _ = measured(tmp_path, "watch", "--timeout", 3, "--", *shell)
    assert process.stdout == "worker alive: True\n"


def test_the_verdict_so_far_can_be_shown_and_drawn_while_it_runs(tmp_path):
    file = tmp_path / "out.json"
    with watching(tmp_path, 'print("ready", flush=True)\n' + KEEPS):
        wait_until(lambda: file.exists() and read_runs(file)[0].leaks)
        shutil.copy(file, tmp_path / "then.json")
    shown = leakbench("show", tmp_path / "then.json", "--plot", tmp_path / "then.png")
    assert shown.returncode == 1
    assert shown.stdout.startswith("leakbench watch: leak (")
    assert all(words in shown.stdout for words in ("so far", "per hour", "while the job was being watched"))
    assert (tmp_path / "then.png").read_bytes().startswith(b"\x89PNG")


def test_what_forks_inherit_is_counted_once(tmp_path):
    script = """
    import multiprocessing, time
    data = b"x" * 200_000_000
    workers = [multiprocessing.get_context("fork").Process(target=time.sleep, args=(2,)) for _ in range(3)]
    [worker.start() for worker in workers]
    """
    watch(tmp_path, script)
    series = read_runs(tmp_path / "results.json")[0].series
    assert max(len(sample.seen) for sample in series.samples) == 4
    peaks = {curve.label: max(size for _, size in curve.points) for curve in curves_over_time(series)}
    assert [peaks["resident"], peaks["heap"], series.peak_bytes] == pytest.approx([210e6] * 3, rel=0.15)


TRAINING = """
import sys, time
sys.path.insert(0, {folder!r})
import workload
began = None
for step, _ in enumerate(workload.reported()):
    began = began or time.monotonic()
    time.sleep({pause})
    if time.monotonic() - began > 15 and step >= {steps}:  # a busy machine takes longer to leak as much
        break
import multiprocessing, os
for worker in multiprocessing.active_children():
    worker.terminate()
os._exit(0)  # a leaked thread must not hold up the exit
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("case", "release", "pause", "steps", "verdict", "cause", "process"),
    [
        ("jpegio_decode", "0.2.8", 0, 6000, "leak", "heap", "worker"),
        ("ffcv_early_break", "1.0.2", 0.2, 20, "leak", "threads", "main"),
        ("lmdb_workers", "1.6.2", 0.02, 400, "reclaimable", "file-pages", "worker"),
    ],
)
def test_real_training_scripts(tmp_path, case, release, pause, steps, verdict, cause, process):
    target = load_case(case).target("reported", release)
    stack = ensure_stack(target.stack)
    script = TRAINING.format(folder=str(target.file.parent), pause=pause, steps=steps)
    (tmp_path / "train.py").write_text(script)
    run, (result,) = measured(tmp_path, "watch", "--", stack.python, "train.py", env=stack.env, cwd=tmp_path)
    print(run.stderr)
    assert (result["verdict"], result["cause"]) == (verdict, cause)
    assert process in result["judgement"]["findings"][0]["process"]


WRITE_DATABASE = """
import lmdb
with lmdb.open("db", map_size=2**30) as env, env.begin(write=True) as txn:
    txn.cursor().putmulti((b"%08d" % key, bytes(8000)) for key in range(5000))
"""
SCAN = """
import time, lmdb
with lmdb.open("db", readonly=True, lock=False, readahead=False).begin() as txn:
    for _ in txn.cursor():
        time.sleep(0.002)
"""


@pytest.mark.full
def test_an_lmdb_scan_whose_rss_triples_is_file_pages(tmp_path):
    python = ensure_stack(load_case("lmdb_getmulti").target("reported").stack).python
    subprocess.run([python, "-c", WRITE_DATABASE], cwd=tmp_path, check=True)
    run, (result,) = measured(tmp_path, "watch", "--", python, "-c", SCAN, cwd=tmp_path)
    print(run.stderr)
    rss = [sample["seen"]["main"].get("rss", 0) for sample in result["series"]["samples"]]
    assert max(rss) > 3 * rss[0] > 0
    assert (result["verdict"], result["cause"]) == ("reclaimable", "file-pages")


def test_a_name_that_the_kernel_cuts_in_a_character_is_still_text(tmp_path):
    script = tmp_path / "ab训练模型脚本.sh"
    script.write_text("#!/bin/sh\nsleep 0.6\n")
    script.chmod(0o755)
    process, (result,) = measured(tmp_path, "watch", "--", script)
    assert result["series"]["processes"][0]["command"].startswith("ab训练模型")
    assert "internal error" not in process.stderr


def test_at_a_timeout_no_worker_sees_its_parent_die(tmp_path):
    script = """
    import os
    ours, theirs = os.pipe()
    if os.fork():
        os.read(ours, 1)
    os.close(theirs)
    os.read(ours, 1)
    os.write(1, b"the parent has gone")
    """
    assert watch(tmp_path, script, "--timeout", 1.5)[0].stdout == ""
