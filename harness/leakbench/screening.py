"""Screens tests and scripts for growth, in forks of one process that has already done their imports.

Screening is cheap and gives no verdict. It only picks out those that plainly grow. A test can then be
measured in the same fork.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from leakbench.errors import LeakbenchError, UsageError
from leakbench.masking import mask
from leakbench.measure.agents import Agents
from leakbench.measure.containment import INSIDE, contain, workload_environment
from leakbench.measure.failures import describe_exit
from leakbench.measure.limits import OverLimit, Watchdog, default_max_memory_bytes
from leakbench.measure.protocol import Reply, Request
from leakbench.model.terms import DEFAULT_BUDGET_S, Device, Settings
from leakbench.stacks import Stack
from leakbench.units import KIB
from leakbench.verdict.pacing import FEWEST_STEPS
from leakbench.verdict.thresholds import SMALLEST_LEAK_BYTES

# Per run. A test that leaves a whole block or handle in about every third run plainly grows.
_LEAST_COUNT = 0.3
_LEAST_GROWTH = {
    "bytes": SMALLEST_LEAK_BYTES,
    "pages": KIB,
    **dict.fromkeys(["blocks", "threads", "descriptors", "processes"], _LEAST_COUNT),
}
# malloc counts the blocks in its per-thread cache as in use, which makes a small leak grow unevenly.
_NO_THREAD_CACHE = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
_POLL_S = 0.05
_OWN_PROCESSES = 2  # the warm one and its fork
_TEAR_DOWN_S = 20


class Screened(Struct, frozen=True):
    growth: dict[str, float] = {}  # per step, of the counters that kept rising
    failure: str | None = None  # completes "It ..."
    passes: int = 0  # the steps that succeeded before the failure
    skipped: bool = False
    step_s: float | None = None  # set only if a step is too slow to repeat
    refusal: str | None = None  # the first thing that the sandbox refused. It completes "It tried to ..."
    timed_out: bool = False
    loaded: dict[str, int] = {}  # files of code that no earlier reply of this fork had, with their mtimes


class LeakedReferences(Struct, frozen=True):
    per_run: float
    type: str
    path: str  # where the object is reached from. It is empty if no way was found
    owner: Literal["everyone", "test", "library"]
    calls: tuple[str, ...]  # the native functions during which its count rises


class Measured(Struct, frozen=True):
    """A test's measurement in its fork."""

    runs: int = 0  # in one stretch
    growth: dict[str, float] = {}  # per run, of the counters that rose in every stretch
    has_workers: bool = False  # processes that outlive a run, whose memory the fork cannot read
    references: tuple[LeakedReferences, ...] = ()
    failure: str | None = None  # completes "It ..."
    passes: int = 0
    timed_out: bool = False


class Listing(Struct, frozen=True):
    tests: list[tuple[str, str, str]]  # a node id, a file, and a name in that file
    uncollected: list[tuple[str, str]]  # a node id, and why
    skipped_files: list[tuple[str, str]]  # likewise
    search_path: list[str]
    plugins: list[str]  # the top-level names of pytest's packages and of its plugins
    stamp: int  # changes when a file that was loaded during collection changes


class ScreenTest(Request[Screened], frozen=True):
    handler = "test"
    file: str
    name: str


class ScreenScript(Request[Screened], frozen=True):
    handler = "script"
    file: str
    function: str


class Measure(Request[Measured], frozen=True):
    """Goes on with the test that was screened last. The agent's stretches.py has the method."""

    handler = "measure"
    runs: int
    events: int
    seconds: float
    is_level: bool


class _List(Request[Listing], frozen=True):
    handler = "listing"


class _EndFork(Request[None], frozen=True):
    handler = "end"


class Stopped(LeakbenchError):
    """The fork gave no answer. The text completes "It ..."."""

    timed_out = False


