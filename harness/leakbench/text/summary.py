"""The summary of a run, as labelled rows. The terminal, the page and reports only lay these rows out."""

from typing import NamedTuple

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Judgement
from leakbench.results.grounds import clues_about, holders_of, main_holder
from leakbench.results.runs import Failed, Result, Run, Watched
from leakbench.text import describe
from leakbench.text.balance import balance_text
from leakbench.text.cycles import cycle_lines
from leakbench.text.describe import evidence_text, local_code, per_step
from leakbench.text.grounds import grounds_text, projected
from leakbench.text.holders import (
    by_line,
    handles_text,
    holder_in_hours,
    holder_text,
    in_hours,
    site_text,
)
from leakbench.text.peak import peak_advice, peak_rows
from leakbench.text.to_do import to_do
from leakbench.text.watched import caveat, length_text
from leakbench.units import HOUR_S, MIB, format_bytes, format_duration
from leakbench.wording import counted

_MOST_SHOWN = 3
# What a clean verdict can miss: something that happens fewer times than this in the later half of the run,
# and less than this much memory where only resident pages show it.
_FEWEST_SEEN_EVENTS = 3
_SMALLEST_SEEN_PAGES_BYTES = 4 * MIB


class Row(NamedTuple):
    label: str
    text: str


class Summary(NamedTuple):
    figures: list[Row]  # the rates. A renderer may put its charts after these
    explanation: list[Row]

    @property
    def rows(self) -> list[Row]:
        return [*self.figures, *self.explanation]


def summarise(run: Run, advice: Advice = COMMAND_LINE) -> Summary:
    figures = [Row("failed" if run.verdict else "reason", run.reason)] if run.reason else []
    explanation = []
    if isinstance(run, Watched):
        figures.insert(0, Row("watched", length_text(run)))
    if run.judgement:
        figures += _figures(run, run.judgement)
        explanation += _explanation(run, run.judgement, advice)
    elif isinstance(run.outcome, Failed) and run.outcome.so_far:
        for finding in run.outcome.so_far.findings:
            explanation.append(Row("before", describe.finding_text(finding, run)))
        if isinstance(run, Watched):
            explanation += [Row(*row) for row in peak_rows(run)]
            if remedy := peak_advice(run):
                explanation.append(Row("to do", remedy))
    if isinstance(run, Watched) and run.seconds_left is not None:
        limit = run.next_limit or "it reaches a limit"
        left = f"about {format_duration(run.seconds_left)} at this rate until {limit}"
        figures.append(Row("left", projected(left, run)))
    if isinstance(run, Result):
        if run.expectation and run.verdict and run.verdict not in run.expectation.verdicts:
            explanation.append(Row("expected", describe.expectation_text(run)))
        explanation += _against_the_case(run)
        explanation += [Row("code", text) for text in local_code(run)]
    return Summary(figures, explanation)


def as_text(result: Result, name: str | None = None, advice: Advice = COMMAND_LINE) -> str:
    """The summary as plain text, for pytest's messages and the API."""
    summary = summarise(result, advice)
    rows = [f"  {label:<9}" + text.replace("\n", "\n" + " " * 11) for label, text in summary.rows]
    return "\n".join([f"{name or result.variant}: {describe.verdict_text(result)}", *rows])


def cause_rows(run: Run) -> list[Row]:
    findings = run.judgement.findings if run.judgement else ()
    rows = [Row("cause", describe.finding_text(first, run)) for first in findings[:1]]
    for finding in findings[1:]:
        rows.append(Row("also", f"{finding.verdict}, {describe.finding_text(finding, run)}"))
    return rows


def holder_rows(run: Run) -> list[Row]:
    step, rows = describe.unit_of(run)[0], []
    for holder in holders_of(run)[:_MOST_SHOWN]:
        shown = holder_in_hours(holder) if isinstance(run, Watched) else holder
        rows.append(Row("held by", holder_text(shown, step, "each entry: ", clues_about(holder, run))))
    return rows


def site_rows(run: Run) -> list[Row]:
    step, sites = describe.unit_of(run)[0], _traced(run).sites
    return [Row("made at", site_text(line, step, sites)) for line in by_line(sites)[:_MOST_SHOWN]]


def handle_rows(run: Run) -> list[Row]:
    return [Row("started", text) for text in handles_text(_traced(run))]


def _traced(run: Run) -> Attribution:
    """With its rates in the unit that they are shown in."""
    found = run.attribution or Attribution()
    return in_hours(found) if isinstance(run, Watched) else found


