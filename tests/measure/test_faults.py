"""Broken workloads: each gets a message that names the cause, its exit code, and leaves nothing behind."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import COMMAND, leakbench, measured

MIB = 1024**2
AFTER_THREE = "yield; yield; yield\n"
DOOMED_WORKER = """
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
worker.start()
for step in itertools.count():
    if step == 20:
        os.kill(worker.pid, signal.SIGKILL)
    yield
"""
FAILURES = {
    "raises": (
        AFTER_THREE + "raise ValueError('bad [bold]batch')",
        "ValueError (at job.py:5): bad [bold]batch",
    ),
    "exits with 0": (AFTER_THREE + "sys.exit(0)", "called exit(0)"),
    "exits at once with 0": (AFTER_THREE + "os._exit(0)", "exited with status 0"),
    "segfaults": (AFTER_THREE + "ctypes.string_at(0)", "SIGSEGV"),
    "is killed": (AFTER_THREE + "os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
    "kills its group": (AFTER_THREE + "os.killpg(0, signal.SIGKILL)", "SIGKILL"),
    "ends after three steps": (AFTER_THREE, "After 3 steps, the workload ended"),
    "reads standard input": (AFTER_THREE + "input()", "standard input"),
    "raises in clean-up": ("try:\n    while True: yield\nfinally:\n    1 / 0", "clean-up"),
    "loses a worker at once": (
        "worker = subprocess.Popen([sys.executable, '-c', 'import no_such_library'])\n"
        "os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)\nwhile True: yield",
        "worker 1 exited with status 1",
    ),
    "loses a worker, then starts a tool": (
        DOOMED_WORKER + "    if step == 300: tool = subprocess.Popen(['sleep', '600'])",
        "worker 1 was killed by SIGKILL",
    ),
    "loses a worker": (DOOMED_WORKER, "worker 1 was killed by SIGKILL"),
}
HANGS = {
    "never yields": ("while True: pass\nyield", "did not reach its next `yield`"),
    "hangs later": (AFTER_THREE + "time.sleep(600)", "After 3 steps"),
    "stops itself": (AFTER_THREE + "os.kill(os.getpid(), signal.SIGSTOP)", "did not reach its next `yield`"),
    "hangs in clean-up": (
        "try:\n    while True: yield\nfinally:\n    time.sleep(600)",
        "hung in its clean-up",
    ),
}


def check(workshop, body, *options, before=""):
    process, (result,) = measured(
        workshop.folder, "check", workshop.write(body, before), *options, env=workshop.env
    )
    assert workshop.left_behind() == []
    return process, result


def assert_failed(process, result, words):
    assert (process.returncode, result["status"], result["verdict"]) == (3, "error", None)
    assert words in result["reason"]
    assert words in process.stdout


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_named_and_never_flat(workshop, name):
    body, words = FAILURES[name]
    assert_failed(*check(workshop, body), words)


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_ends_at_the_timeout(workshop, name):
    body, words = HANGS[name]
    assert_failed(*check(workshop, body, "--timeout", 5, "--steps", 12), words)


@pytest.mark.parametrize(
    ("before", "words"),
    [("import no_such_library", "--with"), ("def broken(:", "failed at import with SyntaxError")],
)
def test_a_failure_at_import_is_named(workshop, before, words):
    assert_failed(*check(workshop, "yield", before=before), words)


SURVIVED = {
    "closes its descriptors": "while True:\n    os.closerange(0, 1000)\n    yield",
    "prints gigabytes": "line = bytes(2**23)\nwhile True:\n    os.write(1, line)\n    yield",
    "child calls setsid": "subprocess.run(['setsid', '--fork', 'sleep', '600'])\nwhile True: yield",
    "child ignores SIGTERM": "subprocess.Popen(['sh', '-c', 'trap \"\" TERM; sleep 600'])\nwhile True: yield",
    "kills its tool": (
        "tool = subprocess.Popen(['sleep', '600'])\nfor _ in range(20): yield\n"
        "tool.kill(); tool.wait()\nwhile True: yield"
    ),
    "leaves a thread": "threading.Thread(target=time.sleep, args=(600,)).start()\nwhile True: yield",
    "leaves a locked folder": "os.makedirs('a/b'); os.chmod('a', 0)\nwhile True: yield",
    "leaves shared memory": "open('/dev/shm/' + os.environ['MARK'], 'w').close()\nwhile True: yield",
}


@pytest.mark.parametrize("name", SURVIVED)
def test_bad_manners_do_not_spoil_the_measurement(workshop, name):
    process, result = check(workshop, SURVIVED[name], "--steps", 300)
    assert (process.returncode, result["verdict"]) == (0, "flat"), process.stdout
    assert len(process.stdout + process.stderr) < 2000


def test_a_worker_that_closes_its_descriptors_keeps_its_files_to_itself(workshop):
    before = """
    def work(path):
        time.sleep(0.05)
        os.closerange(3, 100)
        files = [open(path, "ab") for _ in range(20)]
        time.sleep(600)
    """
    kept = workshop.folder / "kept"
    body = f"multiprocessing.get_context('fork').Process(target=work, args=({str(kept)!r},)).start()\n"
    body += f"while not os.path.exists({str(kept)!r}): time.sleep(0.01)\nwhile True: yield"
    _, result = check(workshop, body, "--steps", 100, before=before)
    assert result["series"]["samples"][-1]["live"]["worker 1"]["heap"] > 0
    assert kept.read_bytes() == b""


@pytest.mark.parametrize("length", [[], ["--steps", 10**6]])
def test_a_fast_leak_is_judged_under_the_cap(workshop, length):
    body = "kept = []\nwhile True:\n    kept.append(b'x' * 20 * 2**20)\n    yield"
    process, result = check(workshop, body, "--max-memory", "300MiB", *length)
    assert (process.returncode, result["verdict"]) == (1, "leak")
    assert result["bytes_per_step"] == pytest.approx(20 * MIB, rel=0.05)
    assert result["series"]["peak_bytes"] < 500 * MIB


@pytest.mark.parametrize(
    "hoard",
    ["kept.append(b'x' * 2**20)", "os.write(kept[0], bytes(2**20))"],
    ids=["heap", "unmapped shared memory"],
)
def test_a_step_that_eats_everything_is_stopped_and_not_called_clean(workshop, hoard):
    body = "kept = [os.memfd_create('x')]\nfor _ in range(150): yield\n"
    body += f"for _ in range(4000): {hoard}\nos._exit(9)"
    process, result = check(workshop, body, "--max-memory", "200MiB", "--steps", 200)
    assert (process.returncode, result["verdict"]) == (3, "inconclusive")
    assert "--max-memory" in process.stdout


def test_a_timeout_between_steps_is_inconclusive(workshop):
    process, result = check(
        workshop, "while True:\n    time.sleep(0.01)\n    yield", "--steps", 10**6, "--timeout", 4
    )
    assert (process.returncode, result["verdict"]) == (3, "inconclusive")


def test_a_strangers_shared_memory_is_neither_counted_nor_removed(workshop):
    path = f"/dev/shm/{workshop.mark}"
    filler = "import itertools, time\nfor n in itertools.count():\n"
    filler += f"    open('{path}-%d' % n, 'wb').write(bytes(9999)); time.sleep(0.002)"
    with subprocess.Popen([COMMAND[0], "-c", filler]) as stranger:
        try:
            workshop.until(lambda: os.path.exists(f"{path}-0"))
            target = workshop.write(f"file = open('{path}-0', 'ab')\nwhile True: yield")
            _, (result,) = measured(workshop.folder, "check", target, env=workshop.env)
        finally:
            stranger.kill()
    files = [name for name in os.listdir("/dev/shm") if workshop.mark in name]
    for name in files:
        os.unlink(f"/dev/shm/{name}")
    assert result["verdict"] == "flat"
    assert f"{workshop.mark}-0" in files


@pytest.fixture
def three_variants(workshop):
    case = workshop.folder / "cases" / "mine"
    case.mkdir(parents=True)
    (case / "case.toml").write_text(
        'library = "pytest"\nreleases."1" = {}\n[variants]\na = {}\nb = {}\nc = {}\n'
    )
    workshop.env["LEAKBENCH_CASES"] = str(case.parent)
    return case / "workload.py"


def test_other_variants_still_run(workshop, three_variants):
    three_variants.write_text("import ctypes\ndef a(): ctypes.string_at(0)\ndef c(): pass\n")
    process, results = measured(workshop.folder, "run", "mine", "--python", COMMAND[0], env=workshop.env)
    assert [result["verdict"] for result in results] == [None, None, "flat"]
    assert "has no function 'b'" in results[1]["reason"]
    assert process.returncode == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_keeps_finished_results_and_leaves_nothing(workshop, three_variants, number):
    started, file = workshop.folder / "started", workshop.folder / "out.json"
    three_variants.write_text(
        "import os, subprocess, time\ndef a(): pass\ndef b():\n"
        "    subprocess.run(['setsid', '--fork', 'sleep', '600'])\n"
        "    open('/dev/shm/' + os.environ['MARK'], 'w').close()\n"
        f"    open({str(started)!r}, 'w').close()\n    time.sleep(600)\n"
    )
    process = subprocess.Popen(
        [*COMMAND, "run", "mine", "--python", COMMAND[0], "--json", file],
        env=os.environ | workshop.env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a shell ignores it for a background job
    )
    workshop.until(started.exists)
    os.killpg(process.pid, number)
    errors = process.communicate()[1]
    workshop.until(lambda: not workshop.left_behind())
    assert [result["variant"] for result in json.loads(file.read_text())["results"]] == ["a"]
    if number != signal.SIGKILL:
        assert (process.returncode, errors.splitlines()[-1].split(".")[0]) == (3, "leakbench: Interrupted")


def test_a_full_disk_is_named_and_the_verdict_still_shown(workshop):
    process = leakbench("check", workshop.write("pass"), "--json", "/dev/full")
    assert process.returncode == 3
    assert "No space left on device" in process.stderr
    assert "flat" in process.stdout


def test_a_disk_that_is_full_for_the_workload_is_the_machines_failure(workshop):
    process, result = check(workshop, "open('/dev/full', 'wb', 0).write(b'x')\nyield")
    assert_failed(process, result, "Free some space")
    assert result["machine_error"]


def test_a_report_that_is_killed_while_it_traces_keeps_its_verdict_and_leaves_nothing(workshop):
    tracing = workshop.folder / "tracing"
    body = f"""
    if "LEAKBENCH_TRACE" in os.environ:
        open({str(tracing)!r}, "w").close()
        time.sleep(600)
    while True:
        if not os.fork(): os._exit(0)
        yield
    """
    command = [*COMMAND, "report", workshop.write(body), "--out", workshop.folder / "report"]
    file = workshop.folder / "out.json"
    with subprocess.Popen([*command, "--json", file], env=os.environ | workshop.env) as process:
        try:
            workshop.until(tracing.exists)
        finally:
            process.kill()
    workshop.until(lambda: not workshop.left_behind())
    assert json.loads(file.read_text())["results"][0]["verdict"] == "leak"


def test_closed_files_that_native_code_left_in_dev_shm_are_a_leak(workshop):
    body = """
    libc = ctypes.CDLL(None)
    for step in itertools.count():
        descriptor = libc.creat(f"/dev/shm/{os.environ['MARK']}-{step}".encode(), 0o600)
        os.posix_fallocate(descriptor, 0, 8192)
        os.close(descriptor)
        yield
    """
    try:
        _, (result,) = measured(workshop.folder, "check", workshop.write(body), env=workshop.env)
    finally:
        for name in [name for name in os.listdir("/dev/shm") if workshop.mark in name]:
            os.unlink(f"/dev/shm/{name}")
    assert (result["verdict"], result["cause"]) == ("leak", "shared-memory")
    assert result["bytes_per_step"] == pytest.approx(8192, rel=0.1)


@pytest.mark.parametrize(
    "use",
    ["file = open(path, 'r+b')", "os.rename(path, path + '.done')"],
    ids=["opens it", "renames it"],
)
@pytest.mark.parametrize("inside", ["", "/shard"], ids=["alone", "in a folder that the workload made"])
def test_a_file_that_a_neighbour_makes_during_the_run_is_kept(workshop, use, inside):
    top, ready = f"/dev/shm/{workshop.mark}", workshop.folder / "ready"
    body = f"path = {top + inside!r}\n" + f"os.mkdir({top!r})\n" * bool(inside)
    body += f"open({str(ready)!r}, 'w').close()\nwhile not os.path.exists(path): time.sleep(0.01)\n"
    command = [*COMMAND, "check", workshop.write(f"{body}{use}\nwhile True: yield"), "--steps", "50"]
    with subprocess.Popen(command):
        workshop.until(ready.exists)
        Path(top + inside).write_text("theirs")
    (kept,) = [file for file in map(Path, (top + inside, top + inside + ".done")) if file.exists()]
    text = kept.read_text()
    shutil.rmtree(top) if inside else kept.unlink()
    assert text == "theirs"


def test_openmps_files_of_ended_workers_are_removed_and_no_leak(workshop):
    log = workshop.folder / "pids"
    before = f"""
    def work():
        name = f"/dev/shm/__KMP_REGISTERED_LIB_{{os.getpid()}}_{{os.getuid()}}"
        os.write(ctypes.CDLL(None).creat(name.encode(), 0o600), bytes(1024))
        print(name, file=open({str(log)!r}, "a"), flush=True)
    """
    body = "while True:\n    worker = multiprocessing.get_context('fork').Process(target=work)\n"
    _, result = check(
        workshop, body + "    worker.start(); worker.join()\n    yield", "--steps", 300, before=before
    )
    assert result["verdict"] == "flat"
    assert [os.path.exists(name) for name in log.read_text().split()] == [False] * 300


def test_a_generator_that_ends_is_judged_over_its_length(workshop):
    _, result = check(workshop, "for _ in range(1500):\n    ctypes.CDLL(None).malloc(10_000)\n    yield")
    assert (result["verdict"], result["steps"]) == ("leak", 1500)
    assert "A cache of more than 1,500 entries" in result["judgement"]["notes"][0]


def test_a_link_is_written_through(workshop):
    (workshop.folder / "results.json").symlink_to("real.json")
    check(workshop, "pass", "--steps", 30)
    assert (workshop.folder / "results.json").is_symlink()
