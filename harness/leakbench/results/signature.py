"""Names the origins of a result's growth, in a way that outlasts a test, a script and a release."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec import structs

from leakbench.masking import mask
from leakbench.model.attribution import Attribution, Frame, Frames, Handles, Site
from leakbench.model.judgement import Holder
from leakbench.results.runs import Result
from leakbench.results.sameness import Origin

# These make arrays and objects for whoever asks, so they say nothing about who lost one.
_FOR_ANY_CALLER = re.compile(
    r"^(_?Py[A-Z_]|_?(array|npy|ufunc|default|NpyIter)_)|[Aa]lloc|memalign|ffi_call|strdup"
)
_FOR_ARRAYS = re.compile(r"\b(default_[mc]alloc|PyDataMem|array_|ufunc_|gentype_)")
# A class of Cython's or pybind11's is instantiated by the same native path, whoever then loses the instance.
_INSTANTIATES = re.compile(r"tp_new|pybind11_(meta_call|object_new)")
_MAKES_AN_OBJECT = re.compile(r"Py(?!Object_|Mem_|Type_|Number_)[A-Z][A-Za-z]+(?=_)")
_NUMBERING = re.compile(r"\.(isra|constprop|part|cold|lto_priv)\b.*|(?<=_)\d+(?=[A-Za-z_])|\[clone.*")
_NAMED_FRAMES = 3
_MAJOR_SHARE = 0.09  # of the largest origin's bytes

IsCallers = Callable[[Frame], bool]


def is_own(frame: Frame) -> bool:
    return frame.own


def blamed_sites(found: Attribution) -> list[Site]:
    """The sites whose memory is lost, and not just along with another's. If there are none, all sites."""
    lost = [site for site in found.sites if site.lost]
    return [site for site in lost if not site.carried] or lost or list(found.sites)


def native_function(site: Site) -> str | None:
    """The innermost function of a library's own that asks for the memory, if the library has names."""
    names = [frame.short_function for frame in site.native if frame.function and not frame.standard]
    return next((name for name in names if not _FOR_ANY_CALLER.search(name)), names[-1] if names else None)


def blamed_handles(result: Result) -> list[tuple[str, Handles]]:
    found = result.attribution or Attribution()
    kinds = {"threads": found.threads, "descriptors": found.descriptors, "processes": found.processes}
    units = dict.fromkeys(finding.unit for finding in result.leak_findings)
    return [(unit, handles) for unit in units for handles in kinds.get(unit, ())]


def blamed_stacks(result: Result) -> list[tuple[Frames, Frames]]:
    """The Python frames and the native ones of each origin, the most telling first."""
    sites = blamed_sites(result.attribution or Attribution())
    started = [(handles.started, ()) for _, handles in blamed_handles(result) if handles.started]
    return [*started, *((site.python, site.native) for site in sites)]


def signature(result: Result, caller: str = "", is_callers: IsCallers = is_own) -> list[str]:
    """The names of the culprits among its origins."""
    return [origin.name for origin in origins(result, caller, is_callers) if origin.culprit]


def origins(result: Result, caller: str = "", is_callers: IsCallers = is_own) -> tuple[Origin, ...]:
    """The culprits come first, the main one at their head. There is always one.

    If a stack shows only the calling code, as when an argument is never released, its name is `caller`.
    The texts are masked, so that those of a fresh result equal those of a stored one.
    """
    handles = [_of_handles(unit, handles, caller, is_callers) for unit, handles in blamed_handles(result)]
    sites = _of_sites(result, caller, is_callers)
    lost = [origin for origin in sites if origin.proved]
    unproved = [origin for origin in sites if not origin.proved]
    proved = _in_order([*_of_containers(result, bool(lost), unproved), *lost], caller)
    if not proved:
        unproved = _in_order(unproved, caller)
        unproved = [structs.replace(origin, culprit=_is_major(origin, unproved)) for origin in unproved]
    found = [*handles, *proved, *unproved]
    if not found:
        found = [Origin(name=f"{caller} {result.cause}".strip(), bytes_per_run=result.bytes_per_step)]
    rare = bool(result.judgement and result.judgement.in_jumps)
    by_name: dict[str, Origin] = {}
    for origin in found:
        name, function, code = map(mask, (origin.name, origin.function, origin.code))
        by_name.setdefault(name, structs.replace(origin, name=name, function=function, code=code, rare=rare))
    return tuple(by_name.values())


def _is_major(origin: Origin, among: Iterable[Origin]) -> bool:
    return origin.bytes_per_run >= _MAJOR_SHARE * max(other.bytes_per_run for other in among)


def _in_order(found: Sequence[Origin], caller: str) -> list[Origin]:
    """What the caller made is mostly kept through an object of the library's, which says more."""
    return sorted(
        found, key=lambda origin: (not _is_major(origin, found), origin.name == caller, -origin.bytes_per_run)
    )


def _of_handles(unit: str, handles: Handles, caller: str, is_callers: IsCallers) -> Origin:
    library = _library_frame(handles.started, is_callers)
    kind = re.sub(r"\d+|.*/|\*", "", mask(handles.name))
    name = f"{unit} of {_line(library) if library else f'{caller} {kind}'}"
    frame = library or next(filter(is_callers, handles.started), None)
    code = frame.code if frame else kind
    return Origin(name=name, function=_function(frame), code=code, handles_per_run=handles.per_step)


