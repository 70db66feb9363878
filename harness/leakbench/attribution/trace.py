"""Runs the tracing pass in a stack: with memray if it can be had, and else with tracemalloc."""

import marshal
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from leakbench.attribution.growth import find_growth, jumping_pace
from leakbench.attribution.records import Record, native_frames
from leakbench.errors import LeakbenchError
from leakbench.measure.failures import Returned
from leakbench.measure.series import Ending, Series
from leakbench.measure.session import Launch, Session, start
from leakbench.results.attribution import Attribution
from leakbench.stacks import Stack, with_tools
from leakbench.terms import Cause
from leakbench.units import MIB
from leakbench.verdict.model import Judgement
from leakbench.verdict.thresholds import LEAST_SHARE
from leakbench.wording import Progress

WINDOWS = 4
SETTLE_S = 0.2  # for workers to finish what they prefetch
ANSWER_PATIENCE_S, RECORD_PATIENCE_S = 15, 120
CAPTURE_LIMIT_BYTES = 128 * MIB  # for the warm-up; the windows write about as much again
STEPPING_S = 30
PATIENCE_S = 240  # beyond what the measurement took: a pass that hangs must not hold up the report
FEWEST_STEPS = 8
# Traced sizes lack the allocator's overhead, so honest ones add up to no more than was measured.
EXCESS, EXCESS_BYTES = 1.1, 64
_FAILURES = (LeakbenchError, OSError, msgspec.ValidationError)
_ENVIRONMENT = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own pool would hide its buffers from memray
    "DEBUGINFOD_URLS": "",  # memray would download symbols
}
# Freed memory is overwritten at once, or the pointers left in it would make lost blocks look kept.
_FOR_A_PROOF = {
    "PYTHONMALLOC": "malloc",
    "GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}
PROOF_CAPTURE_BYTES = 4 * MIB  # each of its records is read in Python
# Stale pointers in stacks and free lists pin a few blocks, so quick steps go on until those are a small part.
PROOF_WINDOWS, PROOF_S = 4, 2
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
    in_jumps: bool = False  # the leak need not come in every window
    proof: bool = False  # find out whether anything points to what survives
    stepping_s: float = STEPPING_S


def plan_for(series: Series, judgement: Judgement) -> Plan:
    """As many steps as the measurement took, so that a cache which filled in it fills here too."""
    signals = {finding.signal for finding in judgement.leaks}
    return Plan(
        steps=max(FEWEST_STEPS, series.steps // (2 if series.ending is Ending.MAX_MEMORY else 1)),
        allocations="processes" not in signals,  # each leaked process would write a capture
        proof=any(holder.kind == "native" for holder in judgement.holders),
        small_objects=judgement.cause is not Cause.HEAP or not signals <= {"heap", "threads"},
        bytes_per_step=judgement.growth.value if judgement.leaks and judgement.growth else None,
        in_jumps=judgement.in_jumps,
        # A leak that comes now and then must come in each window.
        stepping_s=max(STEPPING_S, 2 * series.stepping_s * judgement.in_jumps),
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
        return Attribution(notes=(f"Tracing failed ({error}), so no line is named.",))
    if not plan.in_jumps and _exceeds_measurement(found, plan):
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
        **(_FOR_A_PROOF if plan.proof and tool == "memray" else {}),
        "LEAKBENCH_TRACE": tool,
        "LEAKBENCH_TRACE_TOOLS": str(tools or os.devnull),
    }
    timeout_s = min(launch.timeout_s, PATIENCE_S + plan.stepping_s)
    with start(structs.replace(launch, env=env, timeout_s=timeout_s)) as session:
        _warm_up(session, plan, min(plan.stepping_s, timeout_s / 3) / 2)
        window = max(1, session.steps // WINDOWS)
        marks = [session.steps + index * window for index in range(WINDOWS + 1)]
        for mark in marks:
            session.step(mark - session.steps)
            session.pause(SETTLE_S)
            session.ask("trace_mark", ANSWER_PATIENCE_S)
        shares = _lost_shares(session, window) if plan.proof and plan.allocations else {}
        replies = session.ask("trace_end", RECORD_PATIENCE_S)
        notes = ("A worker could not be traced, so its lines are missing.",) if session.agents.late else ()
        with suppress(LeakbenchError):  # the measurement has reported any fault in it
            session.clean_up()
    # Only now, when no worker is left to go on leaking meanwhile.
    records = []
    for pid, reply in replies.items():
        for site in reply.get("sites", ()):
            site["lost_share"] = shares.get(pid, {}).get(_stack_key(site["python"], site["native"]))
        own = {"main": pid == session.tree.main, "own_folder": str(launch.target.file.parent)}
        records.append(msgspec.convert(reply | own, Record))
    refusals = dict.fromkeys(one.no_history for one in records if one.no_history)
    unrecorded = (f"PyTorch did not record the lines that allocate GPU memory: {why}." for why in refusals)
    found = find_growth(records, marks)
    steady = sum(site.bytes_per_step for site in found.sites)
    if plan.in_jumps and steady < LEAST_SHARE * (plan.bytes_per_step or 0):
        found = structs.replace(found, sites=find_growth(records, marks, jumping_pace).sites)
    return structs.replace(found, notes=(*notes, *unrecorded))


def _lost_shares(session: Session, window: int) -> dict[int, dict[object, float]]:
    """Traces a few more steps. Gives the share of what survives that is lost, by process and call stack."""
    import numpy as np

    from leakbench.attribution.lost import lost_blocks

    folder, first = session.contained.scratch, session.steps
    session.ask("proof_begin", ANSWER_PATIENCE_S, folder=str(folder))
    deadline_s = session.elapsed_s + PROOF_S
    with suppress(Returned):
        while (done := session.steps - first) < (
            PROOF_WINDOWS if session.elapsed_s < deadline_s else 1
        ) * window:
            session.step(min(max(1, done), window))
            if any(file.stat().st_blocks * 512 > PROOF_CAPTURE_BYTES for file in folder.glob("*.proof")):
                break
    session.pause(SETTLE_S)
    shares: dict[int, dict[object, float]] = {}
    for pid, reply in session.ask("proof_end", RECORD_PATIENCE_S).items():
        # The system may not let one process read another.
        with suppress(OSError, EOFError, ValueError):
            if not reply:
                continue
            blocks, links, stacks = marshal.loads(Path(reply).read_bytes())
            starts, sizes, sites = np.frombuffer(blocks, np.uint64).reshape(-1, 3).T
            if len(starts):
                lost = lost_blocks(pid, starts, sizes, np.sort(np.frombuffer(links, np.uint64)))
                totals: dict[object, Any] = defaultdict(lambda: np.zeros(2))
                sums = (np.bincount(sites.astype(int), sizes * weight) for weight in (lost, 1.0))
                for stack, *pair in zip(stacks, *sums, strict=True):
                    totals[_stack_key(*stack)] += pair
                shares[pid] = {key: float(part / whole) for key, (part, whole) in totals.items() if whole}
    return shares


def _stack_key(python: Any, native: Any) -> object:
    return tuple(map(tuple, python)), native_frames(tuple(map(tuple, native)))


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
