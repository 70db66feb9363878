"""A pool is one record and its reader: a copy of leakbench with only those added counts it everywhere."""

import shutil
import sys

import pytest

from support import ROOT, leakbench, measured, run

RECORD = """
    Pool(
        live="tape", held="tape_reserved", place=Place.GPU, cause=Cause.CUDA, label="tape", name="the tape",
        contents="recorded tape", remedy="Rewind it.", module="tape", reader="read_tape",
    ),
"""
READER = """

def read_tape(tape: Any) -> dict[str, int]:
    return {"tape": tape.used, "tape_reserved": tape.used + tape.spare}
"""
WORKLOAD = """
import tape
def leaks(): tape.used += 4096
def keeps(): tape.spare += 65536
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    package = shutil.copytree(ROOT / "harness" / "leakbench", folder / "leakbench")
    (package / "cases").mkdir()
    table = (package / "model/pools.py").read_text()
    (package / "model/pools.py").write_text(table.replace("POOLS = (\n", "POOLS = (" + RECORD))
    with (package / "inside/leakbench_agent/readers/allocators.py").open("a") as readers:
        readers.write(READER)
    (folder / "tape.py").write_text("used = spare = 0\n")
    (folder / "job.py").write_text(WORKLOAD)
    return folder


def test_what_it_keeps_is_reclaimable_with_its_remedy(folder):
    process, (result,) = measured(folder, "check", "job.py:keeps", "--steps", 600, cwd=folder, afresh=True)
    assert (result["verdict"], result["cause"]) == ("reclaimable", "allocator")
    assert "(the tape)" in process.stdout
    assert "Rewind it." in process.stdout


@pytest.mark.stack
@pytest.mark.full
def test_a_leak_in_it_is_reported_and_reproduced(folder):
    process = leakbench("report", "job.py:leaks", "--steps", 600, "--out", "out", cwd=folder, afresh=True)
    assert process.returncode == 0, process.stderr
    assert "4,096 B" in process.stdout, process.stderr
    script = run(sys.executable, "-S", folder / "out" / "repro.py")
    assert script.returncode == 1
    assert "4,096.00 B of recorded tape" in script.stdout
