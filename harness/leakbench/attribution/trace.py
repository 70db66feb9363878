"""Runs the tracing pass in a stack: with memray if it can be had, and else with tracemalloc."""

import ast
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from leakbench.attribution.idle_clock import IdleClock, load_per_core
from leakbench.attribution.observing import ANSWER_PATIENCE_S, FAILURES, WINDOWS, BeginTrace, observe
from leakbench.attribution.plan import EXCESS, EXCESS_BYTES, Plan, exceeds_measurement
from leakbench.errors import LeakbenchError
from leakbench.measure.protocol import Request
from leakbench.measure.session import Launch, Session, start
from leakbench.model.attribution import Attribution, Site, costliest_first
from leakbench.stacks import Stack, with_tools
from leakbench.text import trace_notes
from leakbench.units import MIB
from leakbench.wording import Progress

CAPTURE_LIMIT_BYTES = 128 * MIB  # for the warm-up; the windows write about as much again
PATIENCE_S = 240  # beyond what the measurement took: a pass that hangs must not hold up the report
_WARM_UP_SHARE = 1 / 6  # of the timeout: the windows, the proof and the exact trace must fit in too
_ENVIRONMENT = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own pool would hide its buffers from memray
    "DEBUGINFOD_URLS": "",  # memray would download symbols
}
# Freed memory is overwritten at once, or the pointers left in it would make lost blocks look kept.
_OVERWRITE_FREED = {
    "GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
}
_OBJECTS_FROM_MALLOC = {"PYTHONMALLOC": "malloc"}
_ASKING_PATIENCE_S = 60
# Without free lists Python is slow. The windows get the first of these times, or the second if the leak comes
# only now and then. The third is for all steps, however few.
_EXACT_S, _EXACT_IN_JUMPS_S, _EXACT_PATIENCE_S = 1, 15, 45
_EXACT_PROOF_STEPS = 12  # a stale pointer can pin a few blocks, which must stay a small part
_EXACT_LEAST_SHARE = 0.7  # of the bytes that were traced first, or it has missed a part of the leak


class _BeginWithoutFreeLists(Request[None], frozen=True):
    handler = "trace_without_free_lists"
    folder: str
    seconds: float


def imported_by_tests(files: Iterable[Path]) -> tuple[str, ...]:
    """The top-level names that these files import, or any conftest.py above them."""
    paths = set(files)
    paths |= {folder / "conftest.py" for file in paths for folder in file.parents}
    return tuple(sorted({name.partition(".")[0] for path in paths for name in _imports(path)}))


def _imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # it is not there, is a doctest's text, or needs a newer Python
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def attribute(launch: Launch, stack: Stack, plan: Plan, progress: Progress) -> Attribution:
    """A failure is a note in the answer, never an exception."""
    tools, memray = None, True
    not_installed: Exception | None = None
    not_finished: Exception | None = None
    if plan.allocations:
        try:
            tools = with_tools(stack, ["memray"], progress)
        except LeakbenchError as error:
            not_installed = error  # the interpreter may still have one of its own
    progress("tracing where it leaks")
    try:
        try:
            found = _trace(launch, plan, tools, memray)
        except FAILURES as error:
            memray, not_finished = False, error
            progress("tracing again without memray")
            found = _trace(launch, plan, tools, memray)
    except FAILURES as error:
        return Attribution(notes=(trace_notes.failed(error),))
    if not plan.in_jumps and exceeds_measurement(found, plan):
        # A cache that filled during set-up seems to grow as it turns over, unless its filling is seen too.
        progress("tracing again, set-up included")
        with suppress(*FAILURES):
            found = _trace(launch, structs.replace(plan, set_up=True), tools, memray)
    if found.tool and "tracemalloc" in found.tool:
        note = trace_notes.without_memray(not_installed, not_finished)
        return structs.replace(found, notes=(note, *found.notes))
    return found


