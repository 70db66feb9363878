"""What a pytest run has judged: the plugin's summary, and whether the run may count as a success."""

from collections import defaultdict

import msgspec
import pytest

from leakbench.masking import mask
from leakbench.results.sweeps import Outcome, Status, is_too_little
from leakbench.wording import counted, printable

# Without -v, this many tests are named for each reason.
_NAMED_PER_REASON = 5


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    why = report.longrepr[-1] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return f"It was skipped: {why.removeprefix('Skipped: ')}"


class Tally:
    def __init__(self) -> None:
        self.selected = 0  # under --leakbench, the number of tests that were to be judged
        self._outcomes: dict[str, Outcome] = {}
        self._uncollected: dict[str, str] = {}

    def add(self, test_id: str, outcome: object) -> None:
        """Takes an `Outcome` as plain data, which is all that xdist can send. A rerun replaces the last."""
        self._outcomes[test_id] = msgspec.convert(outcome, Outcome)

    def add_uncollected(self, report: pytest.CollectReport) -> None:
        """Such a file is listed but not counted, since nobody knows how many of its tests were selected."""
        self._uncollected[report.nodeid] = (
            skip_reason(report) if report.skipped else "It could not be collected."
        )

    def headline(self) -> str:
        clean, leaking = len(self._having(Status.CLEAN)), len(self._having(Status.LEAK, Status.HELD))
        not_judged = len(self._having(Status.NOT_JUDGED)) + self._unfinished()
        text = f"leakbench: {clean} clean, {not_judged} not judged"
        return f"{text}, {leaking} leaking" if leaking else text

    def details(self, verbose: bool) -> list[str]:
        lines = [*self._reasons(verbose), *self._weakest_pass()]
        return [printable(mask(line)) for line in lines]

    def objection(self) -> str | None:
        """Why the run is no success, even if none of its tests failed."""
        judged = len(self._having(Status.CLEAN, Status.LEAK, Status.HELD))
        if not is_too_little(judged, self.selected):
            return None
        return (
            f"leakbench judged {judged} of {counted(self.selected, 'selected test')}, which is fewer than "
            "half. Fix or deselect the others."
        )

    def _having(self, *statuses: Status) -> list[Outcome]:
        return [outcome for _, outcome in sorted(self._outcomes.items()) if outcome.status in statuses]

    def _unfinished(self) -> int:
        return max(0, self.selected - len(self._outcomes))

    def _reasons(self, verbose: bool) -> list[str]:
        tests_by_reason = defaultdict(list)
        for outcome in self._having(Status.NOT_JUDGED):
            tests_by_reason[outcome.reason].append(outcome.id)
        for file, reason in sorted(self._uncollected.items()):
            tests_by_reason[reason].append(file)
        lines = []
        for reason, tests in tests_by_reason.items():
            named = tests if verbose else tests[:_NAMED_PER_REASON]
            lines += [f"{test}: {reason}" for test in named]
            if len(tests) > len(named):
                lines.append(f"  The same goes for {len(tests) - len(named):,} more, which -v lists.")
        if self._unfinished():
            lines.append(f"{counted(self._unfinished(), 'test')} did not run, or did not finish.")
        return lines

    def _weakest_pass(self) -> list[str]:
        clean = self._having(Status.CLEAN)
        bounded = [outcome for outcome in clean if outcome.rarest]
        unbounded = [outcome for outcome in clean if not outcome.rarest]
        lines = []
        if bounded:
            weakest = min(bounded, key=lambda outcome: outcome.rarest)
            how_often = "in every run" if weakest.rarest == 1 else f"at least once in {weakest.rarest:,} runs"
            lines.append(
                f"The weakest pass rules out a leak that happens {how_often}: "
                f"{weakest.id} ran {counted(weakest.runs, 'time')}."
            )
        if unbounded:
            lines.append(
                f"For {counted(len(unbounded), 'clean test')}, such as {unbounded[0].id}, "
                f"it is not known how rare a leak would be missed. {unbounded[0].reason}".rstrip()
            )
        return lines
