"""Runs the tracing pass in a stack: with memray if it can be had, and else with tracemalloc."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from leakbench.attribution.growth import find_growth
from leakbench.attribution.model import Attribution
from leakbench.attribution.records import Record
from leakbench.catalog import Target
from leakbench.errors import LeakbenchError
from leakbench.measure import containment
from leakbench.measure.failures import describe_exit
from leakbench.measure.series import Ending
from leakbench.progress import Progress
from leakbench.results import Result
from leakbench.stacks import Stack, with_tools
from leakbench.terms import Verdict

STEPPING_BUDGET_S = 40
PATIENCE_S = 240  # beyond what the measurement took: a pass that hangs must not hold up the report
FEWEST_STEPS = 8
# Traced sizes lack the allocator's overhead, so honest ones add up to no more than was measured.
EXCESS, EXCESS_BYTES = 1.1, 64
_FAILURES = (LeakbenchError, OSError, msgspec.DecodeError)
_INSIDE = Path(__file__).with_name("inside")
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
    timeout_s: float = 600
    max_memory_bytes: int | None = None
    cwd: Path | None = None


def plan_for(result: Result, timeout_s: float, max_memory_bytes: int | None) -> Plan:
    """As many steps as the measurement took, so that a cache which filled in it fills here too."""
    assert result.judgement and result.series
    signals = {finding.signal for finding in result.judgement.findings if finding.verdict is Verdict.LEAK}
    steps = result.series.steps // (2 if result.series.ending is Ending.MAX_MEMORY else 1)
    return Plan(
        steps=max(FEWEST_STEPS, steps),
        allocations="processes" not in signals,  # each leaked process would write a capture
        small_objects=not signals <= {"heap", "threads"},
        bytes_per_step=result.bytes_per_step,
        timeout_s=min(timeout_s, PATIENCE_S + (result.duration_s or 0)),
        max_memory_bytes=max_memory_bytes,
    )


def attribute(target: Target, stack: Stack, plan: Plan, progress: Progress) -> Attribution:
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
            found = _trace(target, stack, plan, tools, memray)
        except _FAILURES as error:
            memray, no_memray = False, f"the workload did not finish under it ({error})."
            progress("tracing again without memray")
            found = _trace(target, stack, plan, tools, memray)
    except _FAILURES as error:
        return Attribution(notes=(f"The tracing pass failed ({error}), so no culprit is named.",))
    if _exceeds_measurement(found, plan):
        # A cache that filled during set-up seems to grow as it turns over, unless its filling is seen too.
        progress("tracing again, set-up included")
        with suppress(*_FAILURES):
            found = _trace(target, stack, structs.replace(plan, set_up=True), tools, memray)
    if found.tool and "tracemalloc" in found.tool:
        note = f"memray was not used: {no_memray} {_TRACEMALLOC_MISSES}"
        return structs.replace(found, notes=(note, *found.notes))
    return found


def _exceeds_measurement(found: Attribution, plan: Plan) -> bool:
    traced = sum(site.bytes_per_step for site in found.sites)
    return plan.bytes_per_step is not None and traced > EXCESS * max(plan.bytes_per_step, 0) + EXCESS_BYTES


def _trace(target: Target, stack: Stack, plan: Plan, tools: Path | None, memray: bool) -> Attribution:
    with containment.contain(plan.cwd) as contained:
        folder = contained.scratch / "trace"
        folder.mkdir()
        (folder / "sitecustomize.py").write_text("import leakbench_agent\n\nleakbench_agent.join()\n")
        (folder / "order").symlink_to("0 wait")
        settings = {
            "folder": str(folder),
            "loader": str(containment.INSIDE),
            "memray": memray and plan.allocations,
            "set_up": plan.set_up,
            "tools": tools and str(tools),
            "allocations": plan.allocations,
            "small_objects": plan.small_objects,
        }
        env = containment.workload_environment(stack.env | target.env, target.device) | _ENVIRONMENT
        env["LEAKBENCH_TRACE"] = msgspec.json.encode(settings).decode()
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), str(_INSIDE), env.get("PYTHONPATH")]))
        seconds = min(STEPPING_BUDGET_S, plan.timeout_s / 3)
        arguments = [target.file, target.function, target.device, plan.steps, seconds]
        command = [stack.python, _INSIDE / "leakbench_trace.py", *arguments]
        returncode = contained.run(list(map(str, command)), env, plan.timeout_s, plan.max_memory_bytes)
        if not (folder / "marks.json").exists():
            last_words = "".join(f": {line[:300]}" for line in contained.stop().strip().splitlines()[-1:])
            raise LeakbenchError(f"it {describe_exit(returncode)}{last_words}")
        marks = (folder / "marks.json").read_bytes()
        records = [path.read_bytes() for path in sorted(folder.glob("*.record"))]
        silent = any(folder.glob("*.silent"))
    # Only now, when no worker is left to go on leaking meanwhile.
    found = find_growth(
        [msgspec.json.decode(record, type=Record) for record in records],
        msgspec.json.decode(marks, type=list[int]),
    )
    notes = ("A worker could not be traced, so its sites are missing.",) if silent else ()
    return structs.replace(found, notes=notes)
