"""Broken workloads: each gets a message that names the cause, its exit code, and leaves nothing behind."""

import pytest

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
    "never yields": ("while True: pass\nyield", "ran into the timeout"),
    "hangs later": (AFTER_THREE + "time.sleep(600)", "After 3 steps"),
    "stops itself": (AFTER_THREE + "os.kill(os.getpid(), signal.SIGSTOP)", "ran into the timeout"),
    "hangs in clean-up": (
        "try:\n    while True: yield\nfinally:\n    time.sleep(600)",
        "hung in its clean-up",
    ),
}


def assert_failed(process, result, words):
    assert (process.returncode, result["status"], result["verdict"]) == (3, "error", None)
    assert words in result["reason"]
    assert words in process.stdout


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_named_and_never_flat(workshop, name):
    body, words = FAILURES[name]
    assert_failed(*workshop.check(body), words)


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_ends_at_the_timeout(workshop, name):
    body, words = HANGS[name]
    assert_failed(*workshop.check(body, "--timeout", 5, "--steps", 12), words)


@pytest.mark.parametrize(
    ("before", "words"),
    [("import no_such_library", "--with"), ("def broken(:", "failed at import with SyntaxError")],
)
def test_a_failure_at_import_is_named(workshop, before, words):
    assert_failed(*workshop.check("yield", before=before), words)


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
    process, result = workshop.check(SURVIVED[name], "--steps", 300)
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
    _, result = workshop.check(body, "--steps", 100, before=before)
    assert result["series"]["samples"][-1]["live"]["worker 1"]["heap"] > 0
    assert kept.read_bytes() == b""


def test_a_disk_that_is_full_for_the_workload_is_the_machines_failure(workshop):
    process, result = workshop.check("open('/dev/full', 'wb', 0).write(b'x')\nyield")
    assert_failed(process, result, "Free some space")
    assert result["machine_error"]


LEAKING = "for step in range(1500):\n    ctypes.CDLL(None).malloc(10_000)\n    yield\n"


@pytest.mark.parametrize(
    ("end", "words"),
    [("open('/dev/full', 'wb', 0).write(b'x')", "No space left"), ("ctypes.string_at(0)", "SIGSEGV")],
)
def test_a_failure_does_not_undo_the_leak_before_it(workshop, end, words):
    process, result = workshop.check(LEAKING + end)
    assert (process.returncode, result["verdict"], result["cause"]) == (1, "leak", "heap")
    assert result["bytes_per_step"] == pytest.approx(10_000, rel=0.05)
    assert words in result["reason"]
    assert words in process.stdout


def test_garbage_before_a_failure_is_shown_and_is_no_leak(workshop):
    body = "for _ in range(1500):\n    node = [os.urandom(20_000)]; node.append(node); yield\n1 / 0"
    process, result = workshop.check(body, before="import gc; gc.disable()")
    assert_failed(process, result, "ZeroDivisionError")
    assert "garbage awaiting collection" in process.stdout


def test_a_workload_that_uses_up_its_descriptors_leaks_them(workshop):
    body = """
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    for step in itertools.count():
        if step % 10 == 0:
            os.open(os.devnull, os.O_RDONLY)
        yield
    """
    process, result = workshop.check(body, before="import resource")
    assert (process.returncode, result["verdict"], result["cause"]) == (1, "leak", "descriptors")
    assert "OSError (at job.py:8)" in result["reason"]


def test_a_failure_of_the_agent_is_not_blamed_on_the_workload(workshop):
    process, result = workshop.check(
        "gc.collect = None\nwhile True: yield", "--steps", 20, before="import gc"
    )
    assert_failed(process, result, "leakbench's own code failed")