class Screener:
    """With pytest's `arguments` it screens tests, and otherwise scripts that begin with these `imports`.

    Scripts are altered copies, so they and their imports run in the sandbox.
    """

    def __init__(
        self,
        stack: Stack,
        settings: Settings,
        arguments: Sequence[str] | None = None,
        files: Sequence[Path] = (),
        imports: Sequence[str] = (),
        counts_references: bool = False,
    ) -> None:
        self.is_fresh = True  # the next request goes to a new fork
        self._stack = stack
        self._settings = settings
        self._job = {
            "arguments": arguments,
            "files": list(map(str, files)),
            "imports": imports,
            "counts_references": counts_references,
        }
        self._running: ExitStack | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None

    @property
    def scratch(self) -> Path:
        """The folder in which the process may write. It is removed when the process has to be stopped."""
        self.start()
        return self._contained.scratch

    def listing(self) -> Listing:
        self.start()
        return self._listing

    def screen(self, request: Request[Screened], patience_s: float) -> Screened:
        try:
            screened = self.ask(request, patience_s)
        except Stopped as error:
            screened = Screened(failure=str(error), timed_out=error.timed_out)
        if not self.is_running:
            return screened
        return structs.replace(screened, refusal=self._contained.take_refusal())

    def measure(self, request: Measure, patience_s: float) -> Measured:
        try:
            measured = self.ask(request, patience_s)
        except Stopped as error:
            return Measured(failure=str(error), timed_out=error.timed_out)
        return structs.replace(measured, has_workers=len(self._tree.living()) > _OWN_PROCESSES)

    def ask(self, request: Request[Reply], patience_s: float) -> Reply:
        """A fork answers. Raises Stopped if it ends instead."""
        self.start()
        self._contained.take_refusal()  # it was the imports', or an earlier request's
        self.is_fresh = False
        return self._exchange(request, patience_s)

    def renew(self) -> None:
        """Throws the fork away, with whatever its tests have done to it."""
        if not self.is_fresh:
            with suppress(Stopped):
                self.ask(_EndFork(), _TEAR_DOWN_S)

    def close(self) -> None:
        running, self._running, self.is_fresh = self._running, None, True
        if running:
            running.close()

    def start(self) -> None:
        if self._running:
            return
        self._running = ExitStack()
        try:
            self._launch(self._running)
        except Stopped as error:
            raise self._could_not_start(error) from None
        except BaseException:
            self.close()  # or the next request would take it for running
            raise

    def _launch(self, running: ExitStack) -> None:
        screens_scripts = self._job["arguments"] is None
        self._contained = running.enter_context(contain(self._settings.cwd, sandboxed=screens_scripts))
        scratch = self._contained.scratch
        self._agents = running.enter_context(closing(Agents()))
        job = self._job | {
            "address": self._agents.address,
            "least": _LEAST_GROWTH,
            "slowest_s": (self._settings.budget_s or DEFAULT_BUDGET_S) / FEWEST_STEPS,
        }
        (scratch / "job").write_bytes(msgspec.json.encode(job))
        argv = [self._stack.python, INSIDE / "leakbench_screener.py", scratch / "job"]
        env = workload_environment(self._stack.env | _NO_THREAD_CACHE, Device.CPU)
        self._tree = self._contained.start(list(map(str, argv)), env, self._agents.address)
        limit_bytes = self._settings.max_memory_bytes or default_max_memory_bytes()
        self._watchdog = Watchdog(
            self._tree, self._contained.shared_memory, limit_bytes, self._settings.advice
        )
        self._wait_until(lambda: self._agents.has(self._tree.main), self._settings.timeout_s)
        # The answer comes when the imports are done, or the tests have been collected.
        self._listing = self._exchange(_List(), self._settings.timeout_s)

    def _exchange(self, request: Request[Reply], patience_s: float) -> Reply:
        pid = self._tree.main
        self._agents.send(request, [pid])
        self._wait_until(lambda: self._agents.has_answered(pid), patience_s)
        replies = self._agents.replies(request)
        if pid in self._agents.failures:  # the fork has ended, and this is its exit status
            self.is_fresh = True
        if pid not in replies:
            raise Stopped(describe_exit(int(self._agents.failures[pid])))
        return replies[pid]

    def _wait_until(self, has_happened: Callable[[], bool], patience_s: float) -> None:
        deadline = time.monotonic() + patience_s
        while True:
            self._agents.listen(_POLL_S)
            if has_happened():
                return
            if (returncode := self._contained.returncode()) is not None:
                raise self._stop(describe_exit(returncode))
            if time.monotonic() > deadline:
                stopped = self._stop(f"did not finish in {patience_s:g} s")
                stopped.timed_out = True
                raise stopped
            try:
                self._watchdog.poll()
            except OverLimit as error:
                raise self._stop(str(error).removeprefix("It ").rstrip(".")) from None

    def _stop(self, why: str) -> Stopped:
        self._output = self._contained.stop()
        self.close()
        return Stopped(why)

    def _could_not_start(self, error: Stopped) -> LeakbenchError:
        last = "\n".join(line[:300] for line in mask(self._output).strip().splitlines()[-8:])
        if self._job["arguments"] is None:
            return LeakbenchError(
                f"While running the script's imports, Python {error}. Its last output:\n{last}"
            )
        if "No module named 'pytest'" in self._output:
            return UsageError(f"{self._stack.python} has no pytest. Install it there, or add --with pytest.")
        is_usage = str(error) == describe_exit(4)  # pytest's status for bad arguments
        text = f"Before any test was run, pytest {error}. Check its arguments. Its last output:\n{last}"
        return UsageError(text) if is_usage else LeakbenchError(text)
