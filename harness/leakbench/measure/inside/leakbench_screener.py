"""A warm process that screens tests or scripts in forks of itself, which can be thrown away.

A fork answers requests until it is asked to end, or dies. The warm process then says how it ended.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import socket
import sys
import zlib

# Python leaves a script's own folder off the path under PYTHONSAFEPATH.
sys.path.insert(0, os.path.dirname(__file__))

import leakbench_memory
import leakbench_parts
import leakbench_pytest
import leakbench_rounds
import leakbench_workload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

_PACKET_BYTES = 100_000


class Screener:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.connect(job["address"])
        self._suite = leakbench_pytest.Suite()

    def serve_tests(self, suite: leakbench_pytest.Suite) -> None:
        self._suite = suite
        listing = {
            "tests": [(item.nodeid, *place) for place, item in suite.items.items()],
            "uncollected": suite.uncollected,
            "search_path": [os.path.abspath(entry) for entry in sys.path],
            "stamp": _stamp_of_loaded_code(),
        }
        with open(self._job["listing"], "wb") as file:
            file.write(_encoded(listing))
        del listing
        self._serve(suite.tear_down)

    def serve_scripts(self) -> None:
        for statement in self._job["imports"]:
            with contextlib.suppress(Exception):  # the script will fail in its own time
                exec(statement, {})
        self._serve(lambda: None)

    def test(self, file: str, name: str) -> dict[str, Any]:
        return self._screen(self._suite.steps(file, name))

    def parts(self, file: str, name: str) -> dict[str, Any]:
        return leakbench_parts.parts_of(self._suite.items[file, name])

    def script(self, file: str, function: str) -> dict[str, Any]:
        # An empty folder, as repro.py will have, so that no attempt leans on what an earlier one wrote.
        folder = os.urandom(8).hex()
        os.mkdir(folder)
        os.chdir(folder)
        return self._screen(leakbench_workload.steps(file, function, "cpu"))

    def _screen(self, steps: Generator[None, None, None]) -> dict[str, Any]:
        pid, done = os.getpid(), [0.0]

        def step() -> None:
            try:
                next(steps)
            finally:
                if os.getpid() != pid:
                    os._exit(0)  # a forked child that fell through
            done[0] += 1

        try:
            return {"growth": leakbench_rounds.growth_of(step, self._job["least"], self._job["slowest_s"])}
        except leakbench_rounds.TooSlow as error:
            return {"step_s": error.args[0]}
        except leakbench_pytest.NotPassed as error:
            return {
                "failure": str(error),
                "passes": int(done[0]),
                "skipped": type(error) is leakbench_pytest.Skipped,
            }
        except BaseException as error:
            return {"failure": f"raised {type(error).__name__}: {error}"[:10_000], "passes": int(done[0])}

    def _serve(self, finish: Callable[[], None]) -> None:
        gc.collect()
        gc.freeze()
        self._send({})
        while True:
            request = self._receive()
            if request is None:
                return
            pid = os.fork()
            if pid == 0:
                try:
                    os.setpgid(0, 0)
                    while request and request["do"] != "end":
                        self._send(getattr(self, request.pop("do"))(**request))
                        request = self._receive()
                    finish()
                finally:
                    os._exit(0)
            ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # its id is not yet free for another
            assert ended
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)  # whatever it started
            os.waitpid(pid, 0)
            self._send({"ended": ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status})

    def _send(self, message: dict[str, Any]) -> None:
        self._line.send(_encoded(message))

    def _receive(self) -> Any:
        self._line.settimeout(None)
        return json.loads(self._line.recv(_PACKET_BYTES) or "null")


def _encoded(message: dict[str, Any]) -> bytes:
    """A test's error may quote a file name that is not UTF-8."""
    return json.dumps(message, ensure_ascii=False).encode(errors="replace")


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
    leakbench_memory.configure(job["pools"])
    screener = Screener(job)
    if job["arguments"] is None:
        screener.serve_scripts()
    else:
        leakbench_pytest.run(job["arguments"], job["files"], screener.serve_tests)


if __name__ == "__main__":
    main(sys.argv[1])
