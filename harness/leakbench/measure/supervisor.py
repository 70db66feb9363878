"""Measures one workload from outside: starts it, paces it, enforces the hard stops and cleans up."""

import mmap
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from math import inf
from pathlib import Path

from msgspec import Struct

from leakbench.catalog import Target
from leakbench.errors import LeakbenchError, UsageError
from leakbench.measure import failures
from leakbench.measure.containment import INSIDE, Contained, contain, workload_environment
from leakbench.measure.probes import Probes
from leakbench.measure.sampler import Sampler
from leakbench.measure.series import Burst, Ending, Reading, Sample, Series
from leakbench.measure.strays import Strays
from leakbench.measure.watchdog import POLL_S, OverLimit, Watchdog
from leakbench.terms import Device

CLEAN_UP_PATIENCE_S = 20
# The words of the page shared with the driver.
_STEPS_DONE, _PAUSE_NOW, _PROBE_FAILED = 0, 1, 2


Pacer = Callable[[Series], Burst | Ending]


class Measurement(Struct, frozen=True):
    series: Series
    failure: LeakbenchError | None = None
    steps_done: int = 0  # before the failure, which may be more than were sampled


class _OutOfTime(Exception):
    pass


def measure(
    target: Target,
    python: Path,
    env: Mapping[str, str],
    pacer: Pacer,
    timeout_s: float,
    max_memory_bytes: int,
    cwd: Path | None,
) -> Measurement:
    with closing(Probes()) as probes, contain(cwd) as contained:
        control_file = contained.scratch / "control"
        control_file.write_bytes(bytes(24))
        with control_file.open("r+b") as page:
            control = memoryview(mmap.mmap(page.fileno(), 0)).cast("q")
        argv = [python, INSIDE / "leakbench_driver.py", target.file, target.function, target.device]
        env = workload_environment(env, target.device) | probes.environment()
        tree = contained.start(
            [*map(str, argv), str(control_file)], env | {"LEAKBENCH_DRIVER": "1", "LEAKBENCH_COLLECTS": "1"}
        )
        run = _Run(contained, probes, control, Watchdog(tree, max_memory_bytes), timeout_s, cwd is None)
        sampler = Sampler(tree, probes, target.device is Device.CUDA, run.guard)
        series = Series(processes=tree.processes, notes=probes.notes, unreadable=probes.unreadable)
        try:
            run.sample_until_done(series, sampler, pacer)
            for worker, returncode in sampler.deaths.unreplaced.items():
                raise failures.lost_worker(series.steps, worker.name, returncode)
            run.clean_up()
        except LeakbenchError as error:
            return Measurement(series, error, control[_STEPS_DONE])
        finally:
            sampler.deaths.close()
        return Measurement(series)


