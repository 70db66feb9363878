"""Each job in jobs/ runs alone and under `watch --explain`, and must have the same effects."""

import json
import re
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from leakbench.catalog import StackSpec
from leakbench.results.stored import read_runs
from leakbench.stacks import ensure_stack
from support import COMMAND, FROZEN, running, wait_until

pytestmark = pytest.mark.stack

JOBS = Path(__file__).with_name("jobs")
PLAIN = ["finalizers.py", "threads.py", "locks.py", "processes.py", "event_loop.py"]
GREEN = ["green.py gevent", "green.py eventlet", "server.py"]
FREE_THREADED = "3.14t"
ON_EVERY_PUSH = [
    *(("3.7", job) for job in ("finalizers.py", "processes.py", "green.py gevent")),
    *(("3.14", job) for job in ["finalizers.py", "threads.py", "locks.py", "processes.py"]),
    (FREE_THREADED, "threads.py"),
]
ALL = [
    *((f"3.{minor}", job) for minor in range(7, 15) for job in [*PLAIN, *GREEN]),
    *((FREE_THREADED, job) for job in PLAIN),
]
THE_REST = [pair for pair in ALL if pair not in ON_EVERY_PUSH]


def python_for(version, job):
    if version == FREE_THREADED:
        return ensure_stack(StackSpec(python="3.14", frozen=FROZEN, conda=("python-freethreading",))).python
    pypi = ("eventlet", "gevent", "gunicorn", "packaging") if job in GREEN else ()
    return ensure_stack(StackSpec(python=version, frozen=FROZEN, pypi=pypi)).python


def has_counted_and_traced(file):
    if not file.exists():
        return False
    (run,) = read_runs(file)
    if run.judgement is None:
        return False
    is_named = any(holder.path == "pace.kept" for holder in run.judgement.holders)
    return is_named and re.search(r"traced allocations for [1-9]", run.attribution.notes[-1])


@pytest.mark.parametrize(
    ("version", "job"), [*ON_EVERY_PUSH, *(pytest.param(*pair, marks=pytest.mark.full) for pair in THE_REST)]
)
def test_a_job_has_the_same_effects_as_alone(tmp_path_factory, version, job):
    script, *arguments = job.split()
    command = [python_for(version, job), JOBS / script, *arguments]
    alone, watched = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("watched")
    result_file = watched / "result.json"
    commands = {
        alone: command,
        watched: [*COMMAND, "watch", "--explain", "--json", result_file, "--", *command],
    }

    with ExitStack() as stack:
        processes = {}
        for folder, argv in commands.items():
            errors = stack.enter_context((folder / "errors").open("w"))
            options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": errors}
            processes[folder] = stack.enter_context(running(*argv, **options))
        wait_until(
            lambda: processes[watched].poll() is not None or has_counted_and_traced(result_file),
            lambda: f"The job was not counted and traced: {read_runs(result_file)[0].attribution}",
        )
        for folder in commands:
            (folder / "stop").touch()
        effects = {folder: process.communicate(timeout=300)[0] for folder, process in processes.items()}

    errors = {folder: (folder / "errors").read_text() for folder in commands}
    (result,) = json.loads(result_file.read_text())["results"]
    assert effects[alone].startswith("{"), f"The job fails alone: {errors[alone]}"
    assert effects[watched] == effects[alone], errors[watched]
    assert result["exit_status"] == processes[alone].returncode, errors[watched]
    assert "Traceback" not in errors[watched]
    assert "Exception ignored" not in errors[watched]
    assert "internal error" not in errors[watched]
    assert result["series"]["counted"], "The job ended before leakbench had counted its containers."


ATTACHED_ON_EVERY_PUSH = [("3.7", "green.py eventlet"), ("3.14", "green.py gevent")]
ATTACHED = [
    *((version, job) for version in ("3.7", "3.11", "3.14") for job in [*PLAIN, *GREEN]),
    (FREE_THREADED, "threads.py"),
]


@pytest.mark.parametrize(
    ("version", "job"),
    [
        pytest.param(*pair, marks=() if pair in ATTACHED_ON_EVERY_PUSH else pytest.mark.full)
        for pair in ATTACHED
    ],
)
def test_a_job_that_is_attached_to_has_the_same_effects_as_alone(tmp_path_factory, version, job):
    script, *arguments = job.split()
    command = [python_for(version, job), JOBS / script, *arguments]
    alone, watched = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("watched")
    result_file = watched / "result.json"

    with ExitStack() as stack:
        processes = {}
        for folder in (alone, watched):
            errors = stack.enter_context((folder / "errors").open("w"))
            options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": errors}
            processes[folder] = stack.enter_context(running(*command, **options))
        watch = "watch", "--pid", processes[watched].pid, "--explain", "--json", result_file
        with running(*COMMAND, *watch, stderr=subprocess.DEVNULL) as watcher:
            wait_until(
                lambda: watcher.poll() is not None or has_counted_and_traced(result_file),
                lambda: f"The job was not counted and traced: {read_runs(result_file)[0].judgement.notes}",
            )
            watcher.send_signal(signal.SIGINT)
            assert watcher.wait() == 1
        for folder in processes:
            (folder / "stop").touch()
        effects = {folder: process.communicate(timeout=300)[0] for folder, process in processes.items()}

    errors = (watched / "errors").read_text()
    assert effects[alone].startswith("{"), "The job fails alone."
    assert effects[watched] == effects[alone], errors
    assert processes[watched].returncode == processes[alone].returncode, errors
    assert "leakbench" not in errors
