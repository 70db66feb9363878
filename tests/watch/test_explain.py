"""`watch --explain`, on unchanged scripts that end when leakbench has its answer."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest

from leakbench.catalog import StackSpec, load_case
from leakbench.results.stored import read_runs
from leakbench.stacks import ensure_stack
from support import COMMAND, FROZEN, measured, run, running, wait_until

pytestmark = pytest.mark.stack  # for memray

TRAINER = """\
import multiprocessing, os, sys, time

class Trainer:
    def __init__(self):
        self.history = []

def train():
    trainer = Trainer()
    while True:
        trainer.history.append(os.urandom(40_000))
        time.sleep(0.01)
"""
LINE = "train.py:10"


def has_a_line(run):
    return run.attribution.sites


def explained(tmp_path, script, python=sys.executable, until=has_a_line, launcher=()):
    (tmp_path / "train.py").write_text(script)
    file, log = tmp_path / "out.json", tmp_path / "log"
    arguments = "watch", "--explain", "--json", file, "--timeout", 60, "--", python, *launcher, "train.py"
    with (
        log.open("w") as output,
        running(*COMMAND, *arguments, cwd=tmp_path, stdout=output, stderr=output) as process,
    ):
        wait_until(lambda: process.poll() is not None or (file.exists() and until(read_runs(file)[0])))
        process.send_signal(signal.SIGTERM)
        process.wait()
    return json.loads(file.read_text())["results"][0], log.read_text()


def test_the_holder_and_the_line_are_named_and_reported(tmp_path):
    result, output = explained(tmp_path, TRAINER + "train()")
    assert (result["verdict"], result["cause"]) == ("leak", "python-objects"), output
    assert (result["holders"][0]["path"], result["sites"][0]["own_line"]) == ("trainer.history", LINE)
    assert all(words in output for words in ("your class Trainer", "counted containers", "B) per hour"))
    report = run(*COMMAND, "report", tmp_path / "out.json", "--out", tmp_path / "report")
    issue = (tmp_path / "report" / "issue.md").read_text()
    assert report.returncode == 0
    assert all(words in issue for words in ("trainer.history", LINE, "Do not file this with a library"))
    assert str(tmp_path) not in issue + (tmp_path / "report" / "result.json").read_text()


@pytest.mark.parametrize(("method", "version"), [("fork", "3.7"), ("spawn", "3.14")])
def test_in_a_worker_on_the_oldest_and_the_newest_python(tmp_path, method, version):
    script = TRAINER + textwrap.dedent(f"""
    if __name__ == "__main__":
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        multiprocessing.get_context("{method}").Process(target=train, daemon=True).start()
        time.sleep(600)
    """)
    result, output = explained(
        tmp_path, script, ensure_stack(StackSpec(python=version, frozen=FROZEN)).python
    )
    assert result["holders"], output
    assert result["sites"], output
    assert (result["holders"][0]["path"], result["sites"][0]["own_line"]) == ("trainer.history", LINE)
    assert result["holders"][0]["process"].startswith("worker")


@pytest.mark.full
@pytest.mark.parametrize("version", [f"3.{minor}" for minor in range(7, 15)])
def test_a_job_that_forks_and_runs_threads_all_the_while_is_unharmed(tmp_path, version):
    script = textwrap.dedent("""
    import concurrent.futures, gc, os, random, signal, sys, threading, time
    signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
    gc.set_threshold(10**8)  # so that only leakbench collects
    stop, kept, own, usual = [], [], random.Random(1), gc.get_threshold()
    random.seed(1)
    class Bound:
        def __del__(self):
            assert threading.current_thread() is threading.main_thread()
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        while not stop:
            kept.append(os.urandom(100_000))
            cycle = Bound()
            cycle.itself = cycle
            assert list(pool.map(len, [b"x" * 5000] * 6)) == [5000] * 6
            pid = os.fork()
            if not pid:
                os._exit(len(bytes(70_000)) // 10_000)
            assert os.wait() == (pid, 7 << 8)
            thread = threading.Thread(target=time.sleep, args=(0.01,))
            thread.start()
            thread.join()
            assert random.random() == own.random()
    for _ in range(1500):  # a window or a census may be under way
        state = sys.getprofile(), gc.get_threshold() == usual
        if state == (None, True):
            break
        time.sleep(0.02)
    print("finished as it began:", "rich" not in sys.modules, *state)
    """)
    python = ensure_stack(StackSpec(python=version, frozen=FROZEN)).python
    # The memray of Python 3.7 lets a fork spoil its capture, so there it is enough that a window has passed.
    until = has_a_line if version != "3.7" else lambda run: "for 0 seconds" not in run.attribution.notes[-1]
    result, output = explained(tmp_path, script, python, until)
    assert result["exit_status"] == 0, output
    assert bool(result["sites"]) or version == "3.7", output
    assert "finished as it began: True None True" in output
    assert "Traceback" not in output
    assert "internal error" not in output


def test_a_job_with_its_own_profiler_keeps_it(tmp_path):
    script = TRAINER + "sys.setprofile(lambda *_: None)\ntrain()"
    result, output = explained(tmp_path, script, until=lambda run: "profiler" in str(run.attribution.notes))
    assert "a profiler of its own" in output
    assert (result["holders"][0]["path"], result["sites"]) == ("trainer.history", [])


@pytest.mark.full
def test_garbage_and_a_cache_with_a_limit_are_not_accused(tmp_path):
    (tmp_path / "train.py").write_text(
        textwrap.dedent("""
        import collections, gc, os, time
        gc.set_threshold(10**9)
        recent = collections.deque(maxlen=20_000)
        while True:
            recent.append(os.urandom(5000))
            cycle = [os.urandom(40_000)]
            cycle.append(cycle)
            time.sleep(0.01)
        """)
    )
    process, (result,) = measured(
        tmp_path, "watch", "--explain", "--timeout", 25, "--", sys.executable, "train.py", cwd=tmp_path
    )
    assert result["verdict"] in ("bounded", "reclaimable"), process.stderr
    assert "garbage" in [finding["cause"] for finding in result["judgement"]["findings"]]
    assert (result["holders"][0]["path"], result["holders"][0]["limit"]) == ("__main__.recent", 20_000)


def test_tracing_ends_when_leakbench_is_killed(tmp_path):
    script = TRAINER.replace(
        "time.sleep(0.01)",
        "time.sleep(0.01); print('.capture' in open('/proc/self/maps').read(), flush=True)",
    )
    (tmp_path / "train.py").write_text(script + "train()")
    arguments = "watch", "--explain", "--json", "out.json", "--timeout", 120, "--", sys.executable, "train.py"
    with running(
        *COMMAND, *arguments, cwd=tmp_path, stdout=subprocess.PIPE, env={"TMPDIR": tmp_path}
    ) as process:
        assert "True\n" in process.stdout
        process.kill()
        assert any(process.stdout.readline() == "False\n" for _ in range(3000))


@pytest.mark.full
def test_in_the_ranks_of_torchrun(tmp_path):
    script = textwrap.dedent("""\
    import time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    losses, weights = [], torch.ones(200, 200, requires_grad=True)
    while True:
        loss = (torch.rand(200, 200) @ weights).sum()
        dist.all_reduce(loss.detach().clone())
        losses.append(loss)
        time.sleep(0.03)
    """)
    python = ensure_stack(load_case("amp_o1_cpu_copy").target("autocast").stack).python
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    result, output = explained(tmp_path, script, python, launcher=launcher)
    assert (result["holders"][0]["path"], result["sites"][0]["own_line"]) == (
        "__main__.losses",
        "train.py:5",
    ), output
    assert result["holders"][0]["process"].count("worker") == 2
