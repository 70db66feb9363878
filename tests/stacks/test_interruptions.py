import signal
import subprocess
import sys

import psutil
import pytest

from leakbench.catalog import Library, StackSpec
from leakbench.errors import MachineError
from leakbench.stacks import clear_cache, ensure_stack, jobs
from leakbench.stacks.cache import store
from package_index import PackageIndex
from support import FROZEN, running, wait_until

pytestmark = pytest.mark.stack

BUILD = f"""
import datetime, sys
from leakbench.catalog import Library, StackSpec
from leakbench.stacks import ensure_stack
library = Library(package=sys.argv[1], version="1.0")
stack = ensure_stack(StackSpec(python="3.11", frozen={FROZEN!r}, library=library), print)
print("has", stack.version_of(sys.argv[1]))
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def building(name):
    return running(sys.executable, "-u", "-c", BUILD, name, stdout=subprocess.PIPE)


def publish_slow(index, name, folder):
    """Its build makes `builds`, then waits for `go`."""
    wheel = PackageIndex(folder, url=None).wheel(name, "1.0")
    builds, go = folder / "builds", folder / "go"
    script = f"""
import os, shutil, time
open({str(builds)!r}, "w").close()
while not os.path.exists({str(go)!r}): time.sleep(0.02)
shutil.copy({str(wheel)!r}, folder)
"""
    index.sdist(name, "1.0", script)
    return builds, go


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing_running_and_the_next_carries_on(index, tmp_path, number):
    name = number.name.lower()
    builds, go = publish_slow(index, name, tmp_path)
    with building(name) as run:
        wait_until(builds.exists)
        started = psutil.Process(run.pid).children(recursive=True)
        assert len(started) >= 3  # the builder, uv and the package's backend
        run.send_signal(number)
        wait_until(lambda: all(map(has_ended, started)))
    go.touch()
    with building(name) as run:
        assert run.stdout.read().endswith("has 1.0\n")


def test_two_runs_build_once_and_the_cache_is_not_cleared_under_them(index, tmp_path):
    builds, go = publish_slow(index, "contended", tmp_path)
    with building("contended") as first:
        wait_until(builds.exists)
        with building("contended") as second:
            assert "waiting for another run" in second.stdout.readline()
            with pytest.raises(MachineError, match="Another run is using"):
                clear_cache()
            go.touch()
            assert second.stdout.read() == "has 1.0\n"
        assert first.stdout.read().endswith("has 1.0\n")


def test_a_build_that_never_ends_is_stopped(index, tmp_path, monkeypatch):
    publish_slow(index, "endless", tmp_path)
    monkeypatch.setattr(jobs, "BUILD_LIMIT_S", 3)
    library = Library(package="endless", version="1.0")
    with pytest.raises(MachineError, match="had not finished in 3 seconds"):
        ensure_stack(StackSpec(python="3.11", frozen=FROZEN, library=library))
    assert not [*store().glob("stacks/endless-*"), *store().glob("scratch/endless-*")]
