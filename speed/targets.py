"""Prints the table at the top of docs/speed.md. Each ratio is of runs that follow each other.

PYTHONPATH=tests python -m speed.targets [--rows cases quick holder bench]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from speed.calibrate import checked, with_leakbench, with_rival

from calibration import planted
from leakbench.catalog import load_case
from leakbench.measure.containment import workload_environment
from leakbench.runner import stack_for

ROOT = Path(__file__).parents[1]
EARLIER_COMMIT = "3082766"
ROUNDS = 3
# The reported loop of the last case needs a GPU, so its counterpart for the CPU stands in.
FOUNDING = (
    "jpegio_decode:reported",
    "ffcv_early_break:reported",
    "lmdb_workers:reported",
    "petastorm_transform:reported",
    "amp_o1_cpu_copy:autocast",
)
PLAIN_LOOP = """
import itertools, os, sys
sys.path.insert(0, sys.argv[1])
import workload
steps = getattr(workload, sys.argv[2])()
for _ in itertools.islice(steps, int(sys.argv[3])):
    pass
steps.close()
os._exit(0)  # leaked threads would keep it alive
"""
# The pause keeps a leak from using up the budget for growth, which would end any run early.
PACED = """
import collections, functools, itertools, logging, os, time
def load():
    time.sleep(0.005)
    return os.urandom(2000)
class Recorder:
    def __init__(self):
        self.history = []
    def on_step(self, batch):
        self.history.append({"batch": batch})
def in_a_callback():
    recorder = Recorder()
    while True:
        recorder.on_step(load())
        yield
def in_a_dict_of_lists():
    history = collections.defaultdict(list)
    while True:
        history["loss"].append(load())
        yield
@functools.cache
def remembered(number):
    return load()
def in_a_memo():
    for number in itertools.count():
        remembered(number)
        yield
def in_a_library():
    while True:
        handler = logging.NullHandler()
        handler.batch = load()
        logging.getLogger("job").addHandler(handler)
        yield
def clean():
    while True:
        load()
        yield
"""
# The source cannot prove the last, whose container is a library's.
PACED_LEAKS = ("in_a_callback", "in_a_dict_of_lists", "in_a_memo", "in_a_library")


def seconds_of(argv: Sequence[object], folder: Path, env: dict[str, str] | None = None) -> float:
    started = time.monotonic()
    ended = subprocess.run(list(map(str, argv)), cwd=folder, env=env, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"A command that was being timed failed:\n{ended.stdout[-2000:]}{ended.stderr[-2000:]}")
    return time.monotonic() - started


def ratio_of_a_case(name: str) -> float:
    case, _, variant = name.partition(":")
    target = load_case(case).target(variant)
    stack = stack_for(target)
    plain = [stack.python, "-B", "-c", PLAIN_LOOP, target.file.parent, target.function, target.steps]
    env = workload_environment(stack.env | target.env, target.device)
    plain_s, measured_s = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            plain_s.append(seconds_of(plain, Path(folder), env))
            measured_s.append(seconds_of([sys.executable, "-m", "leakbench", "run", name], Path(folder)))
    print(f"{name}: {median(measured_s):.1f} s against {median(plain_s):.1f} s", flush=True)
    return median(measured_s) / median(plain_s)


def cases() -> tuple[str, str]:
    ratios = sorted(map(ratio_of_a_case, FOUNDING))
    figure = f"{median(ratios):.1f} times, from {ratios[0]:.1f} to {ratios[-1]:.1f}"
    return "A founding case with its evidence, against its plain loop with imports", figure


def quick() -> tuple[str, str]:
    pairs = [
        (with_leakbench(name, "quick", "--quick", is_kept=False), with_rival("psleak", name))
        for name in planted.TRUTHS
    ]
    both = [(ours.seconds, theirs.seconds) for ours, theirs in pairs if ours.right and theirs.right]
    times = [(ours_s, theirs_s) for ours_s, theirs_s in both if ours_s and theirs_s]
    ours_s, theirs_s = (sum(side) for side in zip(*times, strict=True))
    ours_right, theirs_right = (sum(outcome.right for outcome in side) for side in zip(*pairs, strict=True))
    figure = (
        f"{ours_s / theirs_s:.2f} times: {ours_s:.0f} s against {theirs_s:.0f} s on {len(times)} workloads. "
        f"Right on {ours_right} of {len(pairs)}, against {theirs_right}"
    )
    return "`check --quick` against psleak, where both are right", figure


def holder() -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "paced.py")
        file.write_text(PACED)
        runs = {name: checked(f"{file}:{name}") for name in (*PACED_LEAKS, "clean")}
    clean, _, clean_s = runs.pop("clean")
    if clean["verdict"] != "flat" or any(result["evidence"] != "holder" for result, _, _ in runs.values()):
        sys.exit("A leak had no holder, or the clean workload was not flat.")
    ratios = ", ".join(f"{seconds / clean_s:.2f} `{name}`" for name, (_, _, seconds) in runs.items())
    figure = f"{ratios}. The clean one took {clean_s:.0f} s"
    return "A default `check` of a leak that has a holder, against one of a clean workload", figure


def seconds_of_make_bench(commit: str) -> float:
    """In a fresh clone with an empty cache. Installing leakbench itself is left out."""
    with tempfile.TemporaryDirectory() as folder:
        clone, env = Path(folder, "clone"), os.environ | {"LEAKBENCH_CACHE": f"{folder}/cache"}
        env.pop("PYTHONPATH", None)
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, clone], check=True)
        subprocess.run(["git", "checkout", "--quiet", commit], cwd=clone, check=True)
        seconds_of(["make", ".venv/.installed"], clone, env)
        seconds = seconds_of(["make", "bench"], clone, env)
    print(f"make bench at {commit}: {seconds / 60:.1f} minutes", flush=True)
    return seconds


def bench() -> tuple[str, str]:
    now_s, earlier_s = seconds_of_make_bench("HEAD"), seconds_of_make_bench(EARLIER_COMMIT)
    figure = f"{now_s / earlier_s:.2f} times: {now_s / 60:.1f} against {earlier_s / 60:.1f} minutes"
    return f"`make bench` from an empty cache, against commit {EARLIER_COMMIT}", figure


ROWS: dict[str, Callable[[], tuple[str, str]]] = {row.__name__: row for row in (cases, quick, holder, bench)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    rows = [ROWS[name]() for name in parser.parse_args().rows]
    print("\n| What | Result |\n| --- | --- |")
    for what, figure in rows:
        print(f"| {what} | {figure} |")


if __name__ == "__main__":
    main()
