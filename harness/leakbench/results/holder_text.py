"""Who keeps the memory, in words."""

from collections.abc import Sequence

from msgspec import structs

from leakbench.catalog import Step
from leakbench.results.attribution import Attribution, Site, culprit
from leakbench.results.describe import per_step, quantity
from leakbench.units import HOUR_S, format_bytes
from leakbench.verdict.model import Holder
from leakbench.wording import counted, each

_LONGEST_NAME = 80


def holder_text(holder: Holder, step: Step) -> str:
    """One line, and a second for what a container's entries are."""
    rate = per_step(holder.bytes_per_step, "bytes", step)
    where = "" if str(holder.processes) == "main" else f" in {holder.processes}"
    if holder.kind == "lost":
        return f"nothing{where}: the memory is lost, {rate}"
    if holder.kind == "native":
        return f"no Python container that leakbench can see{where}: {rate}"
    name = f"{holder.path} in {holder.function}()" if holder.function else holder.path
    whose = (
        f"{holder.package}'s"
        if holder.package
        else "an"
        if holder.type.lower().startswith((*"aeiou", "lru", "lfu", "nd"))
        else "a"
    )
    limit = f"a limit of {quantity(holder.limit, 'entries')}" if holder.limit else "no limit"
    text = f"{name}{where}, {whose} {holder.type} with {limit}: {_state(holder, step)}"
    if holder.gpu_share:
        text += f", {min(holder.gpu_share, 0.99):.0%} of it on the GPU"
    view = f", a view that keeps {format_bytes(holder.view_bytes)}" if holder.view_bytes else ""
    return f"{text}\n{holder.entry}{view}" if holder.entry else text


def _state(holder: Holder, step: Step) -> str:
    rate = f"{format_bytes(holder.bytes_per_step)} {each(step.name)}"
    if holder.entries_per_step and (gap := round(1 / holder.entries_per_step)) > 1:
        rate = f"1 entry in {counted(gap, step.name)}, or {rate}"
    elif holder.entries_per_step:
        entries = quantity(holder.entries_per_step, "entries")
        rate = f"{entries} {each(step.name)}, or {format_bytes(holder.bytes_per_step)}"
    if holder.ceiling_bytes:
        ceiling = format_bytes(holder.ceiling_bytes)
        if holder.size_bytes >= holder.ceiling_bytes:
            return f"it is full at {ceiling}"
        so_far = rate if holder.bytes_per_step else f"it has reached {format_bytes(holder.size_bytes)}"
        return f"{so_far}, up to {ceiling}"
    if holder.accused:
        return rate
    size = format_bytes(holder.size_bytes)
    return f"it reached {size}, and was emptied" if holder.emptied else f"it levelled off at {size}"


def holder_in_hours(holder: Holder) -> Holder:
    """A watched job's rates are stored per second, and told per hour."""
    entries = holder.entries_per_step and HOUR_S * holder.entries_per_step
    return structs.replace(holder, bytes_per_step=HOUR_S * holder.bytes_per_step, entries_per_step=entries)


def in_hours(found: Attribution) -> Attribution:
    handles = {
        kind: tuple(structs.replace(one, per_step=HOUR_S * one.per_step) for one in getattr(found, kind))
        for kind in ("threads", "descriptors", "processes")
    }
    sites = tuple(structs.replace(one, bytes_per_step=HOUR_S * one.bytes_per_step) for one in found.sites)
    return structs.replace(found, sites=sites, **handles)


def by_line(sites: Sequence[Site]) -> list[Site]:
    """The largest site of each of the user's lines, with the bytes of all that line's sites."""
    merged: dict[object, Site] = {}
    for site in sites:
        key = site.own_line or site.python, site.lost, site.gpu
        known = merged.get(key, structs.replace(site, bytes_per_step=0))
        merged[key] = structs.replace(known, bytes_per_step=known.bytes_per_step + site.bytes_per_step)
    return sorted(merged.values(), key=lambda site: -site.bytes_per_step)


def site_text(site: Site, step: Step) -> str:
    """The user's own line, then the library's code that it led to."""
    own, inner = site.own_frame, culprit(site.python)
    lines = [f"{frame}: {frame.code}".rstrip(": ") for frame in dict.fromkeys(filter(None, [own, inner]))]
    lines = lines or ["native code, with no Python frame"]
    native = " < ".join(_shortened(frame.short_function) for frame in site.native[:3])
    state = {True: ", which nothing points to", False: ", still pointed to", None: ""}[site.lost]
    amount = per_step(site.bytes_per_step, "bytes", step) + " on the GPU" * site.gpu + state
    return "\n".join(
        [*lines[:1], *(f"through {line}" for line in filter(None, [*lines[1:], native])), amount]
    )


def _shortened(function: str) -> str:
    """The arguments of a C++ template can run to thousands of characters."""
    return function if len(function) <= _LONGEST_NAME else f"{function[:_LONGEST_NAME]}..."


def handles_text(found: Attribution) -> list[str]:
    """One line for the commonest origin of each kind."""
    lines = []
    for kind, handles in (("threads", found.threads), ("processes", found.processes)):
        for one in handles[:1]:
            places = {"started at": culprit(one.started), "blocked at": culprit(one.blocked)}
            lines.append(
                ", ".join([f"{one.name} {kind}", *(f"{verb} {at}" for verb, at in places.items() if at)])
            )
    for one in found.descriptors[:1]:
        lines.append(f"descriptors of {one.name}" + f", opened at {culprit(one.started)}" * bool(one.started))
    return lines
