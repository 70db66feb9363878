"""Samples a job at a pace that it cannot feel, and judges it as it goes."""

import os
import random
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path

from msgspec import structs

from leakbench.measure import nvml
from leakbench.measure.cards import JobCards
from leakbench.measure.limits import POLL_S
from leakbench.measure.room import Rooms
from leakbench.measure.sampler import Ask, Sampler
from leakbench.measure.shared_memory import SharedMemory
from leakbench.measure.tree import Tree
from leakbench.model.judgement import Judgement
from leakbench.model.series import Ending, Sample, Series
from leakbench.model.terms import Verdict
from leakbench.results import Failed, Judged, Watched
from leakbench.results.environment import describe_machine
from leakbench.text.sentences import with_sentences
from leakbench.verdict.judge import judge_job
from leakbench.watch.explainer import Explainer
from leakbench.watch.launchers import Launchers
from leakbench.watch.outlook import free_shm_bytes, outlook
from leakbench.watch.peak import PeakMeter
from leakbench.watch.thinning import STRETCHES, thin

SHORTEST_INTERVAL_S, USUAL_INTERVAL_S = 0.1, 1
# The share of the job's time that sampling may take. Reading an unfragmented heap takes under a millisecond.
JOB_SHARE = 0.01
# The share of one core that leakbench's own process may use for sampling, and as much again for judging.
CPU_SHARE = 0.02
# Whatever they cost, the gap between samples (or verdicts) is at most the process's age divided by this.
SAMPLES_WHILE_YOUNG, VERDICTS_WHILE_YOUNG = 60, 8
# The same for the samples that walk the pages. It puts 8 to 11 of them in the later half of any run.
WALKS_WHILE_YOUNG = 16
VERDICT_INTERVALS_S = (0.5, 10)  # the second is passed only where judging costs more than its share
ANSWER_PATIENCE_S = 1

Listener = Callable[[Watched], None]  # gets each verdict so far, and then the last


