"""Steps a workload that is being traced through equal windows, and collects what grew in each."""

from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import structs

from leakbench.attribution.growth import find_growth, jumping_pace
from leakbench.attribution.plan import Plan
from leakbench.attribution.records import Fate, Record, stack_key
from leakbench.errors import LeakbenchError
from leakbench.measure.protocol import Request
from leakbench.measure.session import Launch, Session
from leakbench.measure.settling import await_idle
from leakbench.model.attribution import Attribution
from leakbench.text import trace_notes

WINDOWS = 4
SETTLE_S = 0.2  # for workers to finish what they prefetch
ANSWER_PATIENCE_S, RECORD_PATIENCE_S = 15, 120
FAILURES = (LeakbenchError, OSError, msgspec.ValidationError)
# If the call stacks that grow in every window explain less of a leak than this, those that jump are sought.
_STEADY_SHARE = 0.3


class BeginTrace(Request[None], frozen=True):
    handler = "trace_begin"
    folder: str
    small_objects: bool


class _Mark(Request[None], frozen=True):
    handler = "trace_mark"


class _EndTrace(Request[Record], frozen=True):
    handler = "trace_end"


class _BeginProof(Request[None], frozen=True):
    handler = "proof_begin"
    folder: str


class _EndProof(Request[str | None], frozen=True):
    """The reply is the file that lists the surviving blocks."""

    handler = "proof_end"
    with_keepers: bool


def observe(
    session: Session,
    launch: Launch,
    plan: Plan,
    window: int,
    proof_steps: int,
    only: Collection[int] | None = None,
) -> tuple[Attribution, list[Record]]:
    """`only` has the pids that are being traced, if not all are."""
    marks = [session.steps + index * window for index in range(WINDOWS + 1)]
    for mark in marks:
        session.step(mark - session.steps)
        _settle(session, plan)
        session.ask(_Mark(), ANSWER_PATIENCE_S, only)
    fates = _fates(session, plan, proof_steps, only) if plan.proof and plan.allocations else {}
    records = []
    for pid, record in session.ask(_EndTrace(), RECORD_PATIENCE_S, only).items():
        own_fates = fates.get(pid) or {}
        sites = tuple(
            structs.replace(site, fate=own_fates.get(stack_key(site.python, site.native)))
            for site in record.sites
        )
        is_main, own_folder = pid == session.tree.main, str(launch.target.file.parent)
        records.append(structs.replace(record, sites=sites, main=is_main, own_folder=own_folder))
    notes = [trace_notes.WORKER_NOT_TRACED] if session.agents.late else []
    if None in fates.values():
        notes.append(trace_notes.NO_PROOF)
    for why in dict.fromkeys(record.no_history for record in records if record.no_history):
        notes.append(trace_notes.no_gpu_history(why))
    found = find_growth(records, marks)
    steady = sum(site.bytes_per_step for site in found.sites)
    if plan.in_jumps and steady < _STEADY_SHARE * (plan.bytes_per_step or 0):
        found = structs.replace(found, sites=find_growth(records, marks, jumping_pace).sites)
    return structs.replace(found, notes=tuple(notes)), records


def _fates(
    session: Session, plan: Plan, least_steps: int, only: Collection[int] | None
) -> dict[int, dict[object, Fate] | None]:
    """By process and call stack. A process whose memory could not be searched has None."""
    from leakbench.attribution.proof import fates_in, step_for_proof  # NumPy is slow to import

    session.ask(_BeginProof(str(session.contained.scratch)), ANSWER_PATIENCE_S, only)
    step_for_proof(session, least_steps, plan.proof_bytes)
    _settle(session, plan)
    replies = session.ask(_EndProof(plan.keepers), RECORD_PATIENCE_S, only)
    return {pid: fates_in(pid, Path(file)) for pid, file in replies.items() if file}


def _settle(session: Session, plan: Plan) -> None:
    if plan.patient:
        session.pause(SETTLE_S)
    else:
        await_idle(session.tree, session.pause)
