"""What `watch` itself holds, takes and waits for. test_differential.py has what it does inside the job."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import psutil
import pytest

from leakbench.measure import cgroups, copies, procfs
from leakbench.measure.containment import INSIDE
from leakbench.results.stored import read_runs
from leakbench.units import GIB, MIB
from leakbench.watch import tracing
from support import COMMAND, leakbench, measured, run, running, wait_until

LEAKS = """
import os, time
kept = []
while not os.path.exists("stop"):
    kept.append(os.urandom(40_000))
    time.sleep(0.005)
"""
# It ends once the stored result, which it reads as any user may, says why it was not counted.
LEAKS_UNTIL_UNCOUNTED = """
import os, time
kept = []
while not (os.path.exists("results.json") and b"could not be counted" in open("results.json", "rb").read()):
    kept.append(os.urandom(100_000))
    time.sleep(0.01)
"""
# The kernel pins io_uring's buffers just as it pins those of RDMA, and needs no card for it.
PINS_MEMORY = """
import ctypes
libc, pinned = ctypes.CDLL(None), ctypes.create_string_buffer(8192)
header, capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
libc.capget(header, capabilities)
capabilities[0] &= ~(1 << 14)  # with CAP_IPC_LOCK, as root has it, io_uring's pins are not counted
libc.capset(header, capabilities)
ring = libc.syscall(425, 1, ctypes.create_string_buffer(120))
libc.syscall(427, ring, 0, (ctypes.c_size_t * 2)(ctypes.addressof(pinned), 8192), 1)
is_pinned = open("/proc/self/status").read().partition("VmPin:")[2].split()[0] != "0"
"""


def explained_until_uncounted(folder, script=LEAKS_UNTIL_UNCOUNTED):
    command = "watch", "--explain", "--timeout", 60, "--", sys.executable, "-c", script
    process, (result,) = measured(folder, *command, cwd=folder)
    return result, process.stderr


def test_a_timeout_is_announced_before_the_command_starts(tmp_path):
    process, _ = measured(tmp_path, "watch", "--timeout", 90, "--", "sh", "-c", "echo started >&2")
    notice, started = process.stderr.splitlines()[:2]
    assert "--timeout will end this command after 90 s" in notice
    assert started == "started"


def test_what_the_job_inherited_is_closed_when_the_job_closes_it(tmp_path):
    with (tmp_path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        script = f"import os, time; os.close({lock.fileno()}); os.close(1); time.sleep(600)"
        command = *COMMAND, "watch", "--json", tmp_path / "out.json", "--", sys.executable, "-c", script
        with running(*command, stdout=subprocess.PIPE, pass_fds=[lock.fileno()]) as process:
            lock.close()
            wait_until((tmp_path / "out.json").exists)
            os.set_blocking(process.stdout.fileno(), False)
            (job,) = [child for child in psutil.Process(process.pid).children() if script in child.cmdline()]
            wait_until(lambda: not os.path.exists(f"/proc/{job.pid}/fd/1"))
            assert os.read(process.stdout.fileno(), 1) == b""
            with (tmp_path / "lock").open("w") as again:
                fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_result_can_still_go_to_standard_output():
    process = leakbench("watch", "--json", "/dev/stdout", "--", "true", afresh=True)
    assert json.loads(process.stdout)["results"][0]["exit_status"] == 0


def test_a_lazy_import_is_not_made_by_the_agent(tmp_path):
    script = textwrap.dedent("""
    import importlib.util, os, sys, time
    spec = importlib.util.find_spec("pyarrow")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules["pyarrow"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pyarrow"])
    while not os.path.exists("results.json") or open("results.json").read().count('"modules"') < 5:
        time.sleep(0.05)
    print("imported:", "pyarrow.lib" in sys.modules)
    """)
    process, _ = measured(tmp_path, "watch", "--", sys.executable, "-c", script, cwd=tmp_path)
    assert process.stdout == "imported: False\n"


def test_near_a_memory_limit_no_copy_is_made_and_nothing_is_traced(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "free_bytes", lambda *_, **__: [40 * MIB])
    result, output = explained_until_uncounted(tmp_path)
    assert "only 40.0 MiB is free. To find the holder, give the job more memory" in output
    assert "counted containers 0 times" in output
    assert "traced allocations for 0 seconds" in output
    assert result["exit_status"] == 0


def test_a_copy_is_ended_when_memory_runs_short_meanwhile(tmp_path, monkeypatch):
    def spare_bytes(pid):
        # A copy that has been ended takes no memory, even before the job has waited for it.
        running = [copy for copy in psutil.Process(pid).children() if procfs.zombie_status(copy.pid) is None]
        return MIB if running else 8 * GIB

    monkeypatch.setattr(copies, "spare_bytes", spare_bytes)
    monkeypatch.setattr(tracing, "spare_bytes", lambda pid: 0)
    slow_to_count = "ballast = [[number] for number in range(500_000)]"
    result, output = explained_until_uncounted(tmp_path, slow_to_count + LEAKS_UNTIL_UNCOUNTED)
    assert "memory ran short while they were being counted" in output
    assert "counted containers 0 times" in output
    assert result["exit_status"] == 0


@pytest.fixture
def pinning():
    if subprocess.run(
        [sys.executable, "-c", PINS_MEMORY + "assert is_pinned"], capture_output=True
    ).returncode:
        pytest.skip("io_uring is not allowed here")
    return PINS_MEMORY


def test_a_job_with_memory_pinned_for_a_device_is_not_copied(tmp_path, monkeypatch, pinning):
    monkeypatch.setattr(tracing, "spare_bytes", lambda pid: 0)  # so that it needs no memray
    _, output = explained_until_uncounted(tmp_path, pinning + LEAKS_UNTIL_UNCOUNTED)
    assert "it has memory registered for RDMA" in output
    assert "counted containers 0 times" in output


def test_neither_is_a_workload_of_check(tmp_path, pinning):
    (tmp_path / "job.py").write_text(pinning + "kept = []\ndef step(): kept.append(bytes(5000))")
    _, (result,) = measured(tmp_path, "check", tmp_path / "job.py:step")
    assert result["verdict"] == "leak"
    assert result["series"]["uncounted"] == {"main": copies.RDMA}
    assert not result["series"].get("containers")


@contextmanager
def with_a_trace_that_is_never_read(folder):
    """Yields leakbench's process, after the helper that it started to read a trace has been stopped."""
    command = *COMMAND, "watch", "--explain", "--json", "out.json", "--", sys.executable, "-c", LEAKS
    with running(*command, cwd=folder, stderr=subprocess.PIPE) as process:
        readers = []

        def has_a_reader():
            for child in psutil.Process(process.pid).children():
                try:
                    if "leakbench.watch.reading" in " ".join(child.cmdline()):
                        readers.append(child)
                except psutil.NoSuchProcess:
                    pass
            return readers

        wait_until(has_a_reader)
        readers[0].suspend()
        try:
            yield process
        finally:
            if readers[0].is_running():
                readers[0].kill()


@pytest.mark.stack
@pytest.mark.parametrize("ending", ["exited", "interrupted"])
def test_sampling_and_the_end_do_not_wait_for_a_trace_to_be_read(tmp_path, ending):
    file = tmp_path / "out.json"
    with with_a_trace_that_is_never_read(tmp_path) as process:
        (stored,) = read_runs(file)
        assert stored.leaks, "The verdict was not stored before tracing."
        wait_until(lambda: read_runs(file)[0].series.steps > stored.series.steps + 10)
        if ending == "exited":
            (tmp_path / "stop").touch()
        else:
            process.terminate()
        output = process.communicate(timeout=60)[1]
    (final,) = read_runs(file)
    assert final.leaks
    assert not final.running
    assert final.series.ending == ending
    assert "The trace had not been read yet" in output


@pytest.mark.stack
@pytest.mark.parametrize("length", [("--steps", 300), ("--budget", 20)], ids=["after the run", "during it"])
def test_check_stores_its_verdict_before_it_traces(tmp_path, length):
    (tmp_path / "job.py").write_text(
        textwrap.dedent(f"""
        import ctypes, os, pathlib, time
        libc = ctypes.CDLL(None)
        if "LEAKBENCH_TRACE" in os.environ:
            pathlib.Path({str(tmp_path / "traced")!r}).touch()
            time.sleep(600)
        def step():
            libc.malloc(3000)
        """)
    )
    command = *COMMAND, "check", "job.py:step", "--explain", "--json", "out.json", *length
    with running(*command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        wait_until((tmp_path / "traced").exists)
        process.send_signal(signal.SIGTERM)
        process.wait()
    shown = leakbench("show", tmp_path / "out.json")
    assert shown.stdout.startswith("job:step: leak (heap)")


@pytest.mark.parametrize("switch_off", ["gc.disable()", "gc.set_threshold(0)"])
def test_a_job_that_has_switched_collection_off_is_not_asked_for_one(switch_off):
    script = f"import gc; from leakbench_agent.collecting import collect; {switch_off}; print(collect())"
    asked = run(sys.executable, "-c", script, cwd=INSIDE)
    assert asked.stdout == "it has switched collection off\n", asked.stderr
