"""Tells from a trace whose code allocates the memory."""

import re
from collections.abc import Sequence
from itertools import takewhile

from leakbench.results.attribution import Frame, Site

# A library is taken for the maker of the memory if this share of the bytes is allocated beneath it.
_MAKERS_SHARE = 0.5


def package_of(frame: Frame) -> str:
    """The top-level name under which a Python frame's file is imported."""
    return re.split(r"[/.]", frame.file)[0].lstrip("_")


def called_from_own_line(site: Site) -> list[Frame]:
    """The Python frames between the allocation and the nearest line of the user's, innermost first."""
    return list(takewhile(lambda frame: not frame.own, site.python))


def is_a_direct_c_call(site: Site) -> bool:
    """Whether the user's own line calls C through ctypes or cffi, which free nothing for their caller."""
    is_own_line = bool(site.python) and site.python[0].own
    return is_own_line and any(frame.function.startswith("ffi_call") for frame in site.native)


def is_made_by(package: str, sites: Sequence[Site]) -> bool:
    """Whether the package allocates most of the memory, itself or through what it calls.

    What a callback of the user's allocates is the user's, although the package called it.
    """
    made_bytes = sum(site.bytes_per_step for site in sites if _passes_through(package, site))
    return made_bytes >= _MAKERS_SHARE * sum(site.bytes_per_step for site in sites)


def _passes_through(package: str, site: Site) -> bool:
    if any(package_of(frame) == package for frame in called_from_own_line(site)):
        return True
    # A compiled module has no Python frames.
    return any(package in frame.file or package in frame.function for frame in site.native)
