"""How fast a sweep screens, beside psleak, and its memory at ten times the tests: `python -m speed.sweep`."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from leakbench.catalog import StackSpec
from leakbench.measure.containment import INSIDE
from leakbench.screening import Screener
from leakbench.stacks import Stack, ensure_stack
from leakbench.sweep.identity import identify
from leakbench.sweep.judging import SCREENING_TIMEOUT_S, screen
from leakbench.terms import Settings

TESTS = [
    *("--pyargs", "h5py.tests.test_attrs", "h5py.tests.test_group", "h5py.tests.test_slicing"),
    *("scipy.integrate.tests.test_quadrature", "scipy.special.tests.test_logit"),
]
# psleak needs a function to call, so it gets the same repeating of a test, with its own default settings.
WITH_PSLEAK = """
import sys
sys.path.insert(0, sys.argv.pop(1))
import leakbench_pytest, psleak

def work(suite):
    for place in suite.items:
        try:
            psleak.MemoryLeakTestCase().execute(suite.steps(*place).__next__)
        except BaseException:
            pass

leakbench_pytest.run(sys.argv[1:], [], work)
"""


def screening_s(stack: Stack, folder: Path) -> tuple[int, float]:
    started = time.monotonic()
    with closing(Screener(stack, Settings(cwd=folder), TESTS)) as screener:
        tests = identify(screener)
        for test in tests:
            screen(screener, test, SCREENING_TIMEOUT_S)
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
            sizes = [one.memory_full_info().pss for one in (process, *process.children(recursive=True))]
        except psutil.Error:  # a fork has just ended
            continue
        own, whole = max(own, sizes[0]), max(whole, sum(sizes))
        time.sleep(0.1)
    assert re.match(rf"No leak in {100 * files:,} tests", process.stdout.read().decode())
    return own, whole


if __name__ == "__main__":
    stack = ensure_stack(StackSpec(python="3.11", pypi=("h5py", "scipy", "psleak", "pytest")), print)
    with tempfile.TemporaryDirectory() as name:
        (count, ours), theirs = screening_s(stack, Path(name)), psleak_s(stack, Path(name))
        print(f"{count} tests: {ours:.1f} s to screen, {theirs:.1f} s with psleak: {theirs / ours:.1f} times")
        (own, whole), (more_own, more_whole) = (peak_bytes(Path(name), files) for files in (3, 30))
        print(f"ten times the tests: {more_own / own:.2f} times leakbench's own memory")
        print(f"ten times the tests: {more_whole / whole:.2f} times that of all its processes")
