"""A warm process that screens tests or scripts in forks of itself, which can be thrown away.

A fork answers requests until it is asked to end, or dies. The warm process then says how it ended.
"""

from __future__ import annotations

import contextlib
import gc
import json
import marshal
import mmap
import os
import signal
import socket
import sys
import zlib
from math import ceil

# Python leaves a script's own folder off the path under PYTHONSAFEPATH.
sys.path.insert(0, os.path.dirname(__file__))

from leakbench_agent import wire, workload
from leakbench_agent.readers import memory
from leakbench_agent.suites import reached, references, rounds, running, stretches
from leakbench_agent.suites.parts import parts_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

_REQUEST_BYTES = 100_000  # the name of a test holds its parameters
_WITHOUT_A_FORK = ("configure", "listing")
_LONGEST_FAILURE = 10_000  # the supervisor masks it, and then cuts it further


class Screener:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._connection.connect(job["address"])
        wire.greet(self._connection)
        # A fork notes each request's number here, so that the warm process can answer if the fork dies.
        self._serial = memoryview(mmap.mmap(-1, 8)).cast("q")
        self._suite = running.Suite()
        self._references = references.References()
        self._item: object = None
        self._steps: Iterator[None] = iter(())
        self._passes = 0.0  # a float, whose size does not change as it grows
        self._modules_told = 0
        self._files_told: set[str] = set()

    def serve_tests(self, suite: running.Suite) -> None:
        self._suite = suite
        self._serve(suite.tear_down)

    def serve_scripts(self) -> None:
        for statement in self._job["imports"]:
            with contextlib.suppress(Exception):  # the script will fail in its own time
                exec(statement, {})
        self._serve(lambda: None)

    def configure(self, records: list[dict[str, Any]]) -> None:
        memory.configure(records)

    def listing(self) -> dict[str, Any]:
        suite = self._suite
        return {
            "tests": [(item.nodeid, *place) for place, item in suite.items.items()],
            "uncollected": suite.uncollected,
            "skipped_files": suite.skipped_files,
            "search_path": [os.path.abspath(entry) for entry in sys.path],
            "plugins": suite.plugins,
            "stamp": _stamp_of_loaded_code(),
        }

    def test(self, file: str, name: str) -> dict[str, Any]:
        self._item = self._suite.items.get((file, name))
        return {**self._screen(self._suite.steps(file, name)), "loaded": self._newly_loaded()}

    def parts(self, file: str, name: str) -> dict[str, Any]:
        return parts_of(self._suite.items[file, name])

    def script(self, file: str, function: str) -> dict[str, Any]:
        # An empty folder, as repro.py will have, so that no attempt leans on what an earlier one wrote.
        folder = os.urandom(8).hex()
        os.mkdir(folder)
        os.chdir(folder)
        return self._screen(workload.steps(file, function, "cpu"))

    def measure(self, runs: int, events: int, seconds: float, is_level: bool) -> dict[str, Any]:
        """Goes on with the test that was screened last."""

        def measure_and_describe() -> dict[str, Any]:
            least = self._job["least"]
            measured = stretches.measure(self._step, self._references, least, runs, events, seconds, is_level)
            leaked = [
                {
                    "per_run": gain,
                    **reached.describe(target, self._item, self._step, ceil(1 / gain)),
                }
                for target, gain in measured.references
            ]
            return {**vars(measured), "references": leaked}

        return self._attempt(measure_and_describe)

    def _step(self) -> None:
        pid = os.getpid()
        try:
            next(self._steps)
        finally:
            if os.getpid() != pid:
                os._exit(0)  # a forked child that fell through
        self._passes += 1

    def _screen(self, steps: Generator[None, None, None]) -> dict[str, Any]:
        self._steps, self._passes = steps, 0.0
        least, slowest_s = self._job["least"], self._job["slowest_s"]
        return self._attempt(lambda: {"growth": rounds.growth_of(self._step, least, slowest_s, self._freeze)})

    def _attempt(self, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        try:
            return work()
        except rounds.TooSlow as error:
            return {"step_s": error.args[0]}
        except running.NotPassed as error:
            skipped = type(error) is running.Skipped
            return {"failure": _encodable(str(error)), "passes": int(self._passes), "skipped": skipped}
        except BaseException as error:
            failure = f"raised {type(error).__name__}: {error}"[:_LONGEST_FAILURE]
            return {"failure": _encodable(failure), "passes": int(self._passes)}

    def _freeze(self) -> None:
        if self._job["counts_references"]:
            self._references.freeze()
        else:
            gc.collect()
            gc.freeze()

    def _newly_loaded(self) -> dict[str, int]:
        """The native libraries, and the modules that no package installed, which this fork has not told of.

        Each file comes with the time at which it was changed.
        """
        with open("/proc/self/maps", "rb") as maps:
            files = {
                os.fsdecode(line.split(None, 5)[5].rstrip())
                for line in maps
                if b" r-xp " in line and b" /" in line
            }
        if len(sys.modules) != self._modules_told:
            modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
            sources = {str(vars(module).get("__file__")) for module in modules}
            files.update(file for file in sources if "/lib/python3" not in file)
            self._modules_told = len(sys.modules)
        loaded = {}
        for file in sorted(files - self._files_told):
            self._files_told.add(file)
            with contextlib.suppress(OSError):
                loaded[file] = os.stat(file).st_mtime_ns
        return loaded

    def _serve(self, finish: Callable[[], None]) -> None:
        self._freeze()
        while True:
            request = self._receive()
            if request is None:
                return
            if request[0] in _WITHOUT_A_FORK:
                self._answer(*request)
                continue
            pid = os.fork()
            if pid == 0:
                try:
                    os.setpgid(0, 0)
                    while request and request[0] != "end":
                        self._answer(*request)
                        request = self._receive()
                    finish()
                finally:
                    os._exit(0)
            wire.reply(self._connection, *self._await_the_fork(pid))

    def _await_the_fork(self, pid: int) -> tuple[int, None, str]:
        """The reply to the request that it was at. The failure is its exit status."""
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # its id is not yet free for another
        assert ended
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)  # whatever it started
        os.waitpid(pid, 0)
        status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        return self._serial[0], None, str(status)

    def _answer(self, handler: str, arguments: dict[str, Any]) -> None:
        wire.reply(self._connection, self._serial[0], getattr(self, handler)(**arguments))

    def _receive(self) -> tuple[str, dict[str, Any]] | None:
        """A handler's name and its arguments. None if leakbench has gone."""
        self._connection.settimeout(None)
        packet = self._connection.recv(_REQUEST_BYTES)
        if not packet:
            return None
        self._serial[0], handler, arguments = marshal.loads(packet)
        return handler, arguments


def _encodable(text: str) -> str:
    """A test's error may quote a file name that is not UTF-8."""
    return text.encode(errors="replace").decode()


def _stamp_of_loaded_code() -> int:
    """It changes when a test or a library is edited, and a sweep then starts afresh."""
    stamp = 0
    for module in list(sys.modules.values()):
        with contextlib.suppress(Exception):
            file = vars(module)["__file__"]
            stamp ^= zlib.crc32(os.fsencode(f"{file} {os.stat(file).st_mtime_ns}"))
    return stamp


def main(job_file: str) -> None:
    with open(job_file) as file:
        job = json.load(file)
    screener = Screener(job)
    if job["arguments"] is None:
        screener.serve_scripts()
    else:
        running.run(job["arguments"], job["files"], screener.serve_tests)


if __name__ == "__main__":
    main(sys.argv[1])
