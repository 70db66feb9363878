"""A variant that crashes, or a signal to leakbench, costs no other result and leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support import COMMAND, measured, running, wait_until


@pytest.fixture
def three_variants(workshop):
    case = workshop.folder / "cases" / "mine"
    case.mkdir(parents=True)
    (case / "case.toml").write_text(
        'library = "pytest"\nsteps = 100\nreleases."1" = {}\n[variants]\na = {}\nb = {}\nc = {}\n'
    )
    workshop.env["LEAKBENCH_CASES"] = str(case.parent)
    return case / "workload.py"


def test_other_variants_still_run(workshop, three_variants):
    three_variants.write_text("import ctypes\ndef a(): ctypes.string_at(0)\ndef c(): pass\n")
    process, results = measured(workshop.folder, "run", "mine", "--python", sys.executable, env=workshop.env)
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
    arguments = "run", "mine", "--python", sys.executable, "--json", file
    with running(*COMMAND, *arguments, env=workshop.env, stderr=subprocess.PIPE) as process:
        wait_until(started.exists)
        os.killpg(process.pid, number)
        errors = process.communicate()[1]
        workshop.wait_until_tidy()
    assert [result["variant"] for result in json.loads(file.read_text())["results"]] == ["a"]
    if number != signal.SIGKILL:
        assert (process.returncode, errors.splitlines()[-1].split(".")[0]) == (3, "leakbench: Interrupted")


@pytest.mark.stack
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
    command = [*COMMAND, "report", "--quick", workshop.write(body), "--out", workshop.folder / "report"]
    file = workshop.folder / "out.json"
    with running(*command, "--json", file, env=workshop.env) as process:
        wait_until(tracing.exists)
        process.kill()
        workshop.wait_until_tidy()
    assert json.loads(file.read_text())["results"][0]["verdict"] == "leak"


def test_an_interrupted_check_shows_and_stores_its_answer_so_far(workshop):
    body = """
    kept = {}
    while True:
        kept[os.urandom(8)] = os.urandom(2000)
        time.sleep(0.002)
        yield
    """
    file = workshop.folder / "out.json"
    command = [*COMMAND, "check", workshop.write(body), "--json", file]
    with running(*command, env=workshop.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        progress = next(line for line in process.stderr if "leading holder kept, floor" in line)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
        workshop.wait_until_tidy()
    assert "provisional: memory +" in progress
    assert "this verdict is provisional" in output
    (result,) = json.loads(file.read_text())["results"]
    assert (result["verdict"], result["holders"][0]["path"]) == ("leak", "kept")
    assert (process.returncode, result["series"]["ending"]) == (3, "interrupted")