def _of_containers(result: Result, is_any_lost: bool, sites: Sequence[Origin]) -> list[Origin]:
    holders = result.judgement.holders if result.judgement else ()
    accused = [holder for holder in holders if holder.accused and holder.path]
    libraries = [holder for holder in accused if holder.package]
    found = []
    for holder in libraries if libraries or is_any_lost else accused:
        origin = Origin(name=_container_name(holder), bytes_per_run=round(holder.bytes_per_step))
        if sites:  # where its entries are made, by which it is recognised under another name
            filler = min(sites, key=lambda site: abs(site.bytes_per_run - origin.bytes_per_run))
            origin = structs.replace(origin, function=filler.function, code=filler.code)
        found.append(origin)
    return found


def _container_name(holder: Holder) -> str:
    """A container inside a library's object gets the same name, whatever the caller calls that object."""
    path = re.sub(r"\[\d+\]", "[...]", holder.path or "")
    if holder.function:
        return f"{path} in {holder.function}()"
    if holder.package and not path.startswith(holder.package):
        return f"{re.findall(r'[A-Za-z_][A-Za-z0-9_]*', path)[-1]} of {holder.package}"
    return path


class _Place(NamedTuple):
    name: str
    native: tuple[str, ...]
    frame: Frame | None


def _of_sites(result: Result, caller: str, is_callers: IsCallers) -> list[Origin]:
    found = result.attribution or Attribution()
    holders = result.judgement.holders if result.judgement else ()
    # A cache that is still filling grows as regularly as a leak, and only in a trace that is too short.
    has_cache = any(holder.path and not holder.accused for holder in holders)
    at_fault = [site for site in (*blamed_sites(found), *found.minor_sites) if site.lost]
    alike: dict[str, list[tuple[_Place, Site]]] = defaultdict(list)
    for site in (*found.sites, *found.minor_sites):
        place = _place(site, site in at_fault, caller, is_callers)
        alike[place.name].append((place, site))
    named = []
    for name, placed in alike.items():
        lost = [(place, site) for place, site in placed if site in at_fault]
        place, sites = (lost or placed)[0][0], [site for _, site in lost or placed]
        # Growth outside the test's own call is pytest's or a fixture's.
        is_regular = all(site.regular and not site.lost and site.own_frame for site in sites)
        origin = Origin(
            name=name,
            native=place.native,
            function=_function(place.frame),
            code=place.frame.code if place.frame else "",
            bytes_per_run=round(sum(site.costs_bytes_per_step for site in sites), 1),
            paths=_paths(sites, is_nameless=not place.native) if lost else 0,
            culprit=bool(lost),
            proved=bool(lost),
            regular=is_regular and not has_cache,
        )
        named.append(origin)
    return sorted(named, key=lambda origin: -origin.bytes_per_run)


def _paths(sites: Sequence[Site], is_nameless: bool) -> int:
    """How many leaks these sites may be. One leak that a test calls from two lines counts once."""
    by_python_stack: Counter[Frames] = Counter()
    for site in sites:
        by_python_stack[site.python] += site.paths
    sizes = {site.bytes_per_step for site in sites if site.regular} if is_nameless else set()
    return max(*by_python_stack.values(), len(sizes))


def _place(site: Site, is_at_fault: bool, caller: str, is_callers: IsCallers) -> _Place:
    functions = [_NUMBERING.sub("", frame.short_function) for frame in site.native if not frame.standard]
    telling = tuple(name for name in functions if not _FOR_ANY_CALLER.search(name))
    library = _library_frame(site.python, is_callers)
    frame = library or next(filter(is_callers, site.python), None)
    is_deep = len(telling) >= _NAMED_FRAMES
    if not (library or is_deep or (telling and not _FOR_ARRAYS.search(" ".join(functions)))):
        return _Place(caller, (), frame)
    parts = list(telling[:_NAMED_FRAMES])
    maker = site.native[0].function if site.native and site.native[0].standard else ""
    # In a stripped library, the type of the lost object is all that tells two leaks behind one line apart.
    if is_at_fault and not telling and (kind := _MAKES_AN_OBJECT.match(maker)):
        parts.append(kind.group())
    # An object may be lost by the code that asked for it. A block deep in native code is that code's own.
    is_an_object = bool(maker) and "Mem" not in maker
    if library and (is_an_object or not is_deep):
        parts.append(_line(library))
    is_shared_path = bool(telling and _INSTANTIATES.search(telling[-1]))
    return _Place(" < ".join(parts), () if is_shared_path else telling, frame)


def _library_frame(frames: Frames, is_callers: IsCallers) -> Frame | None:
    """The innermost frame of a library. NumPy's are skipped, since it makes arrays for everyone."""
    inner = takewhile(lambda frame: not is_callers(frame), frames)
    return next((frame for frame in inner if not (frame.standard or frame.file.startswith("numpy/"))), None)


def _function(frame: Frame | None) -> str:
    return f"{frame.function} ({frame.file})" if frame else ""


def _line(frame: Frame) -> str:
    return f"{_function(frame)}: {frame.code}".strip(": ")
