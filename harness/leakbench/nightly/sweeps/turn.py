"""Gives the libraries their turns in one night. Each test's outcome is stored as soon as it is known."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from leakbench.advice import SWEEP
from leakbench.catalog import StackSpec
from leakbench.errors import LeakbenchError, MachineError, explained
from leakbench.history.sweeps import (
    SweepRecord,
    SweptLeak,
    digest_of_test,
    outcomes_path,
    read_sweeps,
    write_sweep_record,
)
from leakbench.model.terms import Settings
from leakbench.nightly.measuring import Night, on_newer_python
from leakbench.nightly.sweeps.leaks import Leaks
from leakbench.nightly.sweeps.sources import copy_tests
from leakbench.nightly.sweeps.suites import Suite
from leakbench.report.folder import copy_draft, place_for_copy
from leakbench.report.scrub import Scrubber
from leakbench.results import Result
from leakbench.results.sweeps import Outcome, Status, Test, is_too_little
from leakbench.stacks import Stack, StackError, cache_dir, ensure_stack
from leakbench.sweep.folder import name_for
from leakbench.sweep.journal import Journal
from leakbench.sweep.judge import Judge
from leakbench.sweep.judging import SCREENING_TIMEOUT_S, Bench
from leakbench.wording import counted, digest, titled

_STORE_EVERY_S = 10


class Turn:
    def __init__(self, night: Night, suite: Suite, records: Sequence[SweepRecord]) -> None:
        self._night, self._suite, self._records = night, suite, records
        self._started = self._stored = time.monotonic()
        self._progress = titled(night.options.progress, f"sweep of {suite.library}")
        self._scrub = Scrubber({cache_dir(): "<cache>"})
        today = next((record for record in records if record.night == night.day), None)
        self._record = today or SweepRecord(library=suite.library, release="", night=night.day)
        self._earlier_s = self._record.duration_s

    def take(self, deadline: float) -> bool:
        """False if the newest release is already fully swept. Otherwise it judges at least one test."""
        try:
            with explained():
                release = self._night.newest_in(self._suite.stack()) or ""
                last = next((record for record in reversed(self._records) if record.release == release), None)
                if last and last.whole and last.entry == self._suite.stamp:
                    return False
                self._begin(release, last)
                self._sweep(deadline)
        except LeakbenchError as error:
            name = f"{self._suite.library} {self._record.release}".strip()
            problem = self._scrub(f"Could not sweep {name}. {error}")
            self._night.problems.append(problem)
            with suppress(MachineError):  # the disk may be what failed
                self._store(problem=problem)
        return True

    def _begin(self, release: str, last: SweepRecord | None) -> None:
        """Keeps the leaks already confirmed in this release, or tonight in the release that it replaces."""
        so_far = (
            last.leaks if last else [leak for leak in self._record.leaks if leak.found == self._night.day]
        )
        self._leaks = Leaks(self._suite.entry.known, self._records, so_far, release)
        if last and last.entry == self._suite.stamp:
            self._record = structs.replace(last, night=self._night.day, problem=None)
        else:
            self._record = SweepRecord(
                library=self._suite.library,
                release=release,
                night=self._night.day,
                leaks=tuple(so_far),
                entry=self._suite.stamp,
            )
        self._store()  # so that a library whose tests kill the job is not first in line again tomorrow

    def _sweep(self, deadline: float) -> None:
        night, record = self._night, self._record
        spec = structs.replace(self._suite.stack(record.release), frozen=night.frozen)
        with ExitStack() as held:
            held.enter_context(night.disk.room_for(spec))
            spec, stack = self._build(spec)
            folder = Path(held.enter_context(TemporaryDirectory(prefix="lb-", ignore_cleanup_errors=True)))
            self._scrub = Scrubber({cache_dir(): "<cache>", folder: "."})
            self._progress("collecting the tests")
            copy_tests(self._suite, record.release, folder)
            given = night.options.settings
            settings = Settings(
                budget_s=given.budget_s,
                timeout_s=given.timeout_s,
                max_memory_bytes=given.max_memory_bytes,
                cwd=folder,
                advice=SWEEP,
            )
            patience_s = max(SCREENING_TIMEOUT_S, given.budget_s or 0)
            bench = Bench(
                arguments=self._suite.entry.pytest, spec=spec, settings=settings, patience_s=patience_s
            )
            self._judge_all(held.enter_context(closing(Judge(bench, stack))), deadline)

    def _build(self, spec: StackSpec) -> tuple[StackSpec, Stack]:
        try:
            return spec, ensure_stack(spec, self._progress)
        except StackError as error:
            if (newer := on_newer_python(spec, str(error))) is None:
                raise
        return newer, ensure_stack(newer, self._progress)

    def _judge_all(self, judge: Judge, deadline: float) -> None:
        tests, uncollected = judge.tests(), judge.uncollected()
        if not tests:
            why = f"{uncollected[0].id}: {uncollected[0].reason}" if uncollected else ""
            raise LeakbenchError(f"pytest found no tests. Check its entry in the sweep list. {why}".strip())
        path = outcomes_path(self._night.history, self._suite.library)
        journal = Journal(path, digest(self._record.release, self._record.entry))
        ids = list(dict.fromkeys([*(test.id for test in uncollected), *(test.id for test in tests)]))
        self._leaks.follow(ids, journal.outcomes)
        waiting = [test for test in _after(journal.left_off, tests) if test.id not in journal.outcomes]
        for outcome in uncollected:
            if outcome.id not in journal.outcomes:
                journal.note(self._scrubbed(outcome))
        try:
            for number, test in enumerate(waiting):
                if number and time.monotonic() >= deadline:
                    break
                self._progress(f"test {len(ids) - len(waiting) + number + 1:,} of {len(ids):,}")
                outcome, result = judge.judge(test)
                outcome = self._scrubbed(outcome)
                if outcome.status is Status.LEAK:
                    self._add_leak(judge, test, outcome, result)
                journal.note(outcome)
                if time.monotonic() > self._stored + _STORE_EVERY_S:
                    self._count(journal, ids)
        finally:
            self._count(journal, ids)
        if self._record.done < len(ids):
            return
        if not self._record.whole:
            example = journal.having(Status.NOT_JUDGED)[0]
            Journal(path, "")  # empties the journal, so that the next turn tries every test again
            raise LeakbenchError(
                f"Only {len(ids) - self._record.not_judged:,} of its {len(ids):,} tests could be judged. "
                f"Check its entry in the sweep list. For example, {example.id}: {example.reason}"
            )
        self._report_failed_files([outcome for outcome in uncollected if not outcome.collected])

    def _report_failed_files(self, failed: Sequence[Outcome]) -> None:
        """A file counts as one test that was not judged, however many it has."""
        if failed:
            problem = (
                f"The sweep of {self._suite.library} {self._record.release} missed the tests of "
                f"{counted(len(failed), 'file')}. Add what they need to its entry in the sweep list, or "
                f"leave them out with --ignore. For example, {failed[0].id}: {failed[0].reason}"
            )
            self._night.problems.append(self._scrub(problem))

    def _add_leak(self, judge: Judge, test: Test, outcome: Outcome, result: Result | None) -> None:
        """The leak is stored before the test counts as done, so a kill cannot lose it."""
        if leak := self._leaks.place(outcome, self._night.day):
            self._progress(f"writing the report on {test.id}")
            with TemporaryDirectory(prefix="lb-") as scratch:
                bundle = Path(scratch, "report")
                leak = self._with_report(leak, judge, (test, outcome), result, bundle)
                if self._leaks.add_new(leak) and leak.report:
                    copy_draft(bundle, self._night.history.root / leak.report)
        self._store(leaks=tuple(self._leaks.all))

    def _with_report(
        self, leak: SweptLeak, judge: Judge, judged: tuple[Test, Outcome], result: Result | None, out: Path
    ) -> SweptLeak:
        record, test = self._record, judged[0]
        try:
            title, call, script = judge.report([judged], lambda _: result, out)
        except MachineError:
            raise  # the test gets its turn again
        except LeakbenchError as error:
            self._night.problems.append(self._scrub(f"Could not write the report on {test.id}. {error}"))
            return leak
        root = self._night.history.root
        name = f"reports/{record.night}/{record.library}-{record.release}-{name_for(test.id)}"
        return structs.replace(
            leak,
            title=self._scrub(title),
            call=call,
            script=script and self._scrub(script),
            report=str(place_for_copy(out, root / name).relative_to(root)),
        )

    def _scrubbed(self, outcome: Outcome) -> Outcome:
        return structs.replace(outcome, reason=self._scrub(outcome.reason))

    def _count(self, journal: Journal, ids: Sequence[str]) -> None:
        counts = Counter(journal.outcomes[test_id].status for test_id in ids if test_id in journal.outcomes)
        judged = counts.total() - counts[Status.NOT_JUDGED]
        self._store(
            tests=len(ids),
            clean=counts[Status.CLEAN],
            leaking=counts[Status.LEAK],
            held=counts[Status.HELD],
            not_judged=counts[Status.NOT_JUDGED],
            clean_tests=tuple(digest_of_test(test.id) for test in journal.having(Status.CLEAN)),
            unjudged_tests=tuple(digest_of_test(test.id) for test in journal.having(Status.NOT_JUDGED)),
            whole=counts.total() == len(ids) and not is_too_little(judged, len(ids)),
        )

    def _store(self, **changes: object) -> None:
        self._stored = time.monotonic()
        duration_s = round(self._earlier_s + self._stored - self._started, 3)
        self._record = structs.replace(self._record, **changes, duration_s=duration_s)
        write_sweep_record(self._night.history, self._record)


def _after(last: str | None, tests: Sequence[Test]) -> list[Test]:
    """Starts after `last` and wraps round, so that frequent releases cannot starve a long suite's end."""
    start = next((place for place, test in enumerate(tests, start=1) if test.id == last), 0)
    return [*tests[start:], *tests[:start]]


def sweep_in_rotation(night: Night, suites: Sequence[Suite]) -> None:
    deadline = time.monotonic() + night.options.sweep_budget_s
    records = {suite.library: read_sweeps(night.history, suite.library) for suite in suites}
    has_swept = False
    for suite in sorted(suites, key=lambda suite: _last_turn(records[suite.library])):
        if has_swept and time.monotonic() >= deadline:
            return
        has_swept |= Turn(night, suite, records[suite.library]).take(deadline)


def _last_turn(records: Sequence[SweepRecord]) -> tuple[date, float]:
    """A sort key. Of two libraries last swept on the same night, the one that got less time goes first."""
    return (records[-1].night, records[-1].duration_s) if records else (date.min, 0)