class _Run:
    def __init__(
        self,
        contained: Contained,
        probes: Probes,
        control: memoryview,
        watchdog: Watchdog,
        timeout_s: float,
        in_empty_folder: bool,
    ) -> None:
        self._in_empty_folder = in_empty_folder
        self._contained = contained
        self._probes = probes
        self._control = control
        self._watchdog = watchdog
        self._timeout_s = timeout_s
        self._started = self._polled = time.monotonic()
        self._paused = False
        self._stepping_s = 0.0
        self._asynchronous = False
        self._strays = Strays()

    @property
    def _steps(self) -> int:
        return self._control[_STEPS_DONE]

    def sample_until_done(self, series: Series, sampler: Sampler, pacer: Pacer) -> None:
        try:
            self._await_pause(inf)
            series.asynchronous = self._asynchronous
            order: Burst | Ending = Burst(steps=1, seconds=0, growth_bytes=0, live=False)
            while isinstance(order, Burst):
                if order.steps:
                    seen = sampler.seen(detailed=not order.live)
                    sample = Sample(step=self._steps, time_s=0, stepping_s=self._stepping_s, seen=seen)
                    series.samples.append(sample)
                    self._strays.observe()
                if order.live:
                    series.samples[-1].live = _with_garbage_of(
                        series.samples[-1], sampler.live(order.thorough)
                    )
                series.samples[-1].time_s = round(time.monotonic() - self._started, 6)
                self._check_alive()
                order = pacer(series)
                if isinstance(order, Burst) and order.steps:
                    self._run_burst(order)
            series.ending = order
            if order not in (Ending.TIMEOUT, Ending.STEPS):  # the trial takes further steps
                self._strays.adopt(series, self._hold, self._step)
        except OverLimit as error:
            self._paused = False
            series.ending = Ending.MAX_MEMORY
            series.notes.append(str(error))
            if not series.samples:
                raise
        except _OutOfTime:
            if not self._paused:
                raise failures.hung(self._steps, self._timeout_s, self._contained.stop()) from None
            self._paused = False
            series.ending = Ending.TIMEOUT
        finally:
            sampled = (sum(r.pss or r.rss or 0 for r in sample.seen.values()) for sample in series.samples)
            series.peak_bytes = max([self._watchdog.peak_bytes, *sampled])

    def clean_up(self) -> None:
        """Lets the workload's `finally` blocks run, unless it was stopped by force."""
        if not self._paused:
            return
        self._probes.tell(self._contained.main, "stop")
        started = time.monotonic()
        deadline = max(min(started + CLEAN_UP_PATIENCE_S, self._started + self._timeout_s), started + 1)
        while not self._probes.news:
            self._check_alive()
            if time.monotonic() > deadline:
                raise failures.hung_in_clean_up(time.monotonic() - started)
            self._watchdog.poll()
            self._probes.listen(POLL_S)
        kind, _, text = self._probes.news.pop(0).partition(" ")
        if kind == "failed":
            raise failures.failed(self._steps, f"failed in its clean-up: it {text}")

    def guard(self) -> None:
        """Enforces the hard stops. Every wait calls it."""
        now = time.monotonic()
        if now - self._polled >= POLL_S:
            self._polled = now
            self._watchdog.poll()
        if now - self._started > self._timeout_s:
            raise _OutOfTime

    def _hold(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.guard()
            time.sleep(POLL_S)

    def _step(self, steps: int) -> None:
        self._run_burst(Burst(steps=steps, seconds=self._timeout_s, growth_bytes=inf, live=False))

    def _run_burst(self, burst: Burst) -> None:
        self._control[_PAUSE_NOW] = 0
        self._watchdog.poll()
        self._paused = False
        self._probes.tell(self._contained.main, f"go {burst.steps} {burst.seconds:.6f}")
        self._await_pause(self._watchdog.held_bytes + burst.growth_bytes)

    def _await_pause(self, pause_at_bytes: float) -> None:
        while not self._probes.news:
            self._check_alive()
            self.guard()
            if self._watchdog.held_bytes > pause_at_bytes:
                self._control[_PAUSE_NOW] = 1
            self._probes.listen(POLL_S)
        kind, _, text = self._probes.news.pop(0).partition(" ")
        if kind == "unusable":
            raise UsageError(text)
        if kind != "paused":
            if kind == "returned":
                raise failures.Returned(self._steps)
            raise failures.failed(self._steps, text, self._in_empty_folder)
        self._paused = True
        self._stepping_s, self._asynchronous = float(text.split()[0]), text.endswith(" 1")

    def _check_alive(self) -> None:
        if (returncode := self._contained.returncode()) is not None:
            if self._control[_PROBE_FAILED]:
                raise failures.probe_failed(self._steps, self._contained.stop())
            raise failures.died(self._steps, returncode, self._contained.stop())


def _with_garbage_of(sample: Sample, live: dict[str, Reading]) -> dict[str, Reading]:
    """A second reading of one sample must not forget what the first one collected."""
    for name, earlier in (sample.live or {}).items():
        if name in live and earlier.garbage:
            live[name].garbage = earlier.garbage + (live[name].garbage or 0)
    return live
