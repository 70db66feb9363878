"""The summary of a run, as labelled rows. The terminal, the page and reports only lay these rows out."""

from typing import NamedTuple

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.results import describe, watched_text
from leakbench.results.describe import per_step
from leakbench.results.evidence import evidence_text
from leakbench.results.holder_text import (
    by_line,
    handles_text,
    holder_in_hours,
    holder_text,
    in_hours,
    site_text,
)
from leakbench.results.model import Failed, Result, Run, Watched
from leakbench.results.packages import local_code
from leakbench.terms import Cause, Verdict
from leakbench.units import HOUR_S, format_bytes, format_duration
from leakbench.verdict.model import Judgement
from leakbench.verdict.thresholds import FEWEST_EVENTS, PAGES_BYTES
from leakbench.wording import counted

_LOST = (
    "Nothing points to this memory, so no program can free it. Report it to the library that allocates it."
)
_STILL_HELD = (
    "Native code still points to this memory, so it belongs to an object that you keep or to a cache inside "
    "the library. If your loop reuses an object of that library, try creating a new one in each step. "
    "If that does not help, report it to the library."
)
_MOST_SHOWN = 3
_CAUSES_WITH_HOLDERS = (Cause.PYTHON_OBJECTS, Cause.HEAP, Cause.CUDA, Cause.CACHE)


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
        figures.insert(0, Row("watched", watched_text.length_text(run)))
    if run.judgement:
        figures += _figures(run, run.judgement)
        explanation += _explanation(run, run.judgement, advice)
    elif isinstance(run.outcome, Failed) and run.outcome.so_far:
        explanation += [Row("before", describe.finding_text(one, run)) for one in run.outcome.so_far.findings]
    if isinstance(run, Watched) and run.seconds_left is not None:
        limit = run.next_limit or "it reaches a limit"
        figures.append(Row("left", f"about {format_duration(run.seconds_left)} at this rate until {limit}"))
    if isinstance(run, Result):
        if run.expectation and run.verdict and run.verdict not in run.expectation.verdicts:
            explanation.append(Row("expected", describe.expectation_text(run)))
        explanation += _evidence(run)
        explanation += [Row("code", text) for text in local_code(run)]
    return Summary(figures, explanation)


def as_text(result: Result, name: str | None = None, advice: Advice = COMMAND_LINE) -> str:
    """The summary as plain text, for pytest's messages and the API."""
    summary = summarise(result, advice)
    rows = [f"  {label:<9}" + text.replace("\n", "\n" + " " * 11) for label, text in summary.rows]
    return "\n".join([f"{name or result.variant}: {describe.verdict_text(result)}", *rows])


def to_do(run: Run, advice: Advice = COMMAND_LINE) -> str:
    """The advice for whoever holds the memory, or else the remedy for its cause."""
    assert run.judgement and run.judgement.findings
    first = run.judgement.findings[0]
    holder = next((one for one in run.judgement.holders if one.accused == run.leaks), None)
    if holder and holder.advice and first.cause in _CAUSES_WITH_HOLDERS:
        return holder.advice
    if run.leaks and run.series and run.series.attached:
        restart = watched_text.RESTART_EXPLAINED
        return restart if first.cause is Cause.UNCOUNTED else f"{first.remedy} {restart}"
    if not run.leaks or first.cause is Cause.UNCOUNTED:
        return first.remedy
    if isinstance(run, Watched) and run.attribution is None:
        # No containers were counted, so growth of the heap could also be tensors in the user's own list.
        explain = watched_text.EXPLAIN
        return explain if first.cause in _CAUSES_WITH_HOLDERS else f"{first.remedy} {explain}"
    if isinstance(run, Watched):
        return f"{first.remedy} {watched_text.CHECK}" if first.unit == "bytes" else first.remedy
    if run.attribution is None:
        how_to_trace = advice.trace_memory if first.unit == "bytes" else advice.trace_handles
        return f"{first.remedy} {how_to_trace}".rstrip()
    if holder and first.unit == "bytes" and holder.kind == "lost":
        return _LOST
    sites = run.attribution.sites
    return _STILL_HELD if first.unit == "bytes" and sites and sites[0].lost is False else first.remedy


def _evidence(result: Result) -> list[Row]:
    if not result.evidence:
        return []
    missing, unchecked = map(evidence_text, result.compared_evidence)
    if missing:
        return [Row("expected", f"{missing}. The case expects this, but this run did not find it.")]
    if unchecked:
        return [Row("evidence", f"{unchecked}. The case expects this, but this run could not check it.")]
    return [Row("evidence", f"{evidence_text(result.evidence)}, as the case records")]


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
    if any(one.rate and one.amount is None and one.unit == "bytes" for one in judgement.findings):
        rate = judgement.growth
        interval = f"95% interval: {format_bytes(scale * rate.low)} to {format_bytes(scale * rate.high)}"
        rows.append(Row("rate", f"{per_step(scale * rate.value, 'bytes', step)} ({interval})"))
        if run.leaks and judgement.seconds_per_step and rate.value > 0:
            in_a_day, in_a_million = rate.value / judgement.seconds_per_step * 24 * HOUR_S, rate.value * 1e6
            text = f"{format_bytes(in_a_day)} at this rate, or {format_bytes(in_a_million)}"
            rows.append(Row("in a day", f"{text} in {counted(10**6, step.name)}"))
    if steps:
        state = "still growing" if any(one.rate for one in judgement.findings) else "undecided"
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
    rare = counted(max(1, result.steps // (2 * FEWEST_EVENTS)), step.name)
    counted_floor = per_step(judgement.counted_floor or judgement.floor or 0, "bytes", step)
    uncounted = per_step(max(judgement.floor or 0, PAGES_BYTES / max(1, result.steps / 2)), "bytes", step)
    missed = (
        f"The run would miss a leak that starts later, or that happens less than once in {rare}. "
        f"It would miss one under {counted_floor}, or under {uncounted} if the library has an allocator "
        f"of its own, as polars does. It would also miss fewer than {FEWEST_EVENTS} leaked threads or "
        "file descriptors."
    )
    return [Row("covered", covered), Row("unseen", missed)]


def _explanation(run: Run, judgement: Judgement, advice: Advice) -> list[Row]:
    rows = [Row("cause", describe.finding_text(first, run)) for first in judgement.findings[:1]]
    rows += [
        Row("also", f"{one.verdict}, {describe.finding_text(one, run)}") for one in judgement.findings[1:]
    ]
    found, step = run.attribution, describe.unit_of(run)[0]
    holders = sorted(judgement.holders, key=lambda one: not one.accused)[:_MOST_SHOWN]
    if isinstance(run, Watched):
        found, holders = found and in_hours(found), list(map(holder_in_hours, holders))
    rows += [Row("held by", holder_text(one, step, "each entry: ")) for one in holders]
    if found:
        rows += [Row("made at", site_text(site, step)) for site in by_line(found.sites)[:_MOST_SHOWN]]
        rows += [Row("started", text) for text in handles_text(found)]
    rows += [Row("note", note) for note in (*judgement.notes, *(found.notes if found else ()))]
    if run.clean and isinstance(run, Result):
        rows += _coverage(run, judgement)
    if judgement.verdict is Verdict.INCONCLUSIVE:
        remedy = watched_text.if_undecided(run) if isinstance(run, Watched) else advice.if_undecided
        rows.append(Row("to do", remedy))
    elif judgement.findings:
        rows.append(Row("to do", to_do(run, advice)))
    if isinstance(run, Watched) and (caveat := watched_text.caveat(run)):
        rows.append(Row("caveat", caveat))
    return rows
