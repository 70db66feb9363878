"""What leakbench itself costs. Each figure but start-up is a ratio of runs made one after the other."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

LEAKBENCH = [sys.executable, "-m", "leakbench"]
WORKLOADS = '''
import multiprocessing, os, time

def work():
    """Ten milliseconds of this thread's own time, so that anything which delays it shows."""
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        pass

def timed():
    yield
    started, steps = time.monotonic(), 0
    try:
        while True:
            work()
            steps += 1
            yield
    finally:
        with open(os.environ["TIMES"], "w") as file:
            file.write(str((time.monotonic() - started) / steps))

def workers():
    for _ in range(int(os.environ["WORKERS"])):
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,), daemon=True).start()
    while True:
        sum(range(2000))
        yield

if __name__ == "__main__":
    steps = timed()
    for _ in range(801):
        next(steps)
    steps.close()
'''
# Run in place of the command, so that the figure is the harness's own and not the workload's.
OWN_PEAK = (
    "import atexit, os; from leakbench.cli import main; from leakbench.measure import procfs; "
    "atexit.register(lambda: open(os.environ['TIMES'], 'w').write("
    "procfs._read(os.getpid(), 'status').split(b'VmHWM:')[1].split()[0].decode())); main()"
)


def run(argv: list[str], folder: Path, workers: int = 0) -> tuple[float, float]:
    """The time that the command took, and the figure that it wrote."""
    figure = folder / "figure"
    figure.write_text("0")
    env = os.environ | {"TIMES": str(figure), "WORKERS": str(workers), "LEAKBENCH_CACHE": str(folder)}
    started = time.monotonic()
    subprocess.run(argv, env=env, capture_output=True, check=True)
    return time.monotonic() - started, float(figure.read_text())


def figures(folder: Path) -> Iterator[str]:
    file = folder / "workloads.py"
    file.write_text(WORKLOADS)
    for word in ("--help", "list"):
        yield f"leakbench {word}: {median(run([*LEAKBENCH, word], folder)[0] for _ in range(5)):.2f} s"
    bare = [sys.executable, str(file)]
    for name, argv in (
        ("check", [*LEAKBENCH, "check", f"{file}:timed", "--steps", "800"]),
        ("watch", [*LEAKBENCH, "watch", *bare]),
    ):
        ratio = median(run(argv, folder)[1] / run(bare, folder)[1] for _ in range(3))
        yield f"{name}, a 10 ms step, sampling included: {ratio - 1:+.1%}"

    def scaled(steps: int, workers: int) -> tuple[float, float]:
        return run(
            [sys.executable, "-c", OWN_PEAK, "check", f"{file}:workers", "--steps", str(steps)],
            folder,
            workers,
        )

    base = scaled(50_000, 2)
    for name, more in (("steps", scaled(500_000, 2)), ("workers", scaled(50_000, 20))):
        seconds, memory = (ours / theirs for ours, theirs in zip(more, base, strict=True))
        yield f"ten times the {name}: {seconds:.1f} times the time, {memory:.2f} times the harness's memory"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for line in figures(Path(scratch)):
            print(line, flush=True)
