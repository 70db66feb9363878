"""Describes in words who keeps the memory, and where it was allocated."""

from collections.abc import Sequence

from msgspec import structs

from leakbench.catalog import Step
from leakbench.results.attribution import Attribution, Site, culprit
from leakbench.results.describe import per_step, quantity
from leakbench.units import HOUR_S, format_bytes
from leakbench.verdict.model import Holder
from leakbench.wording import counted, each

_LONGEST_NAME = 80


def holder_text(holder: Holder, step: Step, entry_label: str = "") -> str:
    """One line about the holder. For a container, a second line describes its entries."""
    rate = per_step(holder.bytes_per_step, "bytes", step)
    where = "" if str(holder.processes) == "main" else f" in {holder.processes}"
    if holder.kind == "lost":
        return f"nothing{where}: the memory is lost, {rate}"
    if holder.kind in ("native", "unknown"):
        return f"no Python container that leakbench can see{where}: {rate}"
    name = f"{holder.path} in {holder.function}()" if holder.function else holder.path
    text = f"{name}{where}, {_kind_of_container(holder)}: {_state(holder, step)}"
    if holder.gpu_share:
        text += f", {min(holder.gpu_share, 0.99):.0%} of it on the GPU"
    view = f", a view that keeps {format_bytes(holder.view_bytes)}" if holder.view_bytes else ""
    return f"{text}\n{entry_label}{holder.entry}{view}" if holder.entry else text


def _kind_of_container(holder: Holder) -> str:
    """For example "a list with no limit" or "torch's OrderedDict with no limit"."""
    article = "an" if holder.type.lower().startswith((*"aeiou", "lru", "lfu", "nd")) else "a"
    kind = f"{holder.package}'s {holder.type}" if holder.package else f"{article} {holder.type}"
    if holder.limit:
        return f"{kind} with a limit of {quantity(holder.limit, 'entries')}"
    # A container that stopped growing may well have a limit that leakbench cannot read.
    return f"{kind} with no limit" if holder.accused else kind


def _state(holder: Holder, step: Step) -> str:
    size = format_bytes(holder.size_bytes)
    if holder.ceiling_bytes:
        ceiling = format_bytes(holder.ceiling_bytes)
        if holder.size_bytes >= holder.ceiling_bytes:
            return f"it is full at {ceiling}"
        if holder.bytes_per_step:
            return f"{_gain(holder, step)}, and will be full at {ceiling}"
        return f"it has reached {size}, and would be full at {ceiling}"
    if holder.accused:
        return _gain(holder, step)
    return f"it reached {size}, and was emptied" if holder.emptied else f"it levelled off at {size}"


def _gain(holder: Holder, step: Step) -> str:
    size, per = format_bytes(holder.bytes_per_step), each(step.name)
    if not holder.entries_per_step:
        return f"it gains {size} {per}"
    if (gap := round(1 / holder.entries_per_step)) > 1:
        return f"it gains 1 entry every {counted(gap, step.name)}, or {size} {per}"
    return f"it gains {quantity(holder.entries_per_step, 'entries')} ({size}) {per}"


def holder_in_hours(holder: Holder) -> Holder:
    """A watched job's rates are stored per second, and shown per hour."""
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
    """Merges the sites that share a line of the user's code. The costliest one's stack stands for them."""
    merged: dict[object, Site] = {}
    for site in sites:
        key = site.own_line or site.python, site.lost, site.gpu
        known = merged.get(key, structs.replace(site, bytes_per_step=0, carries_bytes_per_step=0))
        merged[key] = structs.replace(known, bytes_per_step=known.bytes_per_step + site.bytes_per_step)
    return sorted(merged.values(), key=lambda site: (site.carried, -site.bytes_per_step))


def site_text(site: Site, step: Step) -> str:
    """The user's own line, then the library's code that it led to."""
    own, inner = site.own_frame, culprit(site.python)
    lines = [f"{frame}: {frame.code}".rstrip(": ") for frame in dict.fromkeys(filter(None, [own, inner]))]
    lines = lines or ["native code, with no Python frame"]
    native = " < ".join(_shortened(frame.short_function) for frame in site.native[:3])
    amount = per_step(site.costs_bytes_per_step, "bytes", step) + (" on the GPU" if site.gpu else "")
    if site.lost is not None:
        amount += ", which nothing points to" if site.lost else ", which something still points to"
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
        opened = f", opened at {culprit(one.started)}" if one.started else ""
        lines.append(f"descriptors of {one.name}{opened}")
    return lines
