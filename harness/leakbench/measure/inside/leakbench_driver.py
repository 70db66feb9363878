"""The measured program: steps the workload in bursts, and waits for the supervisor between them."""

from __future__ import annotations

import mmap
import os
import sys
import traceback
from time import perf_counter

# Python leaves a script's own folder off the path under PYTHONSAFEPATH.
sys.path.insert(0, os.path.dirname(__file__))

import leakbench_probe
import leakbench_workload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# The words of the page shared with the supervisor.
STEPS_DONE, PAUSE_NOW, PROBE_FAILED = 0, 1, 2


def _talk(news: bytes, control: memoryview) -> list[bytes]:
    """Answers questions until told to go on or to stop."""
    try:
        connection = leakbench_probe.line()
        while leakbench_workload.notes:
            connection.send(b"note " + leakbench_workload.notes.pop().encode(errors="replace"))
        connection.send(news[:60_000])
        while True:
            message = connection.recv(64)
            if not message or message.startswith((b"go", b"stop")):
                return message.split()
            connection.send(leakbench_probe.answer(message))
    except Exception as error:
        control[PROBE_FAILED] = 1
        try:
            os.write(2, f"\n{type(error).__name__}: {error}\n".encode(errors="replace"))
        finally:
            os._exit(1)


def _drive(steps: Iterator[object], control: memoryview) -> None:
    pid = os.getpid()
    count, seconds, stepping_s = 1, 0.0, 0.0
    while True:
        started = perf_counter()
        deadline = started + seconds
        for _ in range(count):
            next(steps)
            if os.getpid() != pid:
                os._exit(0)  # a forked child that fell through to the yield
            control[STEPS_DONE] += 1
            if control[PAUSE_NOW] or perf_counter() > deadline:
                break
        stepping_s += perf_counter() - started
        order = _talk(b"paused %.9f %d" % (stepping_s, leakbench_workload.asynchronous), control)
        if order[:1] != [b"go"]:
            return
        count, seconds = int(order[1]), float(order[2])


def _describe(error: BaseException, file: str) -> str:
    """The exception, and the workload's own line that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = os.path.dirname(__file__)
    theirs = [frame for frame in frames if os.path.dirname(frame.filename) != ours]
    own = [frame for frame in theirs if frame.filename == file][-1:] or theirs[-1:]
    where = "".join(f" (at {os.path.basename(frame.filename)}:{frame.lineno})" for frame in own)
    if isinstance(error, SystemExit):
        return f"called exit({error.code!r}){where}"
    verb = "failed at import with" if not theirs or theirs[0].name == "<module>" else "raised"
    return f"{verb} {type(error).__name__}{where}: {error}".rstrip(": ")


def main(file: str, function: str, device: str, control_file: str) -> None:
    with open(control_file, "r+b") as page:
        control = memoryview(mmap.mmap(page.fileno(), 0)).cast("q")
    pid = os.getpid()
    leakbench_probe.line()
    steps = leakbench_workload.steps(file, function, device)
    try:
        _drive(steps, control)
        steps.close()
        news = "closed"
    except StopIteration:
        news = "returned"
    except leakbench_workload.Unusable as error:
        news = f"unusable {error}"
    except BaseException as error:
        if os.getpid() != pid:
            raise
        news = "failed " + _describe(error, file)
    if os.getpid() == pid:
        _talk(news.encode("utf-8", "backslashreplace"), control)


if __name__ == "__main__":
    main(*sys.argv[1:])
