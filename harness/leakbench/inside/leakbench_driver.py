"""The measured program. It is an agent that answers from its main thread, and can also step the workload."""

from __future__ import annotations

import mmap
import os
import sys
import traceback
from time import perf_counter

# Python leaves a script's own folder off the path under PYTHONSAFEPATH.
sys.path.insert(0, os.path.dirname(__file__))

from leakbench_agent import OUR_FOLDER, server, workload
from leakbench_agent.census import paths
from leakbench_agent.suites import running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator

# Indexes of the 64-bit words in the memory that is shared with the supervisor.
STEPS_DONE, PAUSE_NOW, AGENT_FAILED = 0, 1, 2


class Driver:
    def __init__(self, file: str, steps: Generator[None, None, None], control: memoryview) -> None:
        self._file = file
        self._steps = steps
        self._control = control
        self._pid = os.getpid()
        self._stepping_s = 0.0

    def step(self, count: int, seconds: float) -> dict[str, object]:
        return self._guarded(lambda: self._step(count, seconds))

    def stop(self) -> dict[str, object]:
        return self._guarded(self._steps.close)

    def _step(self, count: int, seconds: float) -> None:
        steps, control, pid, started = self._steps, self._control, self._pid, perf_counter()
        deadline = started + seconds
        for _ in range(count):
            next(steps)
            if os.getpid() != pid:
                os._exit(0)  # a forked child that fell through to the yield
            control[STEPS_DONE] += 1
            if control[PAUSE_NOW] or perf_counter() > deadline:
                break
        self._stepping_s += perf_counter() - started

    def _guarded(self, work: Callable[[], None]) -> dict[str, object]:
        state, text = "paused", ""
        try:
            work()
        except StopIteration:
            state = "returned"
        except workload.Unusable as error:
            state, text = "unusable", str(error)
        except BaseException as error:
            if os.getpid() != self._pid:
                raise
            state, text = "failed", self._describe(error)
        if os.getpid() != self._pid:
            sys.exit()
        return {
            "state": state,
            "text": text[:60_000].encode(errors="backslashreplace").decode(),
            "stepping_s": self._stepping_s,
            "asynchronous": workload.asynchronous,
            "notes": workload.notes,
        }

    def _describe(self, error: BaseException) -> str:
        """The exception, and the workload's own line that led to it."""
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(OUR_FOLDER)]
        own = [frame for frame in theirs if frame.filename == self._file][-1:] or theirs[-1:]
        where = "".join(f" (at {os.path.basename(frame.filename)}:{frame.lineno})" for frame in own)
        if isinstance(error, running.NotPassed):
            return str(error)
        if isinstance(error, SystemExit):
            return f"called exit({error.code!r}){where}"
        verb = "failed at import with" if not theirs or theirs[0].name == "<module>" else "raised"
        return f"{verb} {type(error).__name__}{where}: {error}".rstrip(": ")


def main(file: str, function: str, device: str, control_file: str, *pytest: str) -> None:
    def serve_test(suite: running.Suite) -> None:
        paths.know_tests(file, is_doctest=hasattr(suite.items.get((file, function)), "dtest"))
        serve(file, suite.steps(file, function), control_file)

    if pytest:
        running.run(list(pytest[1:]), [file], serve_test)
    else:
        serve(file, workload.steps(file, function, device), control_file)


def serve(file: str, steps: Generator[None, None, None], control_file: str) -> None:
    with open(control_file, "r+b") as page:
        control = memoryview(mmap.mmap(page.fileno(), 0)).cast("q")
    driver, pid = Driver(file, steps, control), os.getpid()
    server.REQUESTS.update(step=driver.step, stop=driver.stop)
    paths.workload = workload.running
    try:
        server.serve()
    except Exception as error:
        if os.getpid() != pid:
            raise
        control[AGENT_FAILED] = 1
        try:
            os.write(2, f"\n{type(error).__name__}: {error}\n".encode(errors="replace"))
        finally:
            os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
