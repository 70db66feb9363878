"""The builder's process. Only here are rattler and uv used. Its standard error is the log."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress

import msgspec

from leakbench.errors import LeakbenchError
from leakbench.stacks.builder.layers import build_stack, build_tools
from leakbench.stacks.builder.reasons import explain
from leakbench.stacks.cache import hold_store
from leakbench.stacks.jobs import Message, StackJob, ToolsJob


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=StackJob | ToolsJob)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    to_parent = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints belongs in the log

    def tell(text: str, failed: bool = False) -> None:
        os.write(to_parent, msgspec.json.encode(Message(text, failed)) + b"\n")

    try:
        hold_store()
        build_stack(job, tell) if isinstance(job, StackJob) else build_tools(job, tell)
    except Exception as error:
        with suppress(OSError):  # the disk may be full
            traceback.print_exc()
        tell(str(error) if isinstance(error, LeakbenchError) else explain(str(error)), failed=True)


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end closes, even after SIGKILL
    os.killpg(0, signal.SIGKILL)
