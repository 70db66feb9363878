"""One sweep, from pytest's arguments to its folder."""

import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from typing import TypeVar

from msgspec import Struct, structs

from leakbench import stacks
from leakbench.batch import popped
from leakbench.errors import LeakbenchError, UsageError
from leakbench.masking import mask_words
from leakbench.report.folder import copy_draft, place_for_copy
from leakbench.report.scrub import Scrubber
from leakbench.results import Result, read_results, write_results
from leakbench.results.sweeps import FORMAT, Leak, Outcome, Status, Sweep, Test
from leakbench.runner import stack_of
from leakbench.sharding import Shard
from leakbench.sweep.extensions import problems_with_extensions
from leakbench.sweep.folder import REPORTS, RESULTS, check_folder, name_for, write_sweep
from leakbench.sweep.grouping import against, by_culprit, joined
from leakbench.sweep.journal import JOURNAL_FILE, Journal
from leakbench.sweep.judge import TESTS_IN_A_FORK, Judge
from leakbench.sweep.judging import Bench
from leakbench.wording import Progress, counted, digest, silent

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Item = TypeVar("Item")
_NOT_REACHED = "The sweep was stopped before it had judged this test."


class OutOfTime(KeyboardInterrupt):
    pass


def _out_of_time(*_: object) -> None:
    raise OutOfTime


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raises OutOfTime in the main thread, whatever it is waiting for."""
    handler = signal.signal(signal.SIGALRM, _out_of_time)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


@contextmanager
def undisturbed() -> Iterator[None]:
    """For writing the summary, which a second Ctrl-C must not cut off."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOPPING_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class SweepOptions(Struct, frozen=True, kw_only=True):
    out: Path
    bench: Bench
    shard: Shard = Shard()
    jobs: int = 1
    baseline: Sweep | None = None
    max_time_s: float | None = None
    progress: Progress = silent
    announce: Progress = silent  # for what should stay on the screen


def run_sweep(options: SweepOptions) -> Sweep:
    """Once the tests are collected it ends with a summary, also if it is interrupted or runs out of time."""
    check_folder(options.out)
    job, stopped_by = None, None
    try:
        with time_limit(options.max_time_s), ExitStack() as idle_judges:
            job = _Job(options, idle_judges)
            job.work()
    except KeyboardInterrupt as interruption:
        if job is None and isinstance(interruption, OutOfTime):
            raise LeakbenchError(
                "--max-time ran out before the tests were collected, so none was judged. Raise it."
            ) from None
        if job is None:
            raise
        stopped_by = "--max-time" if isinstance(interruption, OutOfTime) else "a signal"
    with undisturbed():
        return job.finish(stopped_by)


