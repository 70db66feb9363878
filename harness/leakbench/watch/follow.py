"""The loop of `watch`: it waits for the job, and has it sampled, until one of them ends."""

import os
import signal
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from math import inf
from pathlib import Path

from leakbench.measure.agents import Agents
from leakbench.measure.containment import with_hooks
from leakbench.measure.failures import describe_exit
from leakbench.measure.tree import Tree
from leakbench.model.series import Ending, Series
from leakbench.results import Watched
from leakbench.text import attaching
from leakbench.watch.agents import JobAgents
from leakbench.watch.attached import Attached
from leakbench.watch.explainer import ENVIRONMENT, Explainer
from leakbench.watch.job import Job, let_go_of_inherited
from leakbench.watch.recording import SHORTEST_INTERVAL_S, Listener, Recording

GRACE_S = 20
# A job that ends this soon after a signal was ended by it: as long as it had run and 3 s, but at most 5 min.
SHUTDOWN_S = (3, 300)
_LISTING_INTERVAL_S = 1  # or a pid could be reused unseen between two samples
# The first sample of a running job waits this long for the agents. Others may still arrive later.
_ARRIVAL_PATIENCE_S, _ARRIVAL_POLL_S = 2, 0.02
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL)


def watch_command(
    argv: Sequence[str],
    timeout_s: float | None,
    explain: bool,
    listener: Listener,
    outputs: Collection[Path] = (),
) -> Watched:
    """`outputs` are the files that the caller will write, which may name an inherited descriptor."""
    with ExitStack() as stack:
        series, connections = Series(peak_bytes=0), stack.enter_context(closing(Agents()))
        recording = Recording(series, listener)
        env = with_hooks(os.environ) | connections.environment | (ENVIRONMENT if explain else {})
        job = stack.enter_context(closing(Job(argv, env)))
        let_go_of_inherited(outputs)
        tree = Tree(os.getpid(), job.pid)
        tree.disown(job.witness.pid)
        agents = JobAgents(connections, tree, job)
        explainer = stack.enter_context(closing(Explainer(series, agents))) if explain else None
        recording.begin(tree, agents.ask, explainer, argv)
        _follow(job, tree, recording, timeout_s, lambda: job.is_ending)
        if explainer:
            explainer.let_go()
        if job.returncode is None:
            job.end(tree, GRACE_S)
            return recording.finish(Ending.TIMEOUT, job.returncode)
        signalled_s = (job.signalled_at or inf) - recording.began
        if recording.elapsed_s < signalled_s + min(signalled_s + SHUTDOWN_S[0], SHUTDOWN_S[1]) < inf:
            series.samples[:] = [sample for sample in series.samples if sample.time_s < signalled_s]
            ending, failed = Ending.INTERRUPTED, -job.returncode in _CRASHES
        else:
            ending, failed = Ending.EXITED, job.returncode != 0
        failure = f"The command {describe_exit(job.returncode)}." if failed else None
        return recording.finish(ending, job.returncode, failure)


def watch_pid(pid: int, timeout_s: float | None, explain: bool, listener: Listener) -> Watched:
    with ExitStack() as stack:
        job = stack.enter_context(closing(Attached(pid)))
        series, tree = Series(peak_bytes=0, attached=True), Tree(None, pid)
        tree.disown(os.getpid())  # the job may be the shell or the notebook that started leakbench
        if owner := job.owner_if_unreadable():
            series.notes.append(attaching.unreadable(owner))
        recording = Recording(series, listener)
        if not explain:
            recording.begin(tree, lambda request, patience_s: {}, None)
            _follow(job, tree, recording, timeout_s, lambda: False)
            return recording.finish(job.ending or Ending.TIMEOUT)

        from leakbench.watch.attach import Visits  # its reader of programs is slow to import

        connections = stack.enter_context(closing(Agents()))
        agents = JobAgents(connections, tree, job)
        explainer = stack.enter_context(closing(Explainer(series, agents)))
        visits = stack.enter_context(closing(Visits(series, tree, connections)))
        deadline = time.monotonic() + _ARRIVAL_PATIENCE_S
        visits.advance()
        while visits.are_under_way and job.is_followed and time.monotonic() < deadline:
            job.wait(_ARRIVAL_POLL_S)
            visits.advance()
        recording.begin(tree, agents.ask, explainer)
        _follow(job, tree, recording, timeout_s, lambda: False, visits.advance)
        explainer.let_go()
        connections.close()  # each agent then undoes its changes, and ends
        if series.is_from_outside and not series.unattached:
            series.notes.append(attaching.NO_PYTHON)
        return recording.finish(job.ending or Ending.TIMEOUT)


def _follow(
    job: Job | Attached,
    tree: Tree,
    recording: Recording,
    timeout_s: float | None,
    is_shutting_down: Callable[[], bool],
    before_a_sample: Callable[[], None] = lambda: None,
) -> None:
    deadline = time.monotonic() + (timeout_s or inf)
    due = listed_at = time.monotonic() + SHORTEST_INTERVAL_S
    while job.is_followed and time.monotonic() < deadline:
        job.wait(min(recording.longest_wait_s, max(0, min(due, deadline) - time.monotonic())))
        if time.monotonic() >= listed_at + _LISTING_INTERVAL_S:
            tree.pids()
            listed_at = time.monotonic()
        if job.is_followed and (recording.look_around() or time.monotonic() >= due):
            before_a_sample()
            due = recording.sample(is_shutting_down()) + time.monotonic()
