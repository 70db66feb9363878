"""The child process that builds a stack with rattler and uv. Its standard error is the build log."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress

import msgspec

from leakbench.errors import MachineError
from leakbench.masking import learn, mask
from leakbench.masking.stream import MaskedStream
from leakbench.stacks.builder.additions import build_release, build_tools
from leakbench.stacks.builder.commits import build_overlay, build_wheel
from leakbench.stacks.builder.layers import build_stack
from leakbench.stacks.builder.reasons import explain
from leakbench.stacks.builder.to_lock import build_lock
from leakbench.stacks.cache import hold_store
from leakbench.stacks.jobs import (
    Build,
    LockBuild,
    Message,
    MessageKind,
    OverlayBuild,
    ReleaseBuild,
    StackBuild,
    ToolsBuild,
    WheelBuild,
)
from leakbench.stacks.model import CompilerNeeded, StackError


def main() -> None:
    request = sys.stdin.buffer.readline()
    job = msgspec.json.decode(request, type=Build)
    learn(request.decode())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    to_parent = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints belongs in the log
    sys.stdout = sys.stderr = MaskedStream(sys.stderr.buffer, "utf-8", errors="replace", line_buffering=True)

    def tell(text: str, kind: MessageKind = "progress") -> None:
        os.write(to_parent, msgspec.json.encode(Message(text, kind)) + b"\n")

    try:
        hold_store()
        match job:
            case StackBuild():
                build_stack(job, tell)
            case LockBuild():
                build_lock(job, tell)
            case ToolsBuild():
                build_tools(job, tell)
            case ReleaseBuild():
                build_release(job, tell)
            case WheelBuild():
                build_wheel(job, tell)
            case OverlayBuild():
                build_overlay(job, tell)
    except Exception as error:
        with suppress(OSError):  # the disk may be full
            traceback.print_exc()
        reason = error if isinstance(error, StackError | MachineError) else explain(mask(str(error)))
        if isinstance(reason, MachineError):
            tell(str(reason), "machine")
        elif isinstance(reason, CompilerNeeded):
            tell(str(reason), "compiler")
        else:
            tell(str(reason), "packages")
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end closes, even after SIGKILL
    os.killpg(0, signal.SIGKILL)
