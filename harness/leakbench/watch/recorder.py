"""Samples a job at a pace that it cannot feel, and keeps the result on disk as it goes."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime, timezone
from math import inf
from pathlib import Path
from typing import Any

from msgspec import structs

from leakbench.errors import LeakbenchError
from leakbench.files import is_stream
from leakbench.measure import nvml
from leakbench.measure.agents import Agents
from leakbench.measure.containment import with_hooks
from leakbench.measure.failures import describe_exit
from leakbench.measure.sampler import Sampler
from leakbench.measure.series import Ending, Sample, Series
from leakbench.measure.shared_memory import SharedMemory
from leakbench.measure.tree import Tree
from leakbench.results import Failed, Judged, Watched, write_results
from leakbench.results.environment import describe_machine
from leakbench.terms import Verdict
from leakbench.verdict.passive import judge_watched
from leakbench.watch.job import Job
from leakbench.watch.outlook import Outlook, Room, outlook, room_now

SHORTEST_INTERVAL_S = 0.1
# Of the job's own time. Reading the heap takes well under a millisecond, unless it is badly fragmented.
JOB_SHARE = 0.01
# Of one core, in leakbench's own process.
CPU_SHARE = 0.02
# A short job needs its samples all the same, so the pace falls to that share only as the job ages.
SAMPLES_OF_A_YOUNG_JOB = 60
# At this many, every other sample goes and the interval doubles, so a run of days stays small.
MOST_SAMPLES = 256
ANSWER_PATIENCE_S = 1
GRACE_S = 20
# A job that ends this soon after a signal was ended by it: as long as it had run and 3 s, but at most 5 min.
SHUTDOWN_S = (3, 300)
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL)


def watch(
    argv: Sequence[str], timeout_s: float | None, store: Path, warn: Callable[[str], None]
) -> tuple[Watched, Outlook | None, bool]:
    """Returns the result, the outlook, and whether the result was written to `store`."""
    shared = SharedMemory(Path(os.devnull))
    with (
        closing(Agents()) as agents,
        closing(Job(argv, with_hooks(os.environ) | agents.environment)) as job,
    ):
        tree = Tree(os.getpid(), job.pid)
        tree.disown(job.witness.pid)
        recording = _Recording(tree, shared, agents, store, warn)
        deadline = time.monotonic() + (timeout_s or inf)
        due = time.monotonic() + SHORTEST_INTERVAL_S
        while job.returncode is None and time.monotonic() < deadline:
            job.wait(min(1, max(0, min(due, deadline) - time.monotonic())))
            tree.pids()  # every second, or a pid could be reused unseen between two samples
            recording.note_signals(job.signalled_at)
            if job.returncode is None and time.monotonic() >= due:
                due = recording.sample() + time.monotonic()
        if job.returncode is None:
            job.end(tree.pids, GRACE_S)
            return recording.finish(Ending.TIMEOUT, job.returncode)
        return recording.finish(Ending.INTERRUPTED if job.signalled_at else Ending.EXITED, job.returncode)


def thin(series: Series) -> None:
    """Keeps every other sample, the newest among them, and forgets processes that none of them shows."""
    series.samples[:] = series.samples[::-2][::-1]
    shown = {name for sample in series.samples for name in sample.seen}
    series.processes[:] = [process for process in series.processes if process.name in shown]


class _Recording:
    def __init__(
        self, tree: Tree, shared: SharedMemory, agents: Agents, store: Path, warn: Callable[[str], None]
    ) -> None:
        gpu = nvml.gpu_name() is not None

        def ask(request: str, patience_s: float, **arguments: Any) -> dict[int, Any]:
            return agents.ask(request, tree.pids(), patience_s, lambda: None, **arguments)

        self._series = Series(processes=tree.processes, peak_bytes=0)
        self._sampler = Sampler(self._series, tree, shared, ask, gpu)
        self._store = store
        self._warned = False
        self._warn = warn
        self._began = time.monotonic()
        self._interval_s = SHORTEST_INTERVAL_S
        self._signalled_s = inf
        self._next_walk_s = 0.0
        self._room: Room | None = None
        self._result = Watched(
            outcome=Failed("The command was still running, or leakbench was killed, when this was written."),
            started=datetime.now(timezone.utc).replace(microsecond=0),
            environment=describe_machine(gpu),
            series=self._series,
        )

    def note_signals(self, latest: float | None) -> None:
        self._signalled_s = inf if latest is None else latest - self._began

    def sample(self) -> float:
        """Returns how long to wait before the next."""
        cpu_before_s = time.process_time()
        series, time_s = self._series, round(time.monotonic() - self._began, 3)
        # Sharing between processes is known only by walking their pages, which takes 5 ms a GiB.
        walk_pages = time_s >= self._next_walk_s
        seen = self._sampler.glance(ANSWER_PATIENCE_S, walk_pages)
        if walk_pages:
            self._next_walk_s = time_s + 2 * (time.process_time() - cpu_before_s) / CPU_SHARE
        step = series.steps + 1
        series.samples.append(Sample(step=step, time_s=time_s, stepping_s=time_s, seen=seen))
        if self._room is None or not 0 < time_s - self._signalled_s < SHUTDOWN_S[0]:
            self._room = room_now()
        if len(series.samples) >= MOST_SAMPLES:
            thin(series)
            self._interval_s = time_s / len(series.samples)
        self._write(self._result)
        affordable_s = (time.process_time() - cpu_before_s) / CPU_SHARE
        longest_s = max(2 * SHORTEST_INTERVAL_S, time_s / SAMPLES_OF_A_YOUNG_JOB)
        return max(self._interval_s, min(affordable_s, longest_s), self._sampler.cost_s / JOB_SHARE)

    def finish(self, ending: Ending, returncode: int | None) -> tuple[Watched, Outlook | None, bool]:
        series = self._series
        duration_s = time.monotonic() - self._began
        if duration_s < self._signalled_s + min(self._signalled_s + SHUTDOWN_S[0], SHUTDOWN_S[1]):
            series.samples[:] = [sample for sample in series.samples if sample.time_s < self._signalled_s]
        elif ending is Ending.INTERRUPTED:
            ending = Ending.EXITED
        series.ending = ending
        judgement = judge_watched(series)
        crashed = -(returncode or 0) in _CRASHES and ending is Ending.INTERRUPTED
        failed = crashed or (ending is Ending.EXITED and returncode != 0)
        reason = f"The command {describe_exit(returncode or 0)}." if failed else None
        # A crash is never a clean result, but a leak may well be its cause.
        judged = judgement.verdict is Verdict.LEAK
        future = outlook(judgement, series, self._room) if self._room else None
        result = structs.replace(
            self._result,
            outcome=Failed(reason, so_far=judgement) if reason and not judged else Judged(judgement, reason),
            exit_status=returncode,
            seconds_left=future.seconds if future else None,
            duration_s=round(duration_s, 3),
        )
        return result, future, self._write(result, last=True)

    def _write(self, result: Watched, last: bool = False) -> bool:
        """A full disk must not cost the job, nor the verdict."""
        try:
            if last or not is_stream(self._store):
                write_results(self._store, [result])
        except LeakbenchError as error:
            if not self._warned or last:
                self._warn(str(error))
            self._warned = True
            return False
        return True
