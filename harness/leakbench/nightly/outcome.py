"""What a night came to."""

from datetime import date

from msgspec import Struct

from leakbench.asv.tracks import Track
from leakbench.errors import Exit
from leakbench.nightly.ledger import Finding
from leakbench.nightly.review import Row
from leakbench.results import Result
from leakbench.wording import counted


class Outcome(Struct, frozen=True, kw_only=True):
    night: date
    findings: tuple[Finding, ...] = ()  # new in this run
    earlier: tuple[Finding, ...] = ()  # of the last few nights
    rows: tuple[Row, ...] = ()
    without_gpu: tuple[Track, ...] = ()
    problems: tuple[str, ...] = ()  # what could not be done
    bad_files: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()  # with the pinned releases that were filled in

    @property
    def unmeasured(self) -> list[Row]:
        return [row for row in self.rows if row.result.failed and not row.change]

    @property
    def exit_code(self) -> Exit:
        if self.bad_files:
            return Exit.USAGE
        if self.findings:
            return Exit.FINDING
        return Exit.UNMEASURED if self.problems or self.unmeasured else Exit.OK

    @property
    def headline(self) -> str:
        news = counted(len(self.findings), "new finding") if self.findings else "no new finding"
        trouble = len(self.problems) + len(self.bad_files) + len(self.unmeasured)
        return f"{news}, and {counted(trouble, 'problem')}" if trouble else news
