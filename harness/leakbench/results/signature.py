"""A signature recognises one leak across tests, scripts and releases, so it has no line numbers."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import takewhile

from leakbench.masking import mask
from leakbench.results.attribution import Attribution, Frame, Frames, Handles, Site, culprit
from leakbench.results.model import Result
from leakbench.verdict.model import Holder
from leakbench.verdict.thresholds import LEAST_SHARE

# These make arrays and objects for whoever asks, so they say nothing about who lost one.
_FOR_ANY_CALLER = re.compile(
    r"^(_?Py[A-Z_]|_?(array|npy|ufunc|default|NpyIter)_)|[Aa]lloc|memalign|ffi_call|strdup"
)
_FOR_ARRAYS = re.compile(r"\b(default_[mc]alloc|PyDataMem|array_|ufunc_|gentype_)")
_TELLING_FRAMES = 3
PYTESTS = re.compile(r"_?(pytest\w*|pluggy|xdist|hypothesis)\b")
_NUMBERING = re.compile(r"\.(isra|constprop|part|cold|lto_priv)\b.*|(?<=_)\d+(?=[A-Za-z_])|\[clone.*")


def is_own(frame: Frame) -> bool:
    return frame.own


def is_pytests(frames: Frames) -> bool:
    blamed = culprit(frames)
    return bool(blamed and not blamed.own and PYTESTS.match(blamed.file))


def blamed_sites(found: Attribution) -> list[Site]:
    """The sites whose memory is lost, since that is proof of a leak. If there are none, all sites."""
    # Python reuses freed dicts, so a library's leak may be in one that pytest was the first to have.
    sites = [site for site in found.sites if not is_pytests(site.python)] or list(found.sites)
    return [site for site in sites if site.lost] or sites


def blamed_handles(result: Result) -> list[tuple[str, Handles]]:
    found, units = result.attribution or Attribution(), [one.unit for one in result.leak_findings]
    kinds = {"threads": found.threads, "descriptors": found.descriptors, "processes": found.processes}
    return [(unit, one) for unit in dict.fromkeys(units) for one in kinds.get(unit, ())]


def blamed_stacks(result: Result) -> list[tuple[Frames, Frames]]:
    """The Python frames and the native ones of each origin, the most telling first."""
    sites = blamed_sites(result.attribution or Attribution())
    handles = [(one.started, ()) for _, one in blamed_handles(result) if one.started]
    return [*handles, *((site.python, site.native) for site in sites)]


def signature(result: Result, caller: str = "", is_callers: Callable[[Frame], bool] = is_own) -> list[str]:
    """A name for each place that the leak comes from, the largest first.

    If a stack shows only the calling code, as when an argument is never released, its name is `caller`.
    The names are masked, so that those of a fresh result equal those of a stored one.
    """
    return list(dict.fromkeys(map(mask, _names(result, caller, is_callers))))


def _names(result: Result, caller: str, is_callers: Callable[[Frame], bool]) -> list[str]:
    holders = [one for one in (result.judgement.holders if result.judgement else ()) if one.accused]
    sites = blamed_sites(result.attribution or Attribution())
    names = [
        f"{unit} of {_library_line(one.started, is_callers) or f'{caller} {_without_digits(one.name)}'}"
        for unit, one in blamed_handles(result)
    ]
    containers = [_container(one) for one in holders if one.path]
    if containers and not any(site.lost for site in sites):
        libraries = [_container(one) for one in holders if one.path and one.package]
        return [*names, *(libraries or containers)]
    sizes: Counter[tuple[bool, str]] = Counter()
    for site in sites:
        sizes[_place(site, caller, is_callers)] += round(site.bytes_per_step)
    major = [place for place, size in sizes.most_common() if size >= LEAST_SHARE**2 * max(sizes.values())]
    # What the caller made is mostly kept through an object of the library's, which says more.
    names += [name for _, name in sorted(major, key=lambda place: place[0])]
    return names or [f"{caller} {result.cause}".strip()]


def is_same_leak(one: list[str], other: list[str]) -> bool:
    return one[0] in other or other[0] in one


def _container(holder: Holder) -> str:
    """A container inside a library's object gets the same name, whatever the caller calls that object."""
    path = re.sub(r"\[\d+\]", "[...]", holder.path or "")
    if holder.function:
        return f"{path} in {holder.function}()"
    if holder.package and not path.startswith(holder.package):
        return f"{re.findall(r'[A-Za-z_][A-Za-z0-9_]*', path)[-1]} of {holder.package}"
    return path


def _place(site: Site, caller: str, is_callers: Callable[[Frame], bool]) -> tuple[bool, str]:
    """Whether only the caller is in sight, and the place's name."""
    native = [_NUMBERING.sub("", frame.short_function) for frame in site.native if not frame.standard]
    telling = [name for name in native if not _FOR_ANY_CALLER.search(name)]
    line = _library_line(site.python, is_callers)
    if line and site.native and site.native[0].standard and "Mem" not in site.native[0].function:
        return False, line  # a Python object is often made far from where its reference is lost
    if len(telling) >= _TELLING_FRAMES:  # deep in native code, whichever Python function led there
        return False, " < ".join(telling[:_TELLING_FRAMES])
    if line or (telling and not _FOR_ARRAYS.search(" ".join(native))):
        return False, " < ".join(filter(None, [*telling, line]))
    return True, caller


def _library_line(frames: Frames, is_callers: Callable[[Frame], bool]) -> str:
    """The innermost line of a library. NumPy's lines are skipped, since it makes arrays for everyone."""
    inner = takewhile(lambda frame: not is_callers(frame), frames)
    chosen = next((one for one in inner if not (one.standard or one.file.startswith("numpy/"))), None)
    return f"{chosen.function} ({chosen.file}): {chosen.code}".strip(": ") if chosen else ""


def _without_digits(name: str) -> str:
    return re.sub(r"\d+|.*/|\*", "", mask(name))
