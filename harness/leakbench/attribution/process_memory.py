"""Reads the memory of a paused process from outside, wherever it may have stored a pointer."""

import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from leakbench.units import KIB, MIB

_HEADING = re.compile(r"(?m)^([0-9a-f]+)-([0-9a-f]+) (\S{4}) \S+ \S+ \d+ *(.*)$")
_SIZE = re.compile(r"(?m)^(\w+): +(\d+) kB")
_SHARED_MEMORY = ("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV", "[anon_shmem")
_CHUNK_BYTES = 16 * MIB
_OVERLAP_BYTES = 7  # so that a pointer which straddles two chunks is whole in the first
# Reading a page of a shared mapping makes the kernel provide it, and databases map far more than they use.
_LARGEST_SHARED_BYTES = 256 * MIB
_PAGEMAP_ENTRY_BYTES = 8
_PRESENT_OR_SWAPPED = np.uint64(3 << 62)


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    shared: bool
    used_bytes: int  # resident or swapped out


def mappings_with_data(smaps: str) -> list[Mapping]:
    """Those that the process may have written to. A device's memory is left alone."""
    fields = _HEADING.split(smaps)[1:]
    mappings = []
    for index in range(0, len(fields), 5):
        start, end, permissions, path, details = fields[index : index + 5]
        sizes = {name: int(size) * KIB for name, size in _SIZE.findall(details)}
        shared, is_shared_memory = permissions.endswith("s"), path.startswith(_SHARED_MEMORY)
        if path.startswith("/dev/") and not is_shared_memory:
            continue
        if shared:
            # Its pages can hold data without being resident in this process.
            has_data = "w" in permissions or is_shared_memory
        else:
            # A page that was written to is anonymous, also if it has been made read-only since.
            has_data = sizes.get("Anonymous", sizes.get("Rss", 0)) + sizes.get("Swap", 0) > 0
            has_data = has_data or sizes.get("Private_Hugetlb", 0) > 0
        if has_data:
            used_bytes = sizes.get("Rss", 0) + sizes.get("Swap", 0)
            mappings.append(Mapping(int(start, 16), int(end, 16), shared, used_bytes))
    return mappings


def read_memory(pid: int) -> Iterator[tuple[int, bytes]]:
    """Chunks with their addresses. Chunks of zeros are left out."""
    smaps = Path(f"/proc/{pid}/smaps").read_text(errors="replace")
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for mapping in mappings_with_data(smaps):
            if mapping.shared and mapping.end - mapping.start > _LARGEST_SHARED_BYTES:
                for start, end in _used_ranges(pid, mapping):
                    yield from _chunks(memory, start, end)
            else:
                yield from _chunks(memory, mapping.start, mapping.end)


def _used_ranges(pid: int, mapping: Mapping) -> Iterator[tuple[int, int]]:
    """The runs of pages that are resident or swapped out."""
    unfound_bytes = mapping.used_bytes
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for address in range(mapping.start, mapping.end, _LARGEST_SHARED_BYTES):
            if unfound_bytes <= 0:
                return
            pages = min(_LARGEST_SHARED_BYTES, mapping.end - address) // mmap.PAGESIZE
            pagemap.seek(address // mmap.PAGESIZE * _PAGEMAP_ENTRY_BYTES)
            entries = np.frombuffer(pagemap.read(pages * _PAGEMAP_ENTRY_BYTES), np.uint64)
            is_used = (entries & _PRESENT_OR_SWAPPED) != 0
            edges = np.flatnonzero(np.diff(is_used, prepend=False, append=False)) * mmap.PAGESIZE
            for start, end in edges.reshape(-1, 2).tolist():
                unfound_bytes -= end - start
                yield address + start, address + end


def _chunks(memory: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    for address in range(start, end, _CHUNK_BYTES):
        try:
            memory.seek(address)
            data = memory.read(min(_CHUNK_BYTES + _OVERLAP_BYTES, end - address))
        except OSError:  # a device's memory, or a mapping that has just gone
            return
        if data.count(0) < len(data):
            yield address, data
