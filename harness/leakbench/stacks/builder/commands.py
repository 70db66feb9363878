"""Runs the builder's commands, with their output in the log."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from leakbench.stacks.cache import store

_BYTECODE = Path(__file__).parents[1] / "inside" / "leakbench_bytecode.py"


class CommandError(Exception):
    """Its message is all that the command printed."""


def run(argv: Sequence[str | Path], env: Mapping[str, str]) -> str:
    print("$", shlex.join(map(str, argv)), file=sys.stderr, flush=True)
    done = subprocess.run(
        argv,
        env=env,
        cwd=tempfile.gettempdir(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    print(done.stdout, file=sys.stderr, flush=True)
    if done.returncode:
        raise CommandError(done.stdout or f"{argv[0]} ended with status {done.returncode}")
    return done.stdout


def environment(stack_env: Mapping[str, str]) -> dict[str, str]:
    """Returns the caller's environment, without variables that select the caller's Python or compilers."""
    foreign = ("PYTHON", "CONDA_", "VIRTUAL_ENV", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    path = os.pathsep.join(filter(None, [stack_env.get("PATH"), env.get("PATH", os.defpath)]))
    return env | dict(stack_env) | {"PATH": path}


def make_venv(python: Path, folder: Path, *options: str) -> Path:
    """Returns its site-packages."""
    run([python, "-I", "-m", "venv", "--without-pip", *options, folder], environment({}))
    return next(folder.glob("lib/*/site-packages"))


def compile_bytecode(python: Path, folder: Path) -> None:
    run([python, "-I", _BYTECODE, folder, store() / "bytecode"], environment({}))
