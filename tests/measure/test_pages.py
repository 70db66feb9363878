"""A paused process's mappings are read again only if its memory has changed."""

import subprocess
import sys

import pytest

from leakbench.measure import procfs
from leakbench.measure.pages import PageCounter
from leakbench.units import MIB
from support import wait_until

JOB = """
import mmap, sys
block = mmap.mmap(-1, 8 * 2**20, mmap.MAP_PRIVATE)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""
pytestmark = pytest.mark.skipif(bool(procfs.lacking_counters()), reason="this kernel has no exact sums")


@pytest.fixture
def job():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", JOB], text=True, **pipes) as process:
        tell(process, "pass")
        yield process


def tell(job, statement):
    print(statement, file=job.stdin, flush=True)
    job.stdout.readline()
    wait_until(lambda: not procfs.is_busy(job.pid))


def first_reading(job):
    counter = PageCounter(job.pid)
    return counter, counter.read(0, afresh=False)


def test_one_that_stands_still_is_not_walked_again_until_the_end(job, monkeypatch):
    counter, before = first_reading(job)
    walked, smaps = [], procfs.smaps
    monkeypatch.setattr(procfs, "smaps", lambda pid: walked.append(pid) or smaps(pid))
    after = counter.read(0, afresh=False)
    assert (walked, after.keys()) == ([], before.keys())
    assert after["mapped_resident"] == before["mapped_resident"]
    counter.read(0, afresh=True)
    assert walked == [job.pid]


@pytest.mark.parametrize(
    ("change", "counter_name"),
    [
        ("block.write(bytes(2**20))", "mapped_resident"),
        ("other = mmap.mmap(-1, 2**20, mmap.MAP_PRIVATE)", "mapped"),
        ("other = mmap.mmap(-1, 2**20)", "mapped_shared"),
    ],
)
def test_any_change_shows_at_once(job, change, counter_name):
    counter, before = first_reading(job)
    tell(job, change)
    assert counter.read(0, afresh=False)[counter_name] - before[counter_name] >= MIB