class Recording:
    def __init__(self, series: Series, listener: Listener) -> None:
        """Make it before the job starts, so that it knows whose shared memory is older."""
        self._series = series
        self._listener = listener
        self._shared = SharedMemory(Path(os.devnull))
        self._started = datetime.now(timezone.utc).replace(microsecond=0)
        self._machine = describe_machine()
        self._next_walk_s = self._next_verdict_s = 0.0
        self._lacks_shares = False  # the last walk did not show what the processes share
        self._born_s: dict[str, float] = {}  # of the running processes that are no pool's workers

    def begin(self, tree: Tree, ask: Ask, explainer: Explainer | None, argv: Sequence[str] = ()) -> None:
        self.began = time.monotonic()
        self._tree = tree
        self._explainer = explainer
        self._sampler = Sampler(self._series, tree, self._shared, ask, gpu=bool(nvml.cards()))
        self._cards, self._meter = JobCards(tree), PeakMeter(self._series, tree)
        self._rooms, self._shm_bytes = Rooms(self._series, tree), free_shm_bytes()
        self._launchers = Launchers(tree, argv)
        self._series.processes = tree.processes
        self._series.gpu_bytes = nvml.largest_bytes()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.began

    @property
    def longest_wait_s(self) -> float:
        """Between two calls of `look_around`."""
        if self._explainer is None:
            return USUAL_INTERVAL_S
        return POLL_S if self._explainer.has_copies else SHORTEST_INTERVAL_S

    def look_around(self) -> bool:
        """Returns whether the next sample should be taken at once, since it may fall on a brief peak."""
        if self._explainer is None:
            return False
        self._explainer.guard()
        return self._explainer.needs_a_sample()

    def sample(self, shutting_down: bool) -> float:
        """Returns how long to wait before the next."""
        cpu_before_s, series, time_s = time.process_time(), self._series, round(self.elapsed_s, 3)
        # Sharing between processes is known only by walking their pages, twice over, at 5 ms per GiB each.
        has_copies = self._explainer is not None and self._explainer.has_copies
        walk_pages = time_s >= self._next_walk_s or (self._lacks_shares and not has_copies)
        self._meter.look_for_a_kill()
        seen = self._sampler.glance(ANSWER_PATIENCE_S, walk_pages, has_copies)
        series.samples.append(Sample(step=series.steps + 1, time_s=time_s, stepping_s=time_s, seen=seen))
        thin(series)
        affordable_s = (time.process_time() - cpu_before_s) / CPU_SHARE
        age_s = self._youngest_age_s()
        if walk_pages:
            self._lacks_shares = not all("pss" in reading for reading in seen.values())
            self._next_walk_s = time_s + min(2 * affordable_s, time_s / WALKS_WHILE_YOUNG)
        if not shutting_down:
            self._look_closer(time_s)
        elif self._explainer:
            self._explainer.let_go()
        usual_s = max(SHORTEST_INTERVAL_S, min(USUAL_INTERVAL_S, age_s / STRETCHES / 2))
        longest_s = max(2 * SHORTEST_INTERVAL_S, age_s / SAMPLES_WHILE_YOUNG)
        interval_s = max(usual_s, min(affordable_s, longest_s), self._sampler.cost_s / JOB_SHARE)
        return interval_s * random.uniform(0.75, 1.25)  # even gaps could coincide with the job's epochs

    def finish(self, ending: Ending, exit_status: int | None = None, failure: str | None = None) -> Watched:
        """The verdict is stored at once. A trace that is about to be read may then add its lines."""
        self._series.ending, duration_s = ending, self.elapsed_s
        self._meter.look_for_a_kill()
        if self._explainer:
            self._explainer.finish()
        judgement = self._judge()

        def conclude() -> Watched:
            result = structs.replace(self._result(judgement, duration_s), exit_status=exit_status)
            if failure and result.verdict is Verdict.LEAK:  # a leak may well be the cause of a crash
                result = structs.replace(result, outcome=Judged(judgement, failure))
            elif failure:
                result = structs.replace(result, outcome=Failed(failure, so_far=judgement))
            self._listener(result)
            return result

        result = conclude()
        if self._explainer and ending is not Ending.INTERRUPTED and self._explainer.takes_a_last_answer():
            result = conclude()
        return result

    def _look_closer(self, time_s: float) -> None:
        """A fault here must not leave a job of days unwatched."""
        try:
            self._launchers.look(time_s, self._series.samples[-1].seen)
            if self._explainer:
                self._explainer.after_a_sample()
            if time_s >= self._next_verdict_s:
                self._give_verdict_so_far()
        except Exception as error:
            self._next_verdict_s = time_s + VERDICT_INTERVALS_S[1]
            self._series.notes[:] = [f"leakbench had an internal error, and went on sampling: {error!r}"]

    def _youngest_age_s(self) -> float:
        """The age of the newest process. Pool workers and short-lived helpers do not count."""
        sample = self._series.samples[-1]
        own = [
            process.name
            for process in self._series.processes
            if process.name in sample.seen and not process.pooled
        ]
        self._born_s = {name: self._born_s.get(name, sample.time_s) for name in own}
        ages = [sample.time_s - born_s for born_s in self._born_s.values()]
        return min((age_s for age_s in ages if age_s >= USUAL_INTERVAL_S), default=sample.time_s)

    def _give_verdict_so_far(self) -> None:
        cpu_before_s, (shortest_s, longest_s) = time.process_time(), VERDICT_INTERVALS_S
        self._rooms.look(self._series.samples[-1].seen)
        self._shm_bytes = free_shm_bytes()
        self._cards.look(self._series.samples[-1].seen)
        judgement = self._judge()
        self._listener(structs.replace(self._result(judgement, self.elapsed_s), running=True))
        if self._explainer:
            self._explainer.after_a_verdict(judgement)
        affordable_s = (time.process_time() - cpu_before_s) / CPU_SHARE
        young_s = self.elapsed_s / VERDICTS_WHILE_YOUNG
        interval_s = max(shortest_s, min(young_s / 2, longest_s), min(young_s, affordable_s))
        self._next_verdict_s = self.elapsed_s + interval_s

    def _judge(self) -> Judgement:
        series = self._series
        self._meter.update()
        series.launcher = self._launchers.name
        return with_sentences(judge_job(series), series)

    def _result(self, judgement: Judgement, duration_s: float) -> Watched:
        future = outlook(judgement, self._series, self._rooms, self._shm_bytes, self._cards)
        result = Watched(
            outcome=Judged(judgement),
            started=self._started,
            duration_s=round(duration_s, 3),
            environment=structs.replace(self._machine, gpu=self._cards.name),
            series=self._series,
            peak=self._meter.peak,
            seconds_left=future.seconds if future else None,
            next_limit=future.limit if future else None,
        )
        return self._explainer.added_to(result) if self._explainer else result
