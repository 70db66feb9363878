"""Runs a build in a process group of its own, which ends with this process however that ends."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from leakbench.catalog import Library, StackSpec
from leakbench.errors import MachineError
from leakbench.stacks.cache import COMPLETE, locked, store
from leakbench.stacks.locks.model import Lock
from leakbench.stacks.model import CompilerNeeded, Origin, StackError
from leakbench.stacks.sources import Snapshot
from leakbench.stacks.trees import Tree
from leakbench.units import HOUR_S, format_duration
from leakbench.wording import Progress

# Enough for PyPI's CUDA torch on a slow line, but a stuck build script must not hang the nightly job.
BUILD_LIMIT_S = 2 * HOUR_S


class StackBuild(Struct, frozen=True, kw_only=True, tag=True):
    folder: str
    spec: StackSpec
    exact: bool
    snapshots: tuple[Snapshot, ...]  # of the folders, files and URLs in the specification
    lock: Lock | None = None


class LockBuild(Struct, frozen=True, kw_only=True, tag=True):
    """Resolves a stack. The folder's COMPLETE file then holds its lock."""

    folder: str
    spec: StackSpec
    again: bool  # an earlier solution of the base is not used
    main_index_only: bool  # the lock is for people who lack this user's other indexes


class ToolsBuild(Struct, frozen=True, kw_only=True, tag=True):
    folder: str
    python: str
    env: dict[str, str]
    tools: tuple[str, ...]


class ReleaseBuild(Struct, frozen=True, kw_only=True, tag=True):
    folder: str
    python: str
    library: Library
    snapshot: Snapshot | None  # the code that stands in for a release


class WheelBuild(Struct, frozen=True, kw_only=True, tag=True):
    """The wheel of one commit."""

    folder: str
    python: str
    env: dict[str, str]  # empty for the user's own interpreter
    frozen: date | None
    trees: tuple[Tree, ...]
    subdirectory: str


class OverlayBuild(Struct, frozen=True, kw_only=True, tag=True):
    """An interpreter that has the packages of `python`, and more."""

    folder: str
    python: str
    env: dict[str, str]  # empty for the user's own interpreter
    frozen: date | None
    excludes: tuple[str, ...]
    required: tuple[str, ...] = ()  # these may hide another version of the same package
    if_missing: tuple[str, ...] = ()  # these change no package that is there
    wheel: str | None = None
    origin: Origin | None = None  # of the wheel


Build = StackBuild | LockBuild | ToolsBuild | ReleaseBuild | WheelBuild | OverlayBuild
# All but the first say what a failure is down to.
MessageKind = Literal["progress", "machine", "packages", "compiler"]
_ERRORS = {"machine": MachineError, "packages": StackError, "compiler": CompilerNeeded}


class Message(Struct, frozen=True):
    text: str
    kind: MessageKind


def child_command(module: str) -> list[str]:
    """Runs the module's `main` with this process's imports, and nothing from the current folder."""
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()",
        *sys.path,
    ]


def run_build(job: Build, title: str, progress: Progress) -> None:
    folder = Path(job.folder)
    log = store() / "logs" / f"{folder.name}.log"
    scratch = store() / "scratch" / folder.name
    with locked(folder, progress) as lock:
        if (folder / COMPLETE).exists():  # the run that held the lock built it
            return
        progress(f"building {title}")
        try:
            for leftover in (folder, scratch):
                shutil.rmtree(leftover, ignore_errors=True)
            for needed in (folder, scratch, log.parent):
                needed.mkdir(parents=True, exist_ok=True)
            failure = _run_builder(job, log, scratch, lock, progress)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            if not (folder / COMPLETE).exists():
                shutil.rmtree(folder, ignore_errors=True)
        if not (folder / COMPLETE).exists():
            raise _ERRORS[failure.kind](f"Cannot build {title}: {failure.text} Log: {log}")


def _run_builder(job: Build, log: Path, scratch: Path, lock: int, progress: Progress) -> Message:
    """Returns the reason to give if the build turns out to have failed."""
    failure = Message(
        "the installer was stopped. Check that the machine has enough free memory and disk space.", "machine"
    )
    with (
        log.open("wb") as log_file,
        subprocess.Popen(
            child_command("leakbench.stacks.builder"),
            env=os.environ | {"TMPDIR": str(scratch)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            pass_fds=[lock],
            start_new_session=True,
        ) as builder,
    ):
        assert builder.stdin and builder.stdout

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(builder.pid, signal.SIGKILL)  # not yet reaped, so the group is still ours

        def give_up() -> None:
            nonlocal failure
            waited = format_duration(BUILD_LIMIT_S)
            failure = Message(
                f"it had not finished in {waited}. Run it again: downloads are kept.", "machine"
            )
            kill()

        limit = threading.Timer(BUILD_LIMIT_S, give_up)
        limit.daemon = True
        limit.start()
        try:
            builder.stdin.write(msgspec.json.encode(job) + b"\n")
            builder.stdin.flush()
            for line in builder.stdout:
                message = msgspec.json.decode(line, type=Message)
                if message.kind == "progress":
                    progress(message.text)
                else:
                    failure = message
        finally:
            limit.cancel()
            limit.join()
            kill()
    return failure
