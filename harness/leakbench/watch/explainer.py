"""`--explain`: when to collect, to count containers and to trace, so that the job hardly feels it."""

import tempfile
import time
from collections import Counter
from pathlib import Path

from msgspec import Struct, structs

from leakbench.measure.census import MOST_FAILURES, Ledger
from leakbench.measure.series import MAIN, Series
from leakbench.results import Watched
from leakbench.terms import Verdict
from leakbench.verdict.lives import Life, is_restarted, lives_of
from leakbench.verdict.model import Judgement
from leakbench.verdict.thresholds import FEWEST_EVENTS, FEWEST_SAMPLES, LEAST_SHARE, MATTERS_BYTES, SAMPLES
from leakbench.verdict.work import size_of
from leakbench.watch.counting import count
from leakbench.watch.line import Line
from leakbench.watch.tracing import Tracing
from leakbench.wording import counted

ENVIRONMENT = {"LEAKBENCH_EXPLAINS": "1"}
# Full censuses may take CENSUS_SHARE of the run. They also get YOUNG_SHARE of it, up to YOUNG_S seconds.
CENSUS_SHARE, YOUNG_SHARE, YOUNG_S = 0.02, 0.3, 10
QUICK_SHARE = 0.01  # for counting the containers that are known
# A process gets a full census, and a collection, each time that it has grown older by this factor.
# The smaller factor applies while it leaks and no container is known to be the cause.
FULL_FACTORS = (1.5, 1.2)
_SHORTEST_GAP_S = 0.4
_NOT_COLLECTED = (
    "No garbage collection was asked of {name}, because {why}. If calling gc.collect() in its loop stops the "
    "growth, the cause is garbage and not a leak."
)


class _Subject(Struct):
    """A process that has grown, and whose containers are counted from then on."""

    born_s: float
    forked: bool
    last_s: float = 0
    last_full_s: float = 0
    fulls: int = 0
    failures: int = 0
    unexplained: bool = False


