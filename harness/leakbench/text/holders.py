"""Describes in words who keeps the memory, and where it was allocated."""

from collections.abc import Sequence

from msgspec import structs

from leakbench.catalog import Step
from leakbench.model.attribution import Attribution, Frame, Frames, Site, culprit
from leakbench.model.judgement import Holder
from leakbench.model.series import MAIN
from leakbench.results.grounds import Clues, Search
from leakbench.text.describe import per_step, quantity
from leakbench.text.processes import with_parents
from leakbench.units import HOUR_S, format_bytes
from leakbench.wording import counted, each

_LONGEST_NAME = 80
# A call that has less than this share of a line's bytes is shown with its share.
_NEARLY_ALL = 0.95
_NO_CLUES = Clues()
_NO_HOLDER = {
    Search.DONE: "no holder was found{}",
    Search.PARTIAL: "no holder was found{}, but there were too many objects to count them all",
    Search.FAILED: "no holder is known{}, since the count of containers failed",
    Search.NOT_MADE: "no holder is known{}, since containers were not counted",
}


def holder_text(holder: Holder, step: Step, entry_label: str = "", clues: Clues = _NO_CLUES) -> str:
    """One line about the holder. For a container, a second line describes its entries."""
    line, entry = holder_line(holder, step, clues), entry_text(holder)
    return f"{line}\n{entry_label}{entry}" if entry else line


def holder_line(holder: Holder, step: Step, clues: Clues = _NO_CLUES, quote: str = "") -> str:
    """`quote` goes on both sides of a name from the code."""
    rate = per_step(holder.bytes_per_step, "bytes", step)
    processes = with_parents(holder.processes, holder.roles)
    where = "" if processes == MAIN else f" in {processes}"
    if holder.kind == "lost":
        return f"nothing{where}: the memory is lost, {rate}"
    if holder.kind == "unknown":
        return f"{_NO_HOLDER[clues.search].format(where)}: {rate}"
    if holder.kind == "native":
        function = clues.native_function
        origin = f", which allocates it in {quote}{_shortened(function)}{quote}" if function else ""
        return f"native code{where}{origin}: {rate}"
    name = f"{quote}{holder.path}{quote}" + (f" in {holder.function}()" if holder.function else "")
    text = f"{name}{where}, {_kind_of_container(holder)}: {_state(holder, step)}"
    if holder.gpu_share:
        text += f", {min(holder.gpu_share, 0.99):.0%} of it on the GPU"
    if holder.follows:
        text += f", in step with {quote}{holder.follows}{quote}"
    return f"{text}; its size is inferred" if holder.inferred else text


def entry_text(holder: Holder) -> str:
    """Nothing if the holder is no container, or its entries are not known."""
    if holder.entry and holder.view_bytes:
        return f"{holder.entry}, a view that keeps {format_bytes(holder.view_bytes)}"
    return holder.way or holder.entry


def kind_with_owner(type_name: str, package: str | None) -> str:
    if package:
        return f"{package}'s {type_name}"
    return (
        f"an {type_name}"
        if type_name.lower().startswith((*"aeiou", "lru", "lfu", "nd"))
        else f"a {type_name}"
    )


def _kind_of_container(holder: Holder) -> str:
    """For example "a list with no limit" or "torch's OrderedDict with no limit"."""
    kind = kind_with_owner(holder.type, holder.package)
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
        if holder.accused:
            return f"{_gain(holder, step)}, and needs {ceiling} when full"
        if holder.bytes_per_step:
            return f"{_gain(holder, step)}, and will be full at {ceiling}"
        return f"it has reached {size}, and would be full at {ceiling}"
    if holder.accused:
        return _gain(holder, step)
    return f"it reached {size}, and was emptied" if holder.emptied else f"it levelled off at {size}"