class _Job:
    """Its judges work in threads that nothing waits for: their processes end when leakbench does."""

    def __init__(self, options: SweepOptions, idle_judges: ExitStack) -> None:
        self._options, self._bench, self._started = options, options.bench, time.monotonic()
        self._stack = stack_of(self._bench.spec, self._bench.settings, options.progress)
        self._scrub = Scrubber({stacks.cache_dir(): "<cache>", Path.cwd(): "."})
        self._problems: list[str] = []
        self._writing = Lock()  # `finish` takes it for good, so that nothing is written after the summary
        confirmed: list[Outcome] = []
        self._judges = [Judge(self._bench, self._stack, confirmed=confirmed) for _ in range(options.jobs)]
        self._working: set[Judge] = set()
        idle_judges.callback(self._close_idle_judges)
        options.progress("collecting the tests")
        collected, self._uncollected = self._judges[0].tests(), self._judges[0].uncollected()
        ids = sorted(test.id for test in collected)
        if not ids and not self._uncollected:
            raise UsageError(
                "pytest found no tests with these arguments. Try them with `pytest --collect-only`."
            )
        self._selection = digest(ids)
        mine = set(ids[options.shard.index - 1 :: options.shard.count])
        self._tests = {test.id: test for test in collected if test.id in mine}
        plan = (
            self._selection,
            self._judges[0].listing().stamp,
            self._stack.packages,
            mask_words(self._bench.arguments),
            options.shard,
        )
        self._journal = Journal(options.out / JOURNAL_FILE, digest(*plan, self._bench.settings.budget_s))
        self._journal.keep_only(self._tests)
        confirmed += self._journal.having(Status.LEAK)

    def work(self) -> None:
        if done := len(self._journal.outcomes):
            self._options.announce(f"Resuming an interrupted sweep, after {counted(done, 'test')}.")
        self._each(list(self._batches()), self._judge_batch)
        if self._tests:
            self._problems += map(self._scrub, problems_with_extensions(self._stack, self._journal.loaded))
        self._options.progress("writing reports")
        self._each(self._groups(), self._report)

    def finish(self, stopped_by: str | None) -> Sweep:
        self._writing.acquire()
        leaks = [self._journal.leaks.get(_ids(group)) or _unreported(group) for group in self._groups()]
        outcomes = [
            self._journal.outcomes.get(test)
            or Outcome(id=test, status=Status.NOT_JUDGED, reason=_NOT_REACHED)
            for test in sorted(self._tests)
        ]
        if self._options.shard.index == 1:  # every shard meets the same errors, so only the first lists them
            outcomes[:0] = map(self._scrubbed, self._uncollected)
        problems = list(self._problems)
        if stopped_by:
            problems.append(
                f"The sweep was stopped by {stopped_by} after {len(self._journal.outcomes):,} of "
                f"{counted(len(self._tests), 'test')}. Run the same command again to go on, and to get the "
                "reports that are missing."
            )
        packages = [package for package in self._stack.packages if package.index == "pypi"]
        sweep = Sweep(
            format=FORMAT,
            leaks=against(joined(leaks), outcomes, self._options.baseline),
            tests=tuple(outcomes),
            arguments=tuple(map(self._scrub, mask_words(self._bench.arguments))),
            python=self._stack.python_version,
            packages=tuple(f"{package.name} {package.version}" for package in packages),
            shard=self._options.shard,
            selection=self._selection,
            screening_s=round(sum(judge.screening_s for judge in self._judges), 3),
            duration_s=round(time.monotonic() - self._started, 3),
            problems=tuple(problems),
            stopped=stopped_by is not None,
        )
        return write_sweep(self._options.out, sweep)

    def _close_idle_judges(self) -> None:
        for judge in self._judges:
            if judge not in self._working:
                judge.close()

    def _each(self, items: Sequence[Item], work: Callable[[Judge, Item], None]) -> None:
        waiting = deque(items)
        endings: SimpleQueue[BaseException | None] = SimpleQueue()

        def take_turns(judge: Judge) -> None:
            ending = None
            try:
                for item in popped(waiting):
                    work(judge, item)
            except BaseException as error:
                ending = error
            self._working.remove(judge)
            endings.put(ending)

        for judge in self._judges:
            self._working.add(judge)
            Thread(target=take_turns, args=(judge,), daemon=True).start()
        try:
            for _ in self._judges:
                if error := endings.get():
                    raise error
        finally:
            waiting.clear()

    def _batches(self) -> Iterator[list[Test]]:
        waiting = [test for test in self._tests.values() if test.id not in self._journal.outcomes]
        size = max(1, min(TESTS_IN_A_FORK, len(waiting) // self._options.jobs))
        for _, of_a_file in groupby(waiting, lambda test: test.file):
            tests = list(of_a_file)
            yield from (tests[start : start + size] for start in range(0, len(tests), size))

    def _judge_batch(self, judge: Judge, tests: list[Test]) -> None:
        for test in tests:
            self._options.progress(f"{len(self._journal.outcomes):,} of {len(self._tests):,} tests done")
            outcome, result = judge.judge(test)
            with self._writing:
                if result and result.judgement:
                    outcome = structs.replace(outcome, result=f"{RESULTS}/{name_for(outcome.id)}.json")
                    write_results(self._options.out / str(outcome.result), [result])
                self._journal.note(self._scrubbed(outcome), loaded=judge.loaded)
        judge.tear_down_fixtures()

    def _scrubbed(self, outcome: Outcome) -> Outcome:
        return structs.replace(outcome, reason=self._scrub(outcome.reason))

    def _result_of(self, test: Test) -> Result | None:
        file = self._journal.outcomes[test.id].result
        return read_results(self._options.out / file)[0] if file else None

    def _groups(self) -> list[list[Outcome]]:
        """The tests of each leak, starting with the one that shows it most plainly."""
        groups = by_culprit(self._journal.having(Status.LEAK))
        return [sorted(group, key=lambda outcome: (len(outcome.culprits), outcome.id)) for group in groups]

    def _report(self, judge: Judge, group: list[Outcome]) -> None:
        if _ids(group) in self._journal.leaks:
            return
        leak, tests = _unreported(group), [(self._tests[outcome.id], outcome) for outcome in group]
        try:
            with TemporaryDirectory(prefix="lb-") as scratch:
                draft = Path(scratch, "report")
                title, call, script = judge.report(
                    tests, self._result_of, draft, lambda text: self._options.announce(self._scrub(text))
                )
                with self._writing:
                    folder = place_for_copy(draft, self._options.out / REPORTS / name_for(group[0].id))
                    copy_draft(draft, folder)
            leak = structs.replace(
                leak,
                title=self._scrub(title),
                call=call,
                report=f"{REPORTS}/{folder.name}",
                script=script and self._scrub(script),
            )
        except LeakbenchError as error:
            self._problems.append(self._scrub(f"Could not write the report on {group[0].id}. {error}"))
            return
        with self._writing:
            self._journal.note(leak=leak)
        self._options.announce(f"Found: {leak.title}")


def _ids(group: Sequence[Outcome]) -> tuple[str, ...]:
    return tuple(outcome.id for outcome in group)


def _unreported(group: Sequence[Outcome]) -> Leak:
    first = group[0]
    return Leak(
        tests=_ids(group),
        title=f"{first.id} leaks",
        culprits=first.culprits,
        origins=first.origins,
        evidence=first.reason,
        bytes_per_run=first.bytes_per_run,
    )
