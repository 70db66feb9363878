"""One sweep, from pytest's arguments to its folder."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import TypeVar

from msgspec import Struct, structs

from leakbench import stacks
from leakbench.errors import LeakbenchError, UsageError
from leakbench.masking import mask_words
from leakbench.report.folder import copy_draft, place_for_copy
from leakbench.report.scrub import Scrubber
from leakbench.results import Result, read_results, write_results
from leakbench.runner import stack_of
from leakbench.screening import Listing, Screener
from leakbench.sharding import Shard
from leakbench.sweep import judging
from leakbench.sweep.folder import REPORTS, RESULTS, check_folder, name_for, write_sweep
from leakbench.sweep.grouping import against, by_culprit, joined
from leakbench.sweep.identity import identify
from leakbench.sweep.journal import JOURNAL_FILE, Journal
from leakbench.sweep.model import FORMAT, Leak, Outcome, Status, Sweep, Test
from leakbench.sweep.reporting import report_leak
from leakbench.wording import Progress, counted, digest, silent

Item = TypeVar("Item")


class SweepOptions(Struct, frozen=True, kw_only=True):
    out: Path
    bench: judging.Bench
    shard: Shard = Shard()
    jobs: int = 1
    baseline: Sequence[Leak] = ()
    screening_timeout_s: float = judging.SCREENING_TIMEOUT_S
    progress: Progress = silent
    announce: Progress = silent  # for what should stay on the screen


def run_sweep(options: SweepOptions) -> Sweep:
    check_folder(options.out)
    with ExitStack() as cleanup:
        return _Job(options, cleanup).run()


class _Job:
    def __init__(self, options: SweepOptions, cleanup: ExitStack) -> None:
        self._options, self._bench, self._started = options, options.bench, time.monotonic()
        self._stack = stack_of(self._bench.spec, self._bench.settings, options.progress)
        self._scrub = Scrubber({stacks.cache_dir(): "<cache>", Path.cwd(): "."})
        self._problems: list[str] = []
        self._pool = cleanup.enter_context(ThreadPool(options.jobs))
        self._screeners = [
            cleanup.enter_context(closing(Screener(self._stack, self._bench.settings, self._bench.arguments)))
            for _ in range(options.jobs)
        ]
        options.progress("collecting the tests")
        self._listing: Listing = self._screeners[0].listing()
        collected = identify(self._screeners[0])
        ids = sorted(test.id for test in collected)
        if not ids and not self._listing.uncollected:
            raise UsageError(
                "pytest found no tests with these arguments. Try them with `pytest --collect-only`."
            )
        self._selection = digest(ids)
        mine = set(ids[options.shard.index - 1 :: options.shard.count])
        self._tests = {test.id: test for test in collected if test.id in mine}
        plan = (
            self._selection,
            self._listing.stamp,
            self._stack.packages,
            mask_words(self._bench.arguments),
            options.shard,
        )
        self._journal = Journal(options.out / JOURNAL_FILE, digest(*plan, self._bench.settings.budget_s))
        self._journal.keep_only(self._tests)

    def run(self) -> Sweep:
        if done := len(self._journal.outcomes):
            self._options.announce(f"Resuming an interrupted sweep, after {counted(done, 'test')}.")
        self._screen_all()
        screening_s = time.monotonic() - self._started
        self._each("confirming suspects", self._journal.having(Status.SUSPECT), self._look_briefly)
        while unproved := self._journal.having(Status.UNPROVED):
            self._each("running longer, to rule out caches", by_culprit(unproved), self._look_long)
        groups = by_culprit(self._journal.having(Status.LEAK))
        self._each("writing reports", groups, self._report)
        leaks = [self._journal.leaks[tuple(one.id for one in group)] for group in map(self._in_order, groups)]
        # Every shard meets the same collection errors, so only the first lists them.
        uncollected = judging.uncollected(self._listing) if self._options.shard.index == 1 else []
        judged = [self._journal.outcomes[test] for test in sorted(self._tests)]
        sweep = Sweep(
            format=FORMAT,
            leaks=against(joined(leaks), self._options.baseline),
            tests=(*map(self._scrubbed, uncollected), *judged),
            arguments=tuple(map(self._scrub, mask_words(self._bench.arguments))),
            python=self._stack.python_version,
            packages=tuple(
                f"{one.name} {one.version}" for one in self._stack.packages if one.index == "pypi"
            ),
            shard=self._options.shard,
            selection=self._selection,
            screening_s=round(screening_s, 3),
            duration_s=round(time.monotonic() - self._started, 3),
            problems=tuple(self._problems),
        )
        return write_sweep(self._options.out, sweep)

    def _each(self, title: str, items: Sequence[Item], work: Callable[[Item], None]) -> None:
        self._options.progress(f"{title}: 0 of {len(items):,}")
        for done, _ in enumerate(self._pool.imap_unordered(work, items), start=1):
            self._options.progress(f"{title}: {done:,} of {len(items):,}")

    def _screen_all(self) -> None:
        idle: SimpleQueue[Screener] = SimpleQueue()
        for screener in self._screeners:
            idle.put(screener)

        def screen(tests: list[Test]) -> None:
            screener = idle.get()
            try:
                for test in tests:
                    self._note(judging.screen(screener, test, self._options.screening_timeout_s))
                    self._options.progress(
                        f"screening: {len(self._journal.outcomes):,} of {len(self._tests):,}"
                    )
                screener.renew()
            finally:
                idle.put(screener)

        for _ in self._pool.imap_unordered(screen, self._batches()):
            pass
        for screener in self._screeners:
            screener.close()

    def _batches(self) -> Iterator[list[Test]]:
        waiting = [test for test in self._tests.values() if test.id not in self._journal.outcomes]
        size = max(1, min(judging.TESTS_IN_A_FORK, len(waiting) // self._options.jobs))
        for _, of_a_file in groupby(waiting, lambda test: test.file):
            tests = list(of_a_file)
            yield from (tests[start : start + size] for start in range(0, len(tests), size))

    def _note(self, outcome: Outcome, result: Result | None = None) -> None:
        if result and result.judgement:
            outcome = structs.replace(outcome, result=f"{RESULTS}/{name_for(outcome.id)}.json")
            write_results(self._options.out / str(outcome.result), [result])
        self._journal.note(self._scrubbed(outcome))

    def _scrubbed(self, outcome: Outcome) -> Outcome:
        return structs.replace(outcome, reason=self._scrub(outcome.reason))

    def _result(self, outcome: Outcome) -> Result:
        return read_results(self._options.out / str(outcome.result))[0]

    def _look_briefly(self, suspect: Outcome) -> None:
        self._note(*self._bench.look_briefly(self._tests[suspect.id]))

    def _look_long(self, group: list[Outcome]) -> None:
        """One long run serves the tests whose short runs showed the same culprits."""
        first, *others = group
        outcome, result = self._bench.look_long(self._tests[first.id], self._result(first))
        for other in others:
            if outcome.status is Status.CLEAN and set(other.culprits) <= set(first.culprits):
                self._note(judging.cleared_by(other.id, outcome))
            elif outcome.status is Status.LEAK and self._result(other).leaks:
                self._note(structs.replace(other, status=Status.LEAK))
        self._note(outcome, result)

    @staticmethod
    def _in_order(group: list[Outcome]) -> list[Outcome]:
        return sorted(group, key=lambda one: (len(one.culprits), one.id))

    def _report(self, group: list[Outcome]) -> None:
        outcomes = self._in_order(group)
        tests, first = tuple(one.id for one in outcomes), outcomes[0]
        if tests in self._journal.leaks:
            return
        leak = Leak(
            tests=tests,
            title=f"{first.id} leaks",
            culprits=group[0].culprits,
            evidence=first.reason,
            bytes_per_run=first.bytes_per_run,
        )
        try:
            with TemporaryDirectory(prefix="lb-") as scratch:
                draft = Path(scratch, "report")
                title, call, script = report_leak(
                    self._bench,
                    self._stack,
                    [self._tests[test] for test in tests],
                    lambda test: self._result(self._journal.outcomes[test.id]),
                    self._listing.search_path,
                    draft,
                    lambda text: self._options.announce(self._scrub(text)),
                )
                folder = place_for_copy(draft, self._options.out / REPORTS / name_for(first.id))
                copy_draft(draft, folder)
            leak = structs.replace(
                leak,
                title=self._scrub(title),
                call=call,
                report=f"{REPORTS}/{folder.name}",
                script=script and self._scrub(script),
            )
        except LeakbenchError as error:
            self._problems.append(self._scrub(f"Could not write the report on {first.id}. {error}"))
        self._journal.note(leak=leak)
        self._options.announce(f"Found: {leak.title}")