class Explainer:
    def __init__(self, series: Series, line: Line) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="leakbench-", ignore_cleanup_errors=True)
        self._series = series
        self._line = line
        self._ledger = Ledger(series, Path(self._folder.name))
        self._tracing = Tracing(series, line, Path(self._folder.name), self._collect)
        self._subjects: dict[str, _Subject] = {}
        self._collecting: set[str] = set()
        self._spent_s = self._quick_s = 0.0
        self._censuses = 0
        self._collections: Counter[str] = Counter()
        self._refusals: dict[str, str] = {}  # by process: why it was not asked to collect

    def after_a_sample(self) -> None:
        sample = self._series.samples[-1]
        for name in self._collecting & sample.seen.keys():
            sample.seen[name]["collected"] = 1
        self._collecting.clear()
        self._tracing.after_a_sample()
        now_s = sample.time_s
        due = {
            name: one
            for name, one in self._subjects.items()
            if "modules" in sample.seen.get(name, ()) and one.failures < MOST_FAILURES
            if not self._tracing.is_tracing(name)  # a copy would write into the process's own capture
            if now_s - one.last_s >= self._gap_s(now_s - one.born_s)
        }
        affordable = self._spent_s <= CENSUS_SHARE * now_s + min(YOUNG_S, YOUNG_SHARE * now_s)
        full = [name for name, one in due.items() if affordable and _needs_a_full_one(one, now_s)]
        started = time.monotonic()
        self._count(full, full=True)
        self._collect([name for name in full if due[name].fulls > 1])
        self._spent_s += time.monotonic() - started
        if quick := [name for name, one in due.items() if name not in full and one.fulls > 1]:
            started = time.monotonic()
            self._count(quick, full=False)
            self._quick_s = time.monotonic() - started

    def after_a_verdict(self, judgement: Judgement) -> None:
        lives = lives_of(self._series)
        lasting = [life for life in lives if not life.ended and not is_restarted(life, lives)]
        for life in filter(_has_grown, lasting):
            self._subjects.setdefault(life.name, _Subject(life.born_s, life.process.forked))
        rising = [one for one in judgement.findings if one.verdict is Verdict.LEAK]
        leaking = {name for one in rising for name in one.processes.parents}
        explained = {
            name for one in judgement.holders if one.accused and one.path for name in one.processes.parents
        }
        for name, subject in self._subjects.items():
            subject.unexplained = name in leaking - explained
        ready = explained | self._series.uncounted.keys()
        ready |= {name for name, one in self._subjects.items() if one.fulls > FEWEST_EVENTS}
        self._tracing.after_a_verdict(judgement, lasting, ready)

    def let_go(self) -> None:
        """Leaves the job as it would be without leakbench."""
        self._tracing.end()

    def finish(self) -> None:
        self._ledger.drop_unchanged()
        self._tracing.take_answer()

    def takes_a_last_answer(self) -> bool:
        """Gives a trace that is still being read a few seconds. Returns whether there was one."""
        return self._tracing.await_answer()

    def added_to(self, result: Watched) -> Watched:
        assert result.judgement and result.environment
        found, environment = self._tracing.attribution(result.judgement), result.environment
        done = (
            f"--explain counted containers {counted(self._censuses, 'time')}, asked for "
            f"{counted(self._collections.total(), 'full garbage collection')}, and traced allocations for "
            f"{counted(round(self._tracing.spent_s), 'second')}."
        )
        leaking = [name for one in result.leak_findings for name in one.processes.parents]
        if known := next(filter(None, map(self._tracing.interpreters.of, [*leaking, MAIN])), None):
            environment = structs.replace(environment, python=known.version, packages=known.packages)
        # Garbage is in no container, so it cannot explain a leak that has a holder.
        held = {
            name for holder in result.judgement.holders if holder.path for name in holder.processes.parents
        }
        uncollected = [
            _NOT_COLLECTED.format(name=name, why=why)
            for name, why in self._refusals.items()
            if name in leaking and name not in held and not self._collections[name]
        ]
        found = structs.replace(found, notes=(*found.notes, *uncollected, done))
        return structs.replace(result, attribution=found, environment=environment)

    def close(self) -> None:
        self._tracing.close()
        self._folder.cleanup()

    def _gap_s(self, age_s: float) -> float:
        """The time between two counts. A trend needs some in the later half, whatever they cost."""
        affordable_s = min(self._quick_s / QUICK_SHARE, age_s / (2 * FEWEST_SAMPLES))
        return max(_SHORTEST_GAP_S, age_s / SAMPLES, affordable_s)

    def _count(self, names: list[str], full: bool) -> None:
        now_s, series = self._series.samples[-1].time_s, self._series
        longest_waiting_first = sorted(names, key=lambda name: self._subjects[name].last_s)
        for name, own_pid in count(longest_waiting_first, full, series, self._line, self._ledger).items():
            subject = self._subjects[name]
            self._ledger.read(name, own_pid, full, now_s, subject.last_full_s)
            subject.last_s = now_s
            self._censuses += 1
            if full and name in series.uncounted:
                subject.failures += 1
            elif full:
                subject.last_full_s, subject.fulls, subject.failures = now_s, subject.fulls + 1, 0
                if subject.fulls == 2:
                    series.counted.append(name)

    def _collect(self, names: list[str]) -> None:
        """Asks for a full collection, but never in a fork, where it could finalize the parent's objects."""
        names = [name for name in names if name in self._subjects and not self._subjects[name].forked]
        if not names or self._line.job.is_ending:
            return
        for name, refusal in self._line.attempt(names, "collect_fully")[0].items():
            if refusal:
                self._refusals[name] = refusal
            else:
                self._collecting.add(name)
                self._collections[name] += 1


def _needs_a_full_one(subject: _Subject, now_s: float) -> bool:
    """Two full censuses are always needed: one notes every length, and the next finds what changed."""
    factor = FULL_FACTORS[subject.unexplained]
    return subject.fulls < 2 or now_s - subject.born_s >= factor * (subject.last_full_s - subject.born_s)


def _has_grown(life: Life) -> bool:
    """A pool's worker has to be some seconds old, since most of them end with their epoch."""
    sizes = [size_of(reading) for _, reading in life.readings if "modules" in reading]
    enough = SAMPLES if life.process.pooled else FEWEST_EVENTS
    # Imports can stall for seconds, and censuses among them would use up the time for those that count.
    is_at_work = len(sizes) >= enough and life.last_s - life.readings[0][0] >= LEAST_SHARE * life.length_s
    return is_at_work and max(sizes[-FEWEST_EVENTS:]) - min(sizes) >= MATTERS_BYTES / 2
