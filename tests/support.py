"""What tests of every area share."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "leakbench"]
# Begins a program that finds itself on Windows, without the modules that Windows lacks.
NOT_LINUX = (
    "import sys, types; sys.modules.update(fcntl=None, resource=None); from leakbench import errors; "
    "errors.sys = types.SimpleNamespace(platform='win32', stderr=sys.stderr, exit=sys.exit)"
)


def leakbench(*args, env=None, **options):
    """Runs the real command. `env` goes on top of the test's own environment."""
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        capture_output=True,
        text=True,
        **{"stdin": subprocess.DEVNULL} if "input" not in options else {},
        **options,
    )


def measured(folder, *args, **options):
    """The finished process, and the results in its JSON file."""
    file = Path(folder) / "results.json"
    process = leakbench(args[0], "--json", file, *args[1:], **options)
    assert "Traceback" not in process.stderr, process.stderr
    assert file.exists(), process.stderr
    return process, json.loads(file.read_text())["results"]
