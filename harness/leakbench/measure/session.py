"""A workload that is running under the hard stops. Measuring and tracing both step it through this."""

import mmap
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.catalog import Target
from leakbench.errors import LeakbenchError, UsageError
from leakbench.measure import copies, failures
from leakbench.measure.agents import Agents
from leakbench.measure.containment import INSIDE, Contained, contain, workload_environment
from leakbench.measure.limits import POLL_S, Watchdog
from leakbench.measure.protocol import Reply, Request

CLEAN_UP_PATIENCE_S = 20
# Indexes of the 64-bit words in the memory that is shared with the driver.
_STEPS_DONE, _PAUSE_NOW, _AGENT_FAILED = 0, 1, 2


class Launch(Struct, frozen=True, kw_only=True):
    """What to run, where, and under which hard stops."""

    target: Target
    python: Path
    env: Mapping[str, str]
    timeout_s: float
    max_memory_bytes: int
    cwd: Path | None = None  # in place of an empty folder
    advice: Advice = COMMAND_LINE


class Pause(Struct, frozen=True):
    """The driver's reply when it stops stepping."""

    state: Literal["paused", "returned", "unusable", "failed"]
    text: str
    stepping_s: float  # in all steps so far
    asynchronous: bool
    notes: list[str]


class _Step(Request[Pause], frozen=True):
    handler = "step"
    count: int
    seconds: float


class _Stop(Request[Pause], frozen=True):
    """Closes the workload's generator."""

    handler = "stop"


class OutOfTime(LeakbenchError):
    pass


class Session:
    def __init__(self, launch: Launch, contained: Contained, agents: Agents) -> None:
        control_file = contained.scratch / "control"
        control_file.write_bytes(bytes(24))
        with control_file.open("r+b") as page:
            self._control = memoryview(mmap.mmap(page.fileno(), 0)).cast("q")
        target = launch.target
        argv = [launch.python, INSIDE / "leakbench_driver.py", target.file, target.function, target.device]
        env = workload_environment(launch.env, target.device) | agents.environment
        env |= {"LEAKBENCH_DRIVER": "1", "LEAKBENCH_COLLECTS": "1"}
        pytest = () if target.pytest_arguments is None else ("pytest", *target.pytest_arguments)
        self.tree = contained.start([*map(str, argv), str(control_file), *pytest], env, agents.address)
        self.watchdog = Watchdog(self.tree, contained.shared_memory, launch.max_memory_bytes, launch.advice)
        self.contained = contained
        self.agents = agents
        self._launch = launch
        self._started = self._polled = time.monotonic()

    @property
    def steps(self) -> int:
        return self._control[_STEPS_DONE]

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """For time in which the workload only waits, as it does while another run of it is traced."""
        stopped = time.monotonic()
        yield
        self._started += time.monotonic() - stopped

    @contextmanager
    def for_at_most(self, seconds: float) -> Iterator[None]:
        """For work that is no part of the measurement, and has a timeout of its own."""
        launch = self._launch
        self._launch = msgspec.structs.replace(launch, timeout_s=self.elapsed_s + seconds)
        try:
            with self.clock_stopped():
                yield
        finally:
            self._launch = launch

    def step(self, count: int, seconds: float = inf, growth_bytes: float = inf) -> Pause:
        """Runs at least one step, and pauses at the first of these limits."""
        self._control[_PAUSE_NOW] = 0
        self.watchdog.poll()
        self._polled = time.monotonic()
        try:
            pause = self._order(_Step(count, seconds), self.watchdog.held_bytes + growth_bytes)
        except OutOfTime:
            output = self.contained.stop()
            raise failures.hung(self.steps, self._launch.timeout_s, output, self._launch.advice) from None
        if pause.state == "unusable":
            raise UsageError(pause.text)
        if pause.state == "returned":
            raise failures.Returned(self.steps)
        if pause.state == "failed":
            raise failures.failed(self.steps, pause.text, self._launch.advice, self._launch.cwd is None)
        return pause

    def ask(
        self, request: Request[Reply], patience_s: float, only: Collection[int] | None = None
    ) -> dict[int, Reply]:
        """Asks every Python process, between two steps. Only workers can run out of `patience_s`."""
        is_counting = partial(copies.end_overdue, self.tree, patience_s)
        pids = self.tree.pids() if only is None else only
        replies = self.agents.ask(request, pids, patience_s, self.guard, self.tree.main, is_counting)
        main = self.tree.main
        while (
            only is None or main in only
        ) and main not in replies:  # it has hung up, and the keeper is about to say why
            self.pause(POLL_S)
        return replies

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.guard()
            time.sleep(min(left, POLL_S))

    def clean_up(self) -> None:
        """Lets the workload's `finally` blocks run."""
        started = self.elapsed_s
        timeout_s = max(min(started + CLEAN_UP_PATIENCE_S, self._launch.timeout_s), started + 1)
        self._launch = msgspec.structs.replace(self._launch, timeout_s=timeout_s)
        try:
            pause = self._order(_Stop())
        except OutOfTime:
            raise failures.hung_in_clean_up(self.elapsed_s - started) from None
        if pause.state == "failed":
            raise failures.failed(self.steps, f"failed in its clean-up: it {pause.text}", self._launch.advice)

    def guard(self, pause_at_bytes: float = inf) -> None:
        """Enforces the hard stops, and notices a workload that has died. Every wait calls it."""
        self.contained.check_refusals()
        if (returncode := self.contained.returncode()) is not None:
            if self._control[_AGENT_FAILED]:
                raise failures.agent_failed(self.steps, self.contained.stop())
            raise failures.died(self.steps, returncode, self.contained.stop())
        if time.monotonic() - self._polled >= self.watchdog.gap_s(pause_at_bytes):
            self._polled = time.monotonic()
            self.watchdog.poll()
        if self.elapsed_s > self._launch.timeout_s:
            remedy = self._launch.advice.more_patience
            raise OutOfTime(f"The run did not finish in {self._launch.timeout_s:g} s. {remedy}")

    def _order(self, request: Request[Pause], pause_at_bytes: float = inf) -> Pause:
        """The reply may come on a new connection, if the workload has closed its descriptors."""
        self.agents.send(request, [self.tree.main])
        while not self.agents.has_answered(self.tree.main):
            self.guard(pause_at_bytes)
            if self.watchdog.held_bytes > pause_at_bytes:
                self._control[_PAUSE_NOW] = 1
            self.agents.listen(POLL_S)
        self.contained.check_refusals()
        return self.agents.replies(request)[self.tree.main]


@contextmanager
def start(launch: Launch) -> Iterator[Session]:
    """The workload is not yet loaded: that is part of its first step."""
    with closing(Agents()) as agents, contain(launch.cwd, sandboxed=launch.target.altered) as contained:
        session = Session(launch, contained, agents)
        while not agents.has(session.tree.main):
            session.guard()
            agents.listen(POLL_S)
        yield session
