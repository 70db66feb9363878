"""`--explain`: collects, counts containers and traces when each is due, so that the job hardly feels it."""

import os
import tempfile
from collections import Counter
from pathlib import Path

from msgspec import structs

from leakbench.measure import procfs
from leakbench.measure.census.ledger import Ledger
from leakbench.measure.census.schedule import JobSchedule
from leakbench.measure.protocol import Request
from leakbench.model.judgement import Judgement
from leakbench.model.series import MAIN, Series
from leakbench.model.terms import Verdict
from leakbench.results import Watched
from leakbench.text import trace_notes
from leakbench.verdict.lives import is_restarted, lives_of
from leakbench.watch.agents import JobAgents
from leakbench.watch.climbs import Climbs
from leakbench.watch.copying import Copier
from leakbench.watch.counting import Counting
from leakbench.watch.inventories import Inventories
from leakbench.watch.tracing import Tracing

ENVIRONMENT = {"LEAKBENCH_EXPLAINS": "1"}
# Tracing holds up the counts, so a leak with no holder is traced only after this many full ones.
_FULL_COUNTS_BEFORE_TRACING = 4
# Counts take cores from the job, so the processes of a large one take turns.
_COUNTS_PER_CORE = 4


class _CollectFully(Request[str], frozen=True):
    """The reply is why the process did not, or nothing."""

    handler = "collect_fully"


class Explainer:
    def __init__(self, series: Series, agents: JobAgents) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="leakbench-", ignore_cleanup_errors=True)
        self._series = series
        self._agents = agents
        self._ledger = Ledger(series, Path(self._folder.name))
        self._climbs, self._copier = Climbs(), Copier(agents)
        self._tracing = Tracing(series, agents, Path(self._folder.name), self._climbs, self._collect)
        self._inventories = Inventories(
            series, agents, Path(self._folder.name), self._climbs, self._copier, self._tracing
        )
        self._has_a_holder = False  # a leak of the job's has one
        self._schedule = JobSchedule()
        self._counting = Counting(series, self._copier, self._ledger, self._schedule)
        self._lasting: set[str] = set()  # the processes that are not replaced with each epoch
        self._collecting: set[str] = set()
        self._collections: Counter[str] = Counter()
        self._refusals: dict[str, str] = {}  # by process: why it was not asked to collect

    def after_a_sample(self) -> None:
        sample = self._series.samples[-1]
        for name in self._collecting & sample.seen.keys():
            sample.seen[name]["collected"] = 1
        self._collecting.clear()
        forks = {process.name for process in self._series.processes if process.forked}
        self._climbs.note(sample.time_s, sample.seen, forks)
        self._schedule.note(sample.time_s, sample.seen)
        counted_fully = self._counting.enter_those_done()
        self._collect([name for name in counted_fully if self._schedule.full_counts(name) > 1])
        self._tracing.after_a_sample()
        self._inventories.after_a_sample(self._has_a_holder)
        self._tracing.make_way_for(self._awaiting_counts())
        self._tracing.follow_a_climb()
        self._begin_counts()

    def _begin_counts(self) -> None:
        # A copy of a process that is being traced would write into its capture.
        countable = {
            name
            for name in self._lasting - self._counting.under_way.keys()
            if not (self._tracing.is_tracing(name) or self._ledger.has_given_up_on(name))
        }
        pooled = {process.name for process in self._series.processes if process.pooled}
        most = max(0, _COUNTS_PER_CORE * len(os.sched_getaffinity(0)) - self._copier.running)
        due = self._schedule.due(countable, pooled, most)
        self._counting.begin(due.recount, full=False)
        self._counting.begin(due.full, full=True)

    @property
    def has_copies(self) -> bool:
        return self._copier.running > 0

    def guard(self) -> None:
        self._copier.guard()

    def after_a_verdict(self, judgement: Judgement) -> None:
        lives = lives_of(self._series)
        lasting = [life for life in lives if not life.ended and not is_restarted(life, lives)]
        self._lasting = {life.name for life in lasting}
        leaking = {
            name
            for finding in judgement.findings
            if finding.verdict is Verdict.LEAK
            for name in finding.processes.parents
        }
        explained = {
            name
            for holder in judgement.holders
            if holder.accused and holder.path
            for name in holder.processes.parents
        }
        self._schedule.unexplained = leaking - explained
        self._has_a_holder = bool(leaking & explained)
        searched = {
            name for name in self._lasting if self._schedule.full_counts(name) >= _FULL_COUNTS_BEFORE_TRACING
        }
        ready = (explained | searched | self._series.uncounted.keys()) - self._awaiting_counts()
        self._tracing.after_a_verdict(judgement, lasting, ready)

    def needs_a_sample(self) -> bool:
        """Whether a process has shot up since the last one. It is cheap enough to ask ten times a second."""
        seen = self._series.samples[-1].seen if self._series.samples else {}
        for pid, name in self._agents.pids_of(self._climbs.sizes.keys() & seen.keys()).items():
            earlier_bytes = seen[name].get("rss_anonymous", 0)
            rise_bytes = procfs.status(pid).get("rss_anonymous", 0) - earlier_bytes
            if self._climbs.would_be_a_new_peak(rise_bytes):
                return True
        return False

    def let_go(self) -> None:
        """Leaves the job as it would be without leakbench."""
        self._copier.call_off()
        self._tracing.end()

    def finish(self) -> None:
        self._counting.enter_those_done()
        self._inventories.enter_those_done()
        self._ledger.drop_unchanged()
        self._tracing.take_answer()

    def takes_a_last_answer(self) -> bool:
        """Gives a trace that is still being read a few seconds. Returns whether there was one."""
        return self._tracing.await_answer()

    def added_to(self, result: Watched) -> Watched:
        assert result.judgement and result.environment and result.peak
        found, environment = self._tracing.attribution(result.judgement), result.environment
        done = trace_notes.work_done(
            self._counting.done + self._inventories.taken, self._collections.total(), self._tracing.spent_s
        )
        leaking = [name for finding in result.leak_findings for name in finding.processes.parents]
        if known := next(filter(None, map(self._tracing.interpreters.of, [*leaking, MAIN])), None):
            environment = structs.replace(environment, python=known.version, packages=known.packages)
        # Garbage is in no container, so it cannot explain a leak that has a holder.
        held = {
            name for holder in result.judgement.holders if holder.path for name in holder.processes.parents
        }
        uncollected = [
            trace_notes.not_collected(name, why)
            for name, why in self._refusals.items()
            if name in leaking and name not in held and not self._collections[name]
        ]
        found = structs.replace(found, notes=(*found.notes, *uncollected, done))
        peak = structs.replace(self._inventories.added_to(result.peak), sites=self._tracing.peak_sites())
        return structs.replace(result, attribution=found, environment=environment, peak=peak)

    def close(self) -> None:
        self._tracing.close()
        self._folder.cleanup()

    def _awaiting_counts(self) -> set[str]:
        return self._schedule.in_a_new_stage() - self._series.uncounted.keys()

    def _collect(self, names: list[str]) -> None:
        """Asks for a full collection, but never in a fork, where it could finalize the parent's objects."""
        unforked = [name for pid, name in self._agents.pids_of(names).items() if not procfs.is_a_fork(pid)]
        names = [name for name in unforked if self._schedule.full_counts(name)]
        if not names or self._agents.job.is_ending:
            return
        for name, refusal in self._agents.attempt(names, _CollectFully())[0].items():
            if refusal:
                self._refusals[name] = refusal
            else:
                self._collecting.add(name)
                self._collections[name] += 1
