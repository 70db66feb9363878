"""Loads the agent into a running job, without the rest of `watch`. A benchmark uses this too."""

import json
import time
from contextlib import closing, contextmanager

from leakbench.measure.agents import Agents
from leakbench.measure.tree import Tree
from leakbench.model.series import Series
from leakbench.watch.attach import Visits

# Its threads allocate, compute with vector registers, sleep, and start further threads. It answers each line
# of its input with its state, which only a job that has been changed or corrupted gets wrong.
BUSY_JOB = """
import gc, hashlib, json, math, os, select, sys, threading, time
def sums():
    return sum(math.sin(n) * 1.5 for n in range(3000)), hashlib.sha256(bytes(300_000)).hexdigest()
expected, wrong, rounds = sums(), [], [0, 0, 0]
def work(number):
    blocks = [bytearray(600 + n) for n in range(300)]
    if sums() != expected:
        wrong.append(number)
    rounds[number] += 1
def keep_working():
    while True:
        work(1)
def keep_starting():
    while True:
        thread = threading.Thread(target=work, args=(2,))
        thread.start(), thread.join(), time.sleep(0.01)
def state():
    with open("/proc/self/status") as file:
        status = list(file)
    return {
        "wrong": wrong, "names": sorted(globals()), "path": sys.path, "environment": dict(os.environ),
        "thresholds": gc.get_threshold(), "callbacks": len(gc.callbacks), "collects": gc.isenabled(),
        "set_threshold": type(gc.set_threshold).__name__, "interval": round(sys.getswitchinterval(), 6),
        "modules": [name for name in list(sys.modules) if name.startswith("leakbench")],
        "descriptors": len(os.listdir("/proc/self/fd")), "main": threading.main_thread().name,
        "signals": [line for line in status if line.startswith(("SigBlk", "SigCgt"))],
    }
def main():
    gc.set_threshold(900, 11, 12)
    # When a first thread ends, glibc opens a library, which would pass for a descriptor of the job's.
    threading.Thread(target=work, args=(2,)).start()
    while len(os.listdir("/proc/self/task")) > 1:
        time.sleep(0.001)
    for target in (keep_working, keep_starting):
        threading.Thread(target=target, daemon=True).start()
    while True:
        work(0)
        if select.select([0], [], [], 0)[0]:
            if not os.read(0, 1):
                os._exit(0)
            print(json.dumps([rounds, state()]), flush=True)
main()
"""
_PATIENCE_S = 60


def state_of(job):
    """How far each of the busy job's threads has got, and the rest of its state."""
    job.stdin.write("\n")
    job.stdin.flush()
    return json.loads(job.stdout.readline())


def await_the_same_state(job, rounds, state):
    """Every thread must go on. The agent leaves a moment after leakbench has."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        new_rounds, new_state = state_of(job)
        has_gone_on = all(new > old for new, old in zip(new_rounds, rounds, strict=True))
        if has_gone_on and new_state == state:
            return
        assert time.monotonic() < deadline, f"The job was {rounds, state}, and is {new_rounds, new_state}."
        time.sleep(0.01)


@contextmanager
def visit(pid):
    """Yields the connections and the series, once the agent has arrived or an obstacle is known."""
    series, deadline = Series(), time.monotonic() + _PATIENCE_S
    with closing(Agents()) as agents, closing(Visits(series, Tree(None, pid), agents)) as visits:
        while not (agents.has(pid) or series.unattached):
            assert time.monotonic() < deadline, "The agent did not arrive, and nothing said why."
            time.sleep(0.01)
            visits.advance()
        yield agents, series
