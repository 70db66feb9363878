"""The draft of a leak whose commit a bisection has found."""

from pathlib import Path

from leakbench.bisection.commit_run import CommitBisection
from leakbench.model.terms import Verdict
from leakbench.report.blame import blame_of
from leakbench.report.bundle import Report, write_inputs
from leakbench.report.inputs import Gatherer
from leakbench.wording import Progress


def write_bisected_report(bisection: CommitBisection, out: Path, progress: Progress) -> Report | None:
    """It is made on the side of the boundary that leaks. Returns None if no such side was confirmed."""
    sides = [bisection.answer.before, bisection.answer.after]
    leaking = [side.release for side in sides if side and side.value is Verdict.LEAK]
    if bisection.boundary is None or not leaking:
        return None
    target, settings = bisection.subject.prepare(leaking[0], progress)
    return write_inputs(Gatherer(settings, progress).gather(target, blame_of(bisection)), out)
