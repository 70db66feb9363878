"""The other detectors, each set up as its manual advises. `calibrate` runs this file once for each."""

import ctypes
import os
from collections.abc import Generator
from importlib import import_module

import psutil

# The detectors that do not choose their own length get as many steps as leakbench needs to call a leak.
STEPS = 2048
WARM_UP_STEPS = 10
LIMIT_BYTES = 2**20


def started() -> Generator[None, None, None]:
    steps: Generator[None, None, None] = getattr(
        import_module("calibration.planted"), os.environ["WORKLOAD"]
    )()
    for _ in range(WARM_UP_STEPS):
        next(steps)
    return steps


def rss_difference() -> None:
    steps, process = started(), psutil.Process()
    before = process.memory_info().rss
    for _ in range(STEPS):
        next(steps)
    growth = process.memory_info().rss - before
    print(f"RSS grew by {growth} B" if growth > LIMIT_BYTES else "1 passed")
    steps.close()


if __name__ == "__main__":
    rss_difference()

elif os.environ.get("DETECTOR") == "psleak":
    from psleak import MemoryLeakTestCase

    class TestWithPsleak(MemoryLeakTestCase):  # type: ignore[misc]
        def test_workload(self) -> None:
            steps = started()
            try:
                self.execute(steps.__next__)
            finally:
                steps.close()

elif os.environ.get("DETECTOR") == "pytest-memray":
    import pytest

    # memray hooks malloc where a library calls it, and would miss ctypes calling it directly.
    _libc = import_module("calibration.planted").libc
    _libc.malloc, _libc.free = ctypes.pythonapi.PyMem_RawMalloc, ctypes.pythonapi.PyMem_RawFree
    _libc.malloc.restype = ctypes.c_void_p
    _libc.free.argtypes = [ctypes.c_void_p]

    _steps = started()  # outside the test, so that set-up is not held against it

    @pytest.mark.limit_leaks("1 MB")
    def test_workload() -> None:
        for _ in range(STEPS):
            next(_steps)

    def teardown_module() -> None:
        _steps.close()
