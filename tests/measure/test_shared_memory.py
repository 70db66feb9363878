"""Files in /dev/shm: which are counted, and which are removed."""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from leakbench.measure import shared_memory
from leakbench.model.series import MAIN, Sample, Series
from leakbench.results import read_results
from leakbench.units import MIB
from support import COMMAND, measured, running, wait_until


@pytest.mark.slow
@pytest.mark.xdist_group("shm")
def test_closed_files_that_native_code_left_in_dev_shm_are_a_leak(workshop):
    body = """
    libc = ctypes.CDLL(None)
    for step in itertools.count():
        descriptor = libc.creat(f"/dev/shm/{os.environ['MARK']}-{step}".encode(), 0o600)
        os.posix_fallocate(descriptor, 0, 8192)
        os.close(descriptor)
        yield
    """
    _, (result,) = measured(workshop.folder, "check", workshop.write(body), env=workshop.env)
    assert (result["verdict"], result["cause"]) == ("leak", "shared-memory")
    assert result["bytes_per_step"] == pytest.approx(8192, rel=0.1)


@pytest.mark.slow
@pytest.mark.xdist_group("shm")
def test_a_strangers_shared_memory_is_neither_counted_nor_removed(workshop):
    path = f"/dev/shm/{workshop.mark}"
    filler = "import itertools, time\nfor n in itertools.count():\n"
    filler += f"    open('{path}-%d' % n, 'wb').write(bytes(9999)); time.sleep(0.002)"
    with running(sys.executable, "-c", filler):
        wait_until(Path(f"{path}-0").exists)
        target = workshop.write(f"file = open('{path}-0', 'ab')\nwhile True: yield")
        _, (result,) = measured(workshop.folder, "check", target, env=workshop.env)
    assert result["verdict"] == "flat"
    assert Path(f"{path}-0").exists()


@pytest.mark.parametrize(
    "use",
    ["file = open(path, 'r+b')", "os.rename(path, path + '.done')"],
    ids=["opens it", "renames it"],
)
@pytest.mark.parametrize("inside", ["", "/shard"], ids=["alone", "in a folder that the workload made"])
def test_a_file_that_a_neighbour_makes_during_the_run_is_kept(workshop, use, inside):
    top, ready = f"/dev/shm/{workshop.mark}", workshop.folder / "ready"
    body = f"path = {top + inside!r}\n"
    if inside:
        body += f"os.mkdir({top!r})\n"
    body += f"open({str(ready)!r}, 'w').close()\nwhile not os.path.exists(path): time.sleep(0.01)\n"
    command = [*COMMAND, "check", workshop.write(f"{body}{use}\nwhile True: yield"), "--steps", "50"]
    with running(*command, "--json", workshop.folder / "out.json") as process:
        wait_until(ready.exists)
        Path(top + inside).write_text("theirs")
        process.wait()
    assert read_results(workshop.folder / "out.json")[0].steps == 50  # so the workload did use the file
    (kept,) = [file for file in map(Path, (top + inside, top + inside + ".done")) if file.exists()]
    assert kept.read_text() == "theirs"


def test_openmps_files_of_ended_workers_are_removed_and_no_leak(workshop):
    log = workshop.folder / "pids"
    before = f"""
    def work():
        name = f"/dev/shm/__KMP_REGISTERED_LIB_{{os.getpid()}}_{{os.getuid()}}"
        os.write(ctypes.CDLL(None).creat(name.encode(), 0o600), bytes(1024))
        print(name, file=open({str(log)!r}, "a"), flush=True)
    """
    body = "while True:\n    worker = multiprocessing.get_context('fork').Process(target=work)\n"
    _, result = workshop.check(
        body + "    worker.start(); worker.join()\n    yield", "--steps", 300, before=before
    )
    assert result["verdict"] == "flat"
    assert [os.path.exists(name) for name in log.read_text().split()] == [False] * 300


def test_two_runs_do_not_try_whose_files_they_are_at_the_same_time():
    waits = []

    def hold(seconds):
        waits.append(seconds)
        first.close()

    with ExitStack() as first:
        first.enter_context(shared_memory._alone(time.sleep))
        with shared_memory._alone(hold):
            assert waits


@pytest.mark.parametrize(
    ("megabytes", "is_counted"),
    [
        (lambda seconds, steps: steps, True),
        (lambda seconds, steps: seconds, False),
        (lambda seconds, steps: max(0, steps - 30), False),
        # Between bursts it is quiet for longer than the run's pace would hold the steps.
        (lambda seconds, steps: seconds if seconds <= 40 else 40 + 20 * ((seconds - 40) // 15), False),
    ],
    ids=["the steps", "a steady neighbour", "only at the end of the run", "a neighbour in bursts"],
)
def test_growth_of_dev_shm_is_counted_only_if_it_follows_the_steps(monkeypatch, megabytes, is_counted):
    now = SimpleNamespace(seconds=40, steps=40)

    def hold(seconds):
        now.seconds += seconds

    def step(count):
        now.steps += count
        now.seconds += 2 * count  # the machine has become busier since the run

    monkeypatch.setattr(shared_memory, "shm_used_bytes", lambda: MIB * megabytes(now.seconds, now.steps))
    monkeypatch.setattr(shared_memory, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(shared_memory, "_alone", lambda hold: ExitStack())
    samples = [Sample(step=n, time_s=n, stepping_s=n, seen={MAIN: {"shared_memory": 0}}) for n in range(41)]
    used = [MIB * megabytes(n, n) for n in range(41)]
    shared_memory.count_unowned_files(Series(samples=samples), used, hold, step)
    assert samples[-1].seen[MAIN]["shared_memory"] == (40 * MIB if is_counted else 0)
