"""Runs the tracing pass in a stack: with memray if it can be had, and else with tracemalloc."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from leakbench.attribution.growth import find_growth
from leakbench.attribution.model import Attribution
from leakbench.attribution.records import Record
from leakbench.errors import LeakbenchError
from leakbench.measure.series import Ending
from leakbench.measure.session import Launch, Session, start
from leakbench.results import Result
from leakbench.stacks import Stack, with_tools
from leakbench.terms import Verdict
from leakbench.units import GIB
from leakbench.wording import Progress

WINDOWS = 4
SETTLE_S = 0.2  # for workers to finish what they prefetch
ANSWER_PATIENCE_S, RECORD_PATIENCE_S = 15, 120
CAPTURE_LIMIT_BYTES = GIB  # for the warm-up; the windows write about as much again
STEPPING_BUDGET_S = 40
PATIENCE_S = 240  # beyond what the measurement took: a pass that hangs must not hold up the report
FEWEST_STEPS = 8
# Traced sizes lack the allocator's overhead, so honest ones add up to no more than was measured.
EXCESS, EXCESS_BYTES = 1.1, 64
_FAILURES = (LeakbenchError, OSError, msgspec.ValidationError)
_ENVIRONMENT = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own pool would hide its buffers from memray
    "DEBUGINFOD_URLS": "",  # memray would download symbols
}
_TRACEMALLOC_MISSES = (
    "tracemalloc stood in for it, which gives no native frames and sees only memory taken through Python's "
    "allocators, not what a C library takes from malloc."
)


class Plan(Struct, frozen=True, kw_only=True):
    steps: int
    allocations: bool = True
    small_objects: bool = True  # tracing Python's own allocator as well is several times slower
    set_up: bool = False  # so is tracing imports and compilation
    bytes_per_step: float | None = None  # as measured
    duration_s: float = 0  # of the measurement


def plan_for(result: Result) -> Plan:
    """As many steps as the measurement took, so that a cache which filled in it fills here too."""
    assert result.judgement and result.series
    signals = {finding.signal for finding in result.judgement.findings if finding.verdict is Verdict.LEAK}
    steps = result.series.steps // (2 if result.series.ending is Ending.MAX_MEMORY else 1)
    return Plan(
        steps=max(FEWEST_STEPS, steps),
        allocations="processes" not in signals,  # each leaked process would write a capture
        small_objects=not signals <= {"heap", "threads"},
        bytes_per_step=result.bytes_per_step,
        duration_s=result.duration_s,
    )


def attribute(launch: Launch, stack: Stack, plan: Plan, progress: Progress) -> Attribution:
    """A failure is a note in the answer, never an exception."""
    tools, memray, no_memray = None, True, "it cannot be imported in this stack."
    if plan.allocations:
        try:
            tools = with_tools(stack, ["memray"], progress)
        except LeakbenchError as error:
            no_memray = str(error)  # the interpreter may still have one of its own
    progress("tracing where it leaks")
    try:
        try:
            found = _trace(launch, plan, tools, memray)
        except _FAILURES as error:
            memray, no_memray = False, f"the workload did not finish under it ({error})."
            progress("tracing again without memray")
            found = _trace(launch, plan, tools, memray)
    except _FAILURES as error:
        return Attribution(notes=(f"The tracing pass failed ({error}), so no culprit is named.",))
    if _exceeds_measurement(found, plan):
        # A cache that filled during set-up seems to grow as it turns over, unless its filling is seen too.
        progress("tracing again, set-up included")
        with suppress(*_FAILURES):
            found = _trace(launch, structs.replace(plan, set_up=True), tools, memray)
    if found.tool and "tracemalloc" in found.tool:
        note = f"memray was not used: {no_memray} {_TRACEMALLOC_MISSES}"
        return structs.replace(found, notes=(note, *found.notes))
    return found


def _exceeds_measurement(found: Attribution, plan: Plan) -> bool:
    traced = sum(site.bytes_per_step for site in found.sites)
    return plan.bytes_per_step is not None and traced > EXCESS * max(plan.bytes_per_step, 0) + EXCESS_BYTES


def _trace(launch: Launch, plan: Plan, tools: Path | None, memray: bool) -> Attribution:
    """The first half of the steps is traced but not judged, so that a cache has time to fill and turn over.

    The second half is cut into equal windows, with a mark at each end.
    """
    tool = "memray" if memray and plan.allocations else "tracemalloc"
    env = {
        **launch.env,
        **_ENVIRONMENT,
        "LEAKBENCH_TRACE": tool,
        "LEAKBENCH_TRACE_TOOLS": str(tools or os.devnull),
    }
    timeout_s = min(launch.timeout_s, PATIENCE_S + plan.duration_s)
    with start(structs.replace(launch, env=env, timeout_s=timeout_s)) as session:
        _warm_up(session, plan, min(STEPPING_BUDGET_S, timeout_s / 3) / 2)
        window = max(1, session.steps // WINDOWS)
        marks = [session.steps + index * window for index in range(WINDOWS + 1)]
        for mark in marks:
            session.step(mark - session.steps)
            session.pause(SETTLE_S)
            session.ask("trace_mark", ANSWER_PATIENCE_S)
        replies = session.ask("trace_end", RECORD_PATIENCE_S)
        notes = ("A worker could not be traced, so its sites are missing.",) if session.agents.late else ()
        with suppress(LeakbenchError):  # the measurement has reported any fault in it
            session.clean_up()
    # Only now, when no worker is left to go on leaking meanwhile.
    records = [
        msgspec.convert(reply | {"main": pid == session.tree.main}, Record) for pid, reply in replies.items()
    ]
    return structs.replace(find_growth(records, marks), notes=notes)


def _warm_up(session: Session, plan: Plan, seconds: float) -> None:
    folder = session.contained.scratch

    def begin() -> None:
        if plan.allocations:
            session.ask(
                "trace_begin", ANSWER_PATIENCE_S, folder=str(folder), small_objects=plan.small_objects
            )

    if plan.set_up:
        begin()
    session.step(1)
    deadline_s = session.elapsed_s + seconds
    while session.steps < plan.steps // 2 and (session.steps < WINDOWS or session.elapsed_s < deadline_s):
        if sum(file.stat().st_size for file in folder.glob("*.capture")) > CAPTURE_LIMIT_BYTES:
            break
        begin()  # again and again, because workers may start late
        session.step(min(session.steps, 64, plan.steps // 2 - session.steps), deadline_s - session.elapsed_s)
    begin()
