"""All that is said about a run, as labelled rows. The terminal, the page and reports only lay them out."""

from typing import NamedTuple

from leakbench.results import describe
from leakbench.results.model import Failed, Result, Run
from leakbench.results.packages import local_code
from leakbench.terms import Verdict
from leakbench.units import format_bytes
from leakbench.verdict.model import Judgement
from leakbench.verdict.remedies import RUN_LONGER
from leakbench.wording import counted

_WATCHED_CAVEAT = (
    "Nothing was collected or trimmed, so garbage awaiting collection and a cache that is still filling "
    "look like a leak{}. To tell them apart, put one step in a function and run `leakbench check "
    "FILE.py:FUNCTION`: it collects, trims, and runs on while in doubt."
)


class Row(NamedTuple):
    label: str
    text: str


class Summary(NamedTuple):
    figures: list[Row]  # a renderer may put its charts after these
    explanation: list[Row]

    @property
    def rows(self) -> list[Row]:
        return [*self.figures, *self.explanation]


def summarise(run: Run) -> Summary:
    figures = [Row("failed" if run.verdict else "reason", run.reason)] if run.reason else []
    explanation = []
    if run.judgement:
        figures += _figures(run, run.judgement)
        explanation += _explanation(run, run.judgement)
    elif isinstance(run.outcome, Failed) and run.outcome.so_far:
        explanation += [Row("before", describe.finding_text(one, run)) for one in run.outcome.so_far.findings]
    if isinstance(run, Result):
        if run.expectation and run.verdict and run.verdict not in run.expectation.verdicts:
            explanation.append(Row("expected", describe.expectation_text(run)))
        explanation += [Row("code", text) for text in local_code(run)]
    return Summary(figures, explanation)


def _figures(run: Run, judgement: Judgement) -> list[Row]:
    if judgement.growth is None:
        return []
    step, scale = describe.unit_of(run)
    floor = describe.per_step(scale * (judgement.floor or 0), "bytes", step)
    steps = counted(run.steps, step.name) if isinstance(run, Result) else None
    if run.clean:
        return [Row("rate", f"no lasting growth above {floor}" + (f", in {steps}" if steps else ""))]
    rows = []
    if any(one.rate and one.amount is None and one.unit == "bytes" for one in judgement.findings):
        rate = judgement.growth
        interval = f"95%: {format_bytes(scale * rate.low)} to {format_bytes(scale * rate.high)}"
        rows.append(Row("rate", f"{describe.per_step(scale * rate.value, 'bytes', step)} ({interval})"))
    return [*rows, Row("run", f"still growing after {steps}; floor {floor}")] if steps else rows


def _explanation(run: Run, judgement: Judgement) -> list[Row]:
    rows = [Row("cause", describe.finding_text(first, run)) for first in judgement.findings[:1]]
    rows += [
        Row("also", f"{one.verdict}, {describe.finding_text(one, run)}") for one in judgement.findings[1:]
    ]
    rows += [Row("note", note) for note in judgement.notes]
    if judgement.verdict is Verdict.INCONCLUSIVE:
        rows.append(Row("to do", RUN_LONGER if isinstance(run, Result) else "Watch it for longer."))
    elif judgement.findings:
        rows.append(Row("to do", judgement.findings[0].remedy))
    if judgement.findings and not run.clean and not isinstance(run, Result):
        blind = ", as does memory that the allocator keeps" if "heap" in judgement.unavailable else ""
        rows.append(Row("caveat", _WATCHED_CAVEAT.format(blind)))
    return rows
