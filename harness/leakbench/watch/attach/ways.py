"""The commands that make a running Python execute a file's source at its own next safe point."""

import os
import platform
import shutil
import sys
from pathlib import Path

from leakbench.model.series import Obstacle
from leakbench.watch.attach.program import Blocked, Python

# A thread that sleeps would run the script when a signal wakes it, before the signal's handler. The handler
# would then run inside the script, and Python drops what it raises there: the job would ignore a Ctrl-C.
_REMOTE_EXEC = """
import sys, time
pid, script = int(sys.argv[1]), sys.argv[2]
for _ in range(300):
    with open(f"/proc/{pid}/task/{pid}/stat", "rb") as file:
        if file.read().rpartition(b") ")[2].startswith(b"R"):
            sys.exit(sys.remote_exec(pid, script))
    time.sleep(0.001)
sys.exit("its main thread is asleep")
"""
_GDB_SETTINGS = ("set auto-solib-add off", "set auto-load off", "set language c", "set unwindonsignal on")


def remote_exec_command(pid: int, program: str, script: Path) -> list[str]:
    """Only the same version of Python can make the call, so the job's own program does."""
    return [program, "-I", "-S", "-c", _REMOTE_EXEC, str(pid), str(script)]


def pending_call_command(pid: int, python: Python, script: Path) -> list[str]:
    """gdb stops every thread for a quarter of a second, so it is used only where there is no other way."""
    if platform.machine() == "x86_64":
        numbers = pid, python.mmap, python.add_pending_call, python.run_string
        program = Path(__file__).with_name("by_ptrace.py")
        return [sys.executable, "-I", "-S", str(program), *map(str, numbers), str(script)]
    if (gdb := shutil.which("gdb")) is None:
        raise Blocked(Obstacle.NO_DEBUGGER)
    commands = script.with_suffix(".gdb")
    commands.write_text(_gdb_commands(python, script.read_bytes() + b"\0"))
    settings = [word for setting in _GDB_SETTINGS for word in ("-iex", setting)]
    return [gdb, "-nx", "-batch-silent", "--readnever", *settings, "-p", str(pid), "-x", os.fspath(commands)]


def _gdb_commands(python: Python, source: bytes) -> str:
    """The same two calls as in by_ptrace.py. gdb gives up at the first command that fails."""
    mmap = f"((long (*)(long, long, long, long, long, long)) {python.mmap})"
    add_pending_call = f"((int (*)(long, long)) {python.add_pending_call})"
    octets = ",".join(map(str, source))
    return f"""
handle all nostop noprint pass
handle SIGSEGV stop
set $place = {mmap}(0, {len(source)}, 3, 0x22, -1, 0)
set {{unsigned char[{len(source)}]}} $place = {{{octets}}}
set $status = {add_pending_call}({python.run_string}, $place)
"""
