"""Traces a few more steps in the run that was just measured, which saves repeating its imports and its steps.

That is enough to confirm what a case states. It cannot contradict it: the run lacks the settings that make
a proof sharp, and its caches were filled before tracing began.
"""

from pathlib import Path

from msgspec import structs

from leakbench.attribution.idle_clock import load_per_core
from leakbench.attribution.observing import ANSWER_PATIENCE_S, BeginTrace, observe
from leakbench.attribution.plan import Plan
from leakbench.measure.protocol import Request
from leakbench.measure.session import Launch, Session
from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Judgement
from leakbench.model.pools import MALLOC, POOLS
from leakbench.model.series import Ending, Series
from leakbench.units import MIB

# A window has this share of the measured steps, within these limits. A loader prefetches fewer than 16.
_WINDOW_SHARE, _FEWEST_WINDOW_STEPS, _MOST_WINDOW_STEPS = 1 / 128, 2, 16
_PROOF_BYTES = MIB
_PATIENCE_S = 60
# memray does not see inside these, unless a setting hands their work to malloc before the run starts.
_HIDDEN_POOLS = {pool.live for pool in POOLS if pool.module and pool is not MALLOC}


class _LoadTracer(Request[None], frozen=True):
    handler = "trace_load"
    tools: str | None  # the folder with memray, if allocations are to be traced


def can_trace_in_place(series: Series, judgement: Judgement) -> bool:
    """Whether a few traced steps could show this leak. A worker that starts during them is not traced."""
    later = series.samples[len(series.samples) // 2 :]
    has_the_same_processes = all(sample.seen.keys() == later[0].seen.keys() for sample in later)
    is_seen_by_memray = not any(leak.signal in _HIDDEN_POOLS for leak in judgement.leaks)
    has_room = series.ending in (Ending.STEPS, Ending.TIME_BUDGET)  # no limit on growth was reached
    is_steady = bool(judgement.leaks) and not judgement.in_jumps
    return has_the_same_processes and is_seen_by_memray and has_room and is_steady


def trace_in_place(
    session: Session, launch: Launch, plan: Plan, judgement: Judgement, tools: Path | None
) -> Attribution:
    """It traces only the processes that leak."""
    leaking = {name for leak in judgement.leaks for name in leak.processes.parents}
    pids = [pid for pid in session.tree.pids() if session.tree.process(pid).name in leaking] or None
    window = min(max(_FEWEST_WINDOW_STEPS, round(_WINDOW_SHARE * plan.steps)), _MOST_WINDOW_STEPS)
    plan = structs.replace(plan, proof_bytes=_PROOF_BYTES, patient=False)
    with session.for_at_most(load_per_core() * _PATIENCE_S):
        session.ask(_LoadTracer(str(tools) if tools else None), ANSWER_PATIENCE_S, pids)
        if plan.allocations:
            session.ask(
                BeginTrace(str(session.contained.scratch), plan.small_objects), ANSWER_PATIENCE_S, pids
            )
        session.step(window)  # whatever is in flight is then replaced by blocks that were traced
        found, _ = observe(session, launch, plan, window, window, pids)
    return found
