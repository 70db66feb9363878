import os
import time


def pytest_configure():
    # Set before xdist starts its workers, so that they share it.
    os.environ.setdefault("LEAKBENCH_TEST_STARTED", str(time.time()))