def _gain(holder: Holder, step: Step) -> str:
    size, per = format_bytes(holder.bytes_per_step), each(step.name)
    if holder.follows and holder.entries_per_step:
        return f"it gains {quantity(holder.entries_per_step, 'entries')} {per}"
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
        kind: tuple(structs.replace(kept, per_step=HOUR_S * kept.per_step) for kept in getattr(found, kind))
        for kind in ("threads", "descriptors", "processes")
    }
    sites = [structs.replace(site, bytes_per_step=HOUR_S * site.bytes_per_step) for site in found.sites]
    return structs.replace(found, sites=tuple(sites), **handles)


def _line_of(site: Site) -> object:
    return site.own_line or site.python, site.lost, site.gpu


def by_line(sites: Sequence[Site]) -> list[Site]:
    """Merges the sites that share a line of the user's code. The costliest one's stack stands for them."""
    merged: dict[object, Site] = {}
    for site in sites:
        key = _line_of(site)
        known = merged.get(key, structs.replace(site, bytes_per_step=0, carries_bytes_per_step=0))
        merged[key] = structs.replace(known, bytes_per_step=known.bytes_per_step + site.bytes_per_step)
    return sorted(merged.values(), key=lambda site: (site.carried, -site.bytes_per_step))


def telling_frames(stack: Frames) -> list[Frame]:
    """The user's own line, the library's line that it led to, and the line that allocates.

    The last may be in Python's own library, and can be the cause: `sys.intern` keeps what it is given.
    """
    frames = [next((frame for frame in stack if frame.own), None), culprit(stack), *stack[:1]]
    return list(dict.fromkeys(frame for frame in frames if frame))


def site_text(site: Site, step: Step, merged_from: Sequence[Site] = ()) -> str:
    return "\n".join(site_lines(site, step, merged_from))


def site_lines(site: Site, step: Step, merged_from: Sequence[Site] = ()) -> list[str]:
    """The user's own line, then the code that it led to, then the amount.

    For a site from `by_line`, `merged_from` are the sites that it was given. Each call then has its share.
    """
    parts = [part for part in merged_from if _line_of(part) == _line_of(site)]
    frames = telling_frames(site.python)
    lines = [with_code(frames[0]) if frames else "a call stack with no Python frame"]
    for frame in frames[1:]:
        parts = [part for part in parts if frame in part.python]
        lines.append(f"{_through(parts, site)} {with_code(frame)}")
    if site.native:
        parts = [part for part in parts if _native_calls(part) == _native_calls(site)]
        lines.append(f"{_through(parts, site)} {_native_calls(site)}")
    amount = per_step(site.costs_bytes_per_step, "bytes", step) + (" on the GPU" if site.gpu else "")
    if site.lost is not None:
        amount += ", which nothing points to" if site.lost else ", which something still points to"
    return [*lines, amount]


def with_code(frame: Frame) -> str:
    return f"{frame}: {frame.code}" if frame.code else str(frame)


def _native_calls(site: Site) -> str:
    return " < ".join(_shortened(frame.short_function) for frame in site.native[:3])


def _through(parts: Sequence[Site], whole: Site) -> str:
    size = sum(part.bytes_per_step for part in parts)
    if not parts or size >= _NEARLY_ALL * whole.bytes_per_step:
        return "through"
    return f"{size / whole.bytes_per_step:.0%} through"


def _shortened(function: str) -> str:
    """The arguments of a C++ template can run to thousands of characters."""
    return function if len(function) <= _LONGEST_NAME else f"{function[:_LONGEST_NAME]}..."


def handles_text(found: Attribution) -> list[str]:
    """One line for the commonest origin of each kind."""
    lines = []
    for kind, origins in (("threads", found.threads), ("processes", found.processes)):
        for handles in origins[:1]:
            frames = {"started at": culprit(handles.started), "blocked at": culprit(handles.blocked)}
            places = [f"{verb} {frame}" for verb, frame in frames.items() if frame]
            lines.append(", ".join([f"{handles.name} {kind}", *places]))
    for handles in found.descriptors[:1]:
        opened = f", opened at {culprit(handles.started)}" if handles.started else ""
        lines.append(f"descriptors of {handles.name}{opened}")
    return lines