def _trace(launch: Launch, plan: Plan, tools: Path | None, memray: bool) -> Attribution:
    """The first half of the steps is traced but not judged, so that a cache has time to fill and turn over.

    The second half is cut into equal windows, with a mark at each end.
    """
    with_memray = memray and plan.allocations
    env = {
        **launch.env,
        **_ENVIRONMENT,
        **(_environment_for_a_proof(launch) if plan.proof and with_memray else {}),
        # The folder with memray. If it is empty, tracemalloc is used.
        "LEAKBENCH_TRACE": str(tools or os.devnull) if with_memray else "",
    }
    load = load_per_core()
    timeout_s = min(launch.timeout_s, load * (PATIENCE_S + plan.stepping_s))
    with start(structs.replace(launch, env=env, timeout_s=timeout_s)) as session:
        slowdown = _warm_up(session, plan, _WARM_UP_SHARE * timeout_s)
        window = max(1, session.steps // WINDOWS)
        found, records = observe(session, launch, plan, window, window)
        if plan.exact and found.tool == "memray" and _may_be_of_objects(found, plan):
            found = _without_free_lists(session, launch, plan, window, found, max(load, slowdown))
        with suppress(LeakbenchError):  # the measurement has reported any fault in it
            session.clean_up()
    if launch.target.pytest_arguments is None:
        return found
    test_files = [Path(file) for record in records for file in record.test_files or ()]
    return structs.replace(found, imported=imported_by_tests([launch.target.file, *test_files]))


def _environment_for_a_proof(launch: Launch) -> dict[str, str]:
    """A free-threaded Python refuses to start with any allocator but its own."""
    environment = {**os.environ, **launch.env}
    try:
        question = [str(launch.python), "-I", "-S", "-c", "import sys; print(sys.abiflags)"]
        answer = subprocess.run(question, env=environment, capture_output=True, timeout=_ASKING_PATIENCE_S)
    except subprocess.TimeoutExpired:
        return _OVERWRITE_FREED
    return _OVERWRITE_FREED if b"t" in answer.stdout else _OVERWRITE_FREED | _OBJECTS_FROM_MALLOC


def _may_be_of_objects(found: Attribution, plan: Plan) -> bool:
    """Free lists can also scatter a leak over so many call stacks that none is seen to grow."""
    if not found.sites:
        return plan.small_objects and bool(plan.bytes_per_step)
    sites = [site for site in (*found.sites, *found.minor_sites) if not site.gpu]
    return any(not site.native or site.native[0].standard for site in sites)


def _without_free_lists(
    session: Session, launch: Launch, plan: Plan, window: int, first: Attribution, slowdown: float
) -> Attribution:
    """Traces a few slow steps, whose call stacks replace the first ones if they show the same growth."""
    doubted = structs.replace(first, notes=(*first.notes, trace_notes.MAY_BE_REUSED))
    folder = str(session.contained.scratch)
    try:
        patience_s = slowdown * _EXACT_PATIENCE_S
        session.ask(_BeginWithoutFreeLists(folder, seconds=patience_s), ANSWER_PATIENCE_S)
        clock = IdleClock(session.tree.pids)
        session.step(1)
        step_s = clock.seconds()
        if step_s * 2 * WINDOWS > _EXACT_PATIENCE_S:  # the windows, and as long for the rest
            return doubted
        affordable = int((_EXACT_IN_JUMPS_S if plan.in_jumps else _EXACT_S) / WINDOWS / step_s)
        window = max(1, min(window, affordable))
        proof_steps = max(window, min(_EXACT_PROOF_STEPS, int(_EXACT_PATIENCE_S / WINDOWS / step_s)))
        exact, records = observe(session, launch, plan, window, proof_steps)
    except FAILURES:
        return doubted
    if not all(record.without_free_lists for record in records if record.main):
        return doubted
    if _shows_the_same_growth(exact, first, plan):
        sites = [*exact.sites, *(site for site in first.sites if site.gpu)]
        return _with_sites(first, sites, exact.minor_sites)
    # In so short a trace, a full cache that turns over seems to grow. That leaves lost memory alone.
    exact_lost = [site for site in exact.sites if site.lost]
    first_lost = [site for site in first.sites if site.lost]
    if exact_lost and _traced(exact_lost) >= _EXACT_LEAST_SHARE * _traced(first_lost):
        sites = [*exact_lost, *(site for site in first.sites if not site.lost)]
        return _with_sites(first, sites, [site for site in exact.minor_sites if site.lost])
    return doubted


def _shows_the_same_growth(exact: Attribution, first: Attribution, plan: Plan) -> bool:
    expected = max(_traced(first.sites), plan.bytes_per_step or 0)
    if any(site.lost for site in first.sites) and not any(site.lost for site in exact.sites):
        return False  # a proof is worth more than a line
    least = _EXACT_LEAST_SHARE * _traced(first.sites)
    return least <= _traced(exact.sites) <= EXCESS * expected + EXCESS_BYTES


def _traced(sites: Iterable[Site]) -> float:
    return sum(site.bytes_per_step for site in sites if not site.gpu)


def _with_sites(found: Attribution, sites: Iterable[Site], minor_sites: Iterable[Site]) -> Attribution:
    return structs.replace(found, sites=costliest_first(sites), minor_sites=tuple(minor_sites))


def _warm_up(session: Session, plan: Plan, patience_s: float) -> float:
    """Runs the first half of the steps. Returns how many times longer they took than on an idle machine."""
    folder = session.contained.scratch

    def begin() -> None:
        if plan.allocations:
            session.ask(BeginTrace(str(folder), plan.small_objects), ANSWER_PATIENCE_S)

    if plan.set_up:
        begin()
    session.step(1)
    clock, deadline_s = IdleClock(session.tree.pids), session.elapsed_s + patience_s
    while session.steps < plan.steps // 2:
        left_s = min(plan.stepping_s / 2 - clock.seconds(), deadline_s - session.elapsed_s)
        if left_s <= 0 and session.steps >= WINDOWS:
            break
        if sum(file.stat().st_size for file in folder.glob("*.capture")) > CAPTURE_LIMIT_BYTES:
            break
        begin()  # again and again, because workers may start late
        session.step(min(session.steps, 64, plan.steps // 2 - session.steps), left_s)
    begin()
    return clock.slowdown()
