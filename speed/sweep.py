"""How fast a sweep is beside psleak, and its memory at ten times the tests: `python -m speed.sweep`."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psutil

from leakbench.catalog import StackSpec
from leakbench.measure.containment import INSIDE
from leakbench.model.terms import Settings
from leakbench.results.sweeps import Test
from leakbench.stacks import Stack, ensure_stack
from leakbench.sweep.judge import Judge
from leakbench.sweep.judging import Bench

SPEC = StackSpec(python="3.11", pypi=("h5py", "scipy", "psleak", "pytest"))
TESTS = [
    *("--pyargs", "h5py.tests.test_attrs", "h5py.tests.test_group", "h5py.tests.test_slicing"),
    *("scipy.integrate.tests.test_quadrature", "scipy.special.tests.test_logit"),
]
# psleak needs a function to call, so it gets the same repeating of a test, with its own default settings.
WITH_PSLEAK = """
import sys
sys.path.insert(0, sys.argv.pop(1))
import psleak
from leakbench_agent.suites import running

def work(suite):
    for place in suite.items:
        try:
            psleak.MemoryLeakTestCase().execute(suite.steps(*place).__next__)
        except BaseException:
            pass

running.run(sys.argv[1:], [], work)
"""


def seconds_to(work: Callable[[Judge, Test], object], stack: Stack, folder: Path) -> tuple[int, float]:
    """The number of tests, and the time that the work takes on all of them, with their collection."""
    started = time.monotonic()
    bench = Bench(arguments=tuple(TESTS), spec=SPEC, settings=Settings(cwd=folder))
    with closing(Judge(bench, stack)) as judge:
        tests = judge.tests()
        for test in tests:
            work(judge, test)
    return len(tests), time.monotonic() - started


def psleak_s(stack: Stack, folder: Path) -> float:
    started, env = (
        time.monotonic(),
        os.environ | stack.env | {"PYTHONMALLOC": "malloc", "PYTHONUNBUFFERED": "1"},
    )
    argv = [str(stack.python), "-c", WITH_PSLEAK, str(INSIDE), *TESTS]
    subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=True)
    return time.monotonic() - started


def peak_bytes(folder: Path, files: int) -> tuple[int, int]:
    """Of leakbench's own process, and of all the processes of a sweep over 100 tests in each file."""
    for number in range(files):
        tests = "".join(f"def test_{n}(tmp_path): sorted(range(100))\n" for n in range(100))
        (folder / f"test_{number}.py").write_text(tests)
    command = [sys.executable, "-m", "leakbench", "sweep", "--out", "out"]
    process, own, whole = (
        psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL),
        0,
        0,
    )
    while process.poll() is None:
        try:
            sizes = [member.memory_full_info().pss for member in (process, *process.children(recursive=True))]
        except psutil.Error:  # a fork has just ended
            continue
        own, whole = max(own, sizes[0]), max(whole, sum(sizes))
        time.sleep(0.1)
    assert re.match(rf"No leak in {100 * files:,} tests", process.stdout.read().decode())
    return own, whole


if __name__ == "__main__":
    stack = ensure_stack(SPEC, print)
    with tempfile.TemporaryDirectory() as name:
        theirs = psleak_s(stack, Path(name))
        for verb, work in (("screen", Judge.screen), ("judge", Judge.judge)):
            count, ours = seconds_to(work, stack, Path(name))
            print(
                f"{count} tests: {ours:.1f} s to {verb}, {theirs:.1f} s with psleak: {theirs / ours:.1f} "
                "times"
            )
        (own, whole), (more_own, more_whole) = (peak_bytes(Path(name), files) for files in (3, 30))
        print(f"ten times the tests: {more_own / own:.2f} times leakbench's own memory")
        print(f"ten times the tests: {more_whole / whole:.2f} times that of all its processes")
