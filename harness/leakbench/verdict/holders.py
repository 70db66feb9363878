"""Says who keeps the memory that grew: the containers that account for it, and native code for the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import structs

from leakbench.measure.series import Process
from leakbench.terms import Cause, Verdict
from leakbench.verdict.assessment import Assessed
from leakbench.verdict.containers import Growth
from leakbench.verdict.leaks import name_processes
from leakbench.verdict.model import Finding, Holder, ProcessNames
from leakbench.verdict.signals import HEAP
from leakbench.verdict.thresholds import LEAST_SHARE, MATTERS_BYTES, MATTERS_SHARE

_MOST_HOLDERS = 8


def holders_of(
    containers: Sequence[Growth], rising: Sequence[Assessed], processes: Sequence[Process]
) -> tuple[Holder, ...]:
    """Largest first. `rising` are the tracks that leak or may do so."""
    holders = []
    for process in dict.fromkeys(
        [*(one.track.process for one in rising), *(c.container.process for c in containers)]
    ):
        own = [one for one in containers if one.container.process == process]
        found = _in_process(own, [one for one in rising if one.track.process == process])
        holders += [structs.replace(one, processes=name_processes([process], processes)) for one in found]
    return merge_holders(holders)


def merge_holders(holders: Sequence[Holder]) -> tuple[Holder, ...]:
    """Merges the holders that have the same path in several processes, and keeps the largest few."""
    alike: dict[tuple[str | None, str], list[Holder]] = defaultdict(list)
    for holder in holders:
        alike[holder.path, holder.type].append(holder)
    merged = [
        structs.replace(
            group[0],
            processes=ProcessNames({name: of for one in group for name, of in one.processes.parents.items()}),
            bytes_per_step=sum(one.bytes_per_step for one in group),
            size_bytes=sum(one.size_bytes for one in group),
            ceiling_bytes=sum(one.ceiling_bytes or 0 for one in group) or None,
        )
        for group in alike.values()
    ]
    merged.sort(key=lambda holder: (-holder.bytes_per_step, -holder.size_bytes))
    fastest = max((holder.bytes_per_step for holder in merged if holder.accused), default=0)
    shown = [one for one in merged if not one.accused or one.bytes_per_step >= MATTERS_SHARE * fastest]
    return tuple(shown[:_MOST_HOLDERS])


def is_worth_naming(one: Growth) -> bool:
    """A harmless container is named if it is large, or would have passed for a leak without its limit."""
    return one.harmless and (one.rising or one.gained_bytes >= MATTERS_BYTES)


def _in_process(containers: Sequence[Growth], rising: Sequence[Assessed]) -> Iterator[Holder]:
    growing = [one for one in containers if not one.harmless and one.entries_per_step > 0] if rising else []
    total = sum(one.trend.rate.value for one in rising if one.track.signal.unit == "bytes")
    rest = total - sum(one.bytes_per_step for one in growing)
    # Native memory behind an entry cannot be weighed, so such entries are credited with all unexplained
    # growth. The exception is when a cache that is still filling could own that growth too.
    caches = [one for one in containers if one.is_filling_with_native] if rising else []
    opaque = [one for one in growing if one.is_opaque and not caches]
    weight = sum(one.bytes_per_step for one in opaque)
    for one in containers:
        if one in growing or is_worth_naming(one) or one in caches[:1]:
            credit = max(0, rest) * one.bytes_per_step / weight if weight and one in opaque else 0
            yield _holder(one, one.bytes_per_step + credit)
    if total > 0 and not weight and rest >= LEAST_SHARE * total:
        yield Holder(kind="unknown", bytes_per_step=rest, accused=True)


def _holder(one: Growth, bytes_per_step: float) -> Holder:
    container = one.container
    return Holder(
        kind="container",
        path=container.path,
        limit=one.limit and container.limit,
        bytes_per_step=bytes_per_step,
        accused=not one.harmless,
        type=container.type,
        function=container.function,
        package=container.package,
        entry=container.entry,
        view_bytes=container.view_bytes,
        gpu_share=one.gpu_share,
        entries_per_step=None if container.in_bytes else one.entries_per_step,
        size_bytes=max(count for _, count in one.entries) * one.entry_bytes,
        ceiling_bytes=one.ceiling_bytes,
        emptied=one.was_emptied,
    )


def with_ceilings(
    findings: list[Finding], containers: Sequence[Growth], processes: Sequence[Process]
) -> list[Finding]:
    """Reports a container with a limit at the size that it will have when full, not at its size so far."""
    named = [one for one in containers if is_worth_naming(one) and one.limit]
    if not named:
        return findings
    ceiling = sum(one.ceiling_bytes or 0 for one in named)
    seen = [one for one in findings if one.cause is Cause.CACHE and one.unit == "bytes"]
    filling = any(one.is_filling for one in named)
    if seen and not filling:
        return findings
    finding = Finding(
        verdict=Verdict.BOUNDED,
        cause=Cause.CACHE,
        signal=HEAP.name,
        processes=name_processes([one.container.process for one in named], processes),
        amount=max([ceiling, *(one.amount or 0 for one in seen)]),
        foreseen=filling,
    )
    return [finding, *(one for one in findings if one not in seen)]


def may_hide_in_a_cache(one: Assessed, containers: Sequence[Growth]) -> Growth | None:
    """A cache that is still filling with native objects, and could account for the track's whole growth."""
    own = [growth for growth in containers if growth.container.process == one.track.process]
    if any(growth.leaks for growth in own):
        return None
    return next((growth for growth in own if growth.is_filling_with_native), None)
