"""How safe and how quick `watch --pid --explain` is: `PYTHONPATH=tests python -m speed.attach`.

memray's `attach` needs a debugger, which this installs beside it.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from leakbench.catalog import StackSpec
from leakbench.stacks import ensure_stack
from visits import BUSY_JOB, await_the_same_state, state_of, visit

VERSIONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
VISITS_TO_EACH = 34
RACES = 5
LEAKING_JOB = """
import os, time
by_request = {number: os.urandom(10_000) for number in range(20_000)}
print(flush=True)
while True:
    by_request[len(by_request)] = os.urandom(10_000)
    time.sleep(0.005)
"""


@contextmanager
def started(python: Path, *arguments: str) -> Iterator["subprocess.Popen[str]"]:
    pipe = subprocess.PIPE
    with subprocess.Popen([python, *arguments], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as job:
        try:
            yield job
        finally:
            job.kill()


def visit_again_and_again(version: str) -> str:
    """A job that freezes, changes or prints anything ends the benchmark."""
    times_s = []
    with started(ensure_stack(StackSpec(python=version)).python, "-c", BUSY_JOB) as job:
        rounds, state = state_of(job)
        time.sleep(1)
        for _ in range(VISITS_TO_EACH):
            began = time.monotonic()
            with visit(job.pid) as (agents, series):
                assert agents.has(job.pid), series.unattached
                times_s.append(time.monotonic() - began)
                rounds, _ = state_of(job)
            await_the_same_state(job, rounds, state)
        assert job.communicate("")[1] == ""
    return (
        f"Python {version}: {len(times_s)} attachments, none frozen or changed, {median(times_s):.2f} s each"
    )


def until_a_holder_s(pid: int, folder: Path) -> float:
    file, began = folder / f"{pid}.json", time.monotonic()
    argv = [sys.executable, "-m", "leakbench", "watch", "--pid", str(pid), "--explain", "--json", str(file)]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as watcher:
        assert watcher.stderr
        next(line for line in watcher.stderr if "by_request" in line)
        taken_s = time.monotonic() - began
        watcher.send_signal(signal.SIGINT)
        watcher.communicate()
    return taken_s


def until_a_line_s(pid: int, folder: Path, python: Path) -> float:
    """memray traces for no longer than it takes to start its reader."""
    capture, out, began = folder / f"{pid}.bin", folder / f"{pid}.stats", time.monotonic()
    env = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
    memray = [str(python), "-m", "memray"]
    subprocess.run(
        [*memray, "attach", "-o", str(capture), str(pid)], env=env, capture_output=True, check=True
    )
    while True:
        subprocess.run([*memray, "stats", "--json", "-f", "-o", str(out), str(capture)], capture_output=True)
        if out.exists() and json.loads(out.read_text())["top_allocations_by_size"]:
            return time.monotonic() - began


def race() -> str:
    python = ensure_stack(StackSpec(python="3.11", conda=("gdb",), pypi=("memray",))).python
    ours: list[float] = []
    theirs: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(RACES):
            for times_s in (ours, theirs):
                with started(python, "-c", LEAKING_JOB) as job:
                    assert job.stdout
                    job.stdout.readline()
                    time.sleep(1)
                    if times_s is ours:
                        times_s.append(until_a_holder_s(job.pid, Path(scratch)))
                    else:
                        times_s.append(until_a_line_s(job.pid, Path(scratch), python))
    return (
        f"the first holder after {median(ours):.2f} s, and memray's first line after {median(theirs):.2f} s: "
        f"{median(ours) / median(theirs):.2f} times the time"
    )


if __name__ == "__main__":
    print(race(), flush=True)
    for python_version in VERSIONS:
        print(visit_again_and_again(python_version), flush=True)