def _against_the_case(result: Result) -> list[Row]:
    """How the run compares with the evidence that its case records."""
    if not result.evidence:
        return []
    missing, unchecked = map(evidence_text, result.compared_evidence)
    if missing:
        return [Row("expected", f"{missing}. The case expects this, but this run did not find it.")]
    if unchecked:
        return [Row("case", f"{unchecked}. The case expects this, but this run could not check it.")]
    return [Row("case", f"{evidence_text(result.evidence)}, as the case records")]


def _figures(run: Run, judgement: Judgement) -> list[Row]:
    if judgement.growth is None:
        return []
    step, scale = describe.unit_of(run)
    floor = per_step(scale * (judgement.floor or 0), "bytes", step)
    steps = counted(run.steps, step.name) if isinstance(run, Result) else None
    if run.clean:
        counted_floor = per_step(scale * (judgement.counted_floor or 0), "bytes", step)
        if judgement.counted_floor and counted_floor != floor:
            floor = f"{counted_floor} in the heap, or {floor} elsewhere"
        return [Row("rate", f"no lasting growth above {floor}")]
    rows = []
    rising = [finding for finding in judgement.findings if finding.rate]
    if any(finding.amount is None and finding.unit == "bytes" for finding in rising):
        rate = judgement.growth
        interval = f"95% interval: {format_bytes(scale * rate.low)} to {format_bytes(scale * rate.high)}"
        rows.append(Row("rate", f"{per_step(scale * rate.value, 'bytes', step)} ({interval})"))
        holder = main_holder(run)
        has_ceiling = holder is not None and holder.limit is not None  # its own row says where that is
        if run.leaks and judgement.seconds_per_step and rate.value > 0 and not has_ceiling:
            in_a_day = format_bytes(rate.value / judgement.seconds_per_step * 24 * HOUR_S)
            in_a_million = f"{format_bytes(rate.value * 10**6)} in {counted(10**6, step.name)}"
            rows.append(Row("in a day", projected(f"{in_a_day} at this rate, or {in_a_million}", run)))
    if steps:
        state = "still growing" if rising else "undecided"
        rows.append(Row("run", f"{state} after {steps}; detection floor {floor}"))
    return rows


def _coverage(result: Result, judgement: Judgement) -> list[Row]:
    """What a run that found no leak has checked, and what it would have missed."""
    step = result.step
    processes = max((len(sample.seen) for sample in result.series.samples), default=1) if result.series else 1
    time_s = result.series.stepping_s if result.series else (judgement.seconds_per_step or 0) * result.steps
    covered = (
        f"{counted(result.steps, step.name)} over {format_duration(time_s)}, "
        f"in {counted(processes, 'process')}: memory, mappings, threads, descriptors and child processes"
    )
    rare = counted(max(1, result.steps // (2 * _FEWEST_SEEN_EVENTS)), step.name)
    counted_floor = per_step(judgement.counted_floor or judgement.floor or 0, "bytes", step)
    in_pages = _SMALLEST_SEEN_PAGES_BYTES / max(1, result.steps / 2)
    uncounted = per_step(max(judgement.floor or 0, in_pages), "bytes", step)
    too_small = f"one under {counted_floor}"
    if uncounted != counted_floor:
        too_small += f", or under {uncounted} if the library has an allocator of its own, as polars does"
    missed = (
        f"The run would miss a leak that starts later, or that happens less than once in {rare}. "
        f"It would miss {too_small}. It would also miss fewer than {_FEWEST_SEEN_EVENTS} leaked threads "
        "or file descriptors."
    )
    return [Row("covered", covered), Row("unseen", missed)]


def _explanation(run: Run, judgement: Judgement, advice: Advice) -> list[Row]:
    rows = [*cause_rows(run), *holder_rows(run), *site_rows(run), *handle_rows(run)]
    rows += [Row("cycle", line) for line in cycle_lines(run)]
    if isinstance(run, Watched):
        rows += [Row(*row) for row in peak_rows(run)]
    if grounds := grounds_text(run):
        rows.append(Row("evidence", grounds))
    if balance := balance_text(run):
        rows.append(Row("balance", balance))
    rows += [Row("note", note) for note in (*judgement.notes, *_traced(run).notes)]
    if run.clean and isinstance(run, Result):
        rows += _coverage(run, judgement)
    if remedy := to_do(run, advice):
        rows.append(Row("to do", remedy))
    if isinstance(run, Watched) and (warning := caveat(run)):
        rows.append(Row("caveat", warning))
    return rows
