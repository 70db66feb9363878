"""What tests of every area share."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

import forked

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "leakbench"]
LENGTHS = {"--steps", "--quick", "--budget", "--help"}
FROZEN = date(2026, 12, 1)  # one date for the tests' stacks, so that they share what they download
# Begins a program that finds itself on Windows, without the modules that Windows lacks.
_NOT_LINUX = (
    "import sys, types; sys.modules.update(fcntl=None, resource=None); from leakbench import errors; "
    "errors.sys = types.SimpleNamespace(platform='win32', stderr=sys.stderr, exit=sys.exit)"
)


def _environment(env):
    return os.environ | {key: str(value) for key, value in (env or {}).items()}


def run(*argv, env=None, **options):
    """Runs a program to its end, and captures its text. `env` goes on top of the test's own environment."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    return subprocess.run(
        list(map(str, argv)), env=_environment(env), capture_output=True, text=True, **options
    )


def leakbench(*args, afresh=False, **options):
    """In a fork, unless it has to start as a program does. A run whose length is not given is a quick one."""
    is_open_ended = args[:1] in (("check",), ("report",), ("bisect",)) and not LENGTHS.intersection(args)
    args = (args[0], "--quick", *args[1:]) if is_open_ended else args
    if afresh or options.keys() - {"cwd", "env"}:
        return run(*COMMAND, *args, **options)
    return forked.leakbench(*args, **options)


def measured(folder, *args, **options):
    """The finished process, and the results in its JSON file."""
    file = Path(folder) / "results.json"
    process = leakbench(args[0], "--json", file, *args[1:], **options)
    assert "Traceback" not in process.stderr, process.stderr
    assert file.exists(), process.stderr
    return process, json.loads(file.read_text())["results"]


def elsewhere(module, *args, **options):
    """Runs the module's `main` as if not on Linux."""
    return run(sys.executable, "-c", f"{_NOT_LINUX}; from {module} import main; main()", *args, **options)


@contextmanager
def running(*argv, env=None, **options):
    """A program in a process group of its own. What is left of the group is killed afterwards."""
    with subprocess.Popen(
        list(map(str, argv)),
        env=_environment(env),
        stdin=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
        # A shell ignores SIGINT for a background job, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, explain=lambda: "it never happened"):
    """The limit only keeps a failure from hanging, and leaves time for a first download."""
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
