"""Compares what a run found with the evidence that its case states. The verdict never depends on it."""

from leakbench.catalog import Evidence
from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Judgement


def needs_tracing(evidence: Evidence) -> bool:
    return evidence.lost or evidence.function is not None


def compare(
    evidence: Evidence, judgement: Judgement, found: Attribution | None, counted: bool
) -> tuple[Evidence, Evidence]:
    """The parts that the run contradicts, and those that it had no way to check."""
    has_holder = has_function = is_lost = None
    if evidence.holder:
        paths = [holder.path for holder in judgement.holders if holder.path]
        has_holder = any(path.endswith(evidence.holder) for path in paths) or (False if counted else None)
    if found and (found.tool or found.threads or found.descriptors or found.processes):
        complete = "tracemalloc" not in (found.tool or "")  # which records no names of functions
        stacks = [(*site.python, *site.native) for site in found.sites]
        stacks += [handles.started for handles in (*found.threads, *found.descriptors, *found.processes)]
        names = [frame.function for frames in stacks for frame in frames]
        has_function = any((evidence.function or "") in name for name in names) or (
            False if complete else None
        )
        if complete and not (found.sites and all(site.lost is None for site in found.sites)):
            is_lost = any(holder.kind == "lost" for holder in judgement.holders)
        elif complete and not any(holder.kind in ("native", "unknown") for holder in judgement.holders):
            is_lost = False  # containers account for all of it, so no proof was tried

    def parts(outcome: bool | None) -> Evidence:
        return Evidence(
            cause=evidence.cause if (judgement.cause is evidence.cause) is outcome else None,
            holder=evidence.holder if has_holder is outcome else None,
            lost=evidence.lost and is_lost is outcome,
            function=evidence.function if has_function is outcome else None,
        )

    return parts(False), parts(None)
