"""The live signals. Each takes its own share of a process's memory, so no byte is counted twice."""

from collections.abc import Callable

from msgspec import Struct

from leakbench.measure.series import Reading
from leakbench.pools import MALLOC, POOLS, PYMALLOC, Place, taken_bytes
from leakbench.terms import Cause, Unit
from leakbench.verdict.thresholds import (
    FEWEST_EVENTS,
    GPU_DRIVER_BYTES,
    MATTERS_BYTES,
    MATTERS_HANDLES,
    PAGES_BYTES,
    SETTLING_BYTE_STEPS,
    SMALLEST_LEAK_BYTES,
)


class Signal(Struct, frozen=True):
    name: str
    cause: Cause
    read: Callable[[Reading], int | None]
    unit: Unit = "bytes"
    least: float = 0  # growth under this is never a trend
    exact: bool = True  # it counts allocations rather than the pages that they happen to touch

    def least_growth(self, steps: float) -> float:
        if self.unit not in ("bytes", "objects"):
            return self.least
        # Over very many steps, less than a block for each can still add up.
        least = max(min(SMALLEST_LEAK_BYTES * steps, MATTERS_BYTES), SETTLING_BYTE_STEPS / steps)
        return max(self.least, least) if self.unit == "bytes" else least / SMALLEST_LEAK_BYTES


def counter(name: str, cause: Cause, unit: Unit = "bytes", least: float = 0) -> Signal:
    return Signal(name, cause, lambda reading: reading.get(name), unit, least)


def beside_pools(name: str, reading: Reading, *places: Place) -> int | None:
    """A counter, minus the memory that pools hold in these places."""
    if name not in reading:
        return None
    return reading[name] - sum(taken_bytes(reading, place) for place in places)


def _beside_allocators(name: str, reading: Reading, *places: Place) -> int | None:
    """Anonymous mappings that neither malloc nor a pool has made. None unless both can be read."""
    size = beside_pools(name, reading, Place.PRIVATE_MAPPINGS, *places)
    if size is None or "heap_mapped" not in reading or PYMALLOC.held not in reading:
        return None
    return size - reading["heap_mapped"]


def touched(reading: Reading) -> int | None:
    """Resident bytes in mappings outside the pools. Negative while malloc has large, unwritten blocks."""
    return _beside_allocators("mapped_resident", reading)


def _touched_elsewhere(reading: Reading) -> int | None:
    """An allocator with no counter reserves address space early, so only its resident pages show a leak."""
    if any(pool.live in reading and not pool.held for pool in POOLS if pool.place is Place.PRIVATE_MAPPINGS):
        return None  # those pages may be what that pool keeps in reserve
    return None if (size := touched(reading)) is None else max(0, size)


def _resident(reading: Reading) -> int | None:
    """Stands in where malloc or Python's allocator cannot be read."""
    size = beside_pools(
        "rss_anonymous" if "rss_anonymous" in reading else "rss", reading, Place.PRIVATE_MAPPINGS
    )
    if size is None or (MALLOC.live in reading and PYMALLOC.live in reading):
        return None
    # A new arena of Python's is not yet resident, so taking all of it off would look like a fall.
    unused = reading.get(str(PYMALLOC.held), 0) - reading.get(PYMALLOC.live, 0)
    return size + unused - reading.get(MALLOC.live, 0)


_OF_POOLS = {pool.live: counter(pool.live, pool.cause) for pool in POOLS}
HEAP, PYTHON = _OF_POOLS[MALLOC.live], _OF_POOLS[PYMALLOC.live]
# The number of objects stands in where Python's allocator gives no sizes.
OBJECTS = Signal(
    "python_blocks",
    Cause.PYTHON_OBJECTS,
    lambda r: None if PYMALLOC.live in r else r.get("python_blocks"),
    "objects",
)
LARGE_OBJECTS = counter("python_large_blocks", Cause.PYTHON_OBJECTS, "objects")
MAPPED = Signal("mapped", Cause.MAPPING, lambda r: _beside_allocators("mapped", r, Place.SHARED_MAPPINGS))
TOUCHED = Signal("mapped_resident", Cause.UNCOUNTED, _touched_elsewhere, least=PAGES_BYTES, exact=False)
RESIDENT = Signal("rss_anonymous", Cause.HEAP, _resident, least=MATTERS_BYTES, exact=False)
SHARED = counter("shared_memory", Cause.SHARED_MEMORY)
GPU_DRIVER = Signal(
    "cuda_driver",
    Cause.CUDA,
    lambda r: beside_pools("cuda_driver", r, Place.GPU),
    least=GPU_DRIVER_BYTES,
    exact=False,
)
THREADS = counter("threads", Cause.THREADS, "threads", least=FEWEST_EVENTS)
DESCRIPTORS = counter("descriptors", Cause.DESCRIPTORS, "descriptors", least=FEWEST_EVENTS)
FILE_MAPPINGS = counter("file_mappings", Cause.MAPPING, "mappings", least=MATTERS_HANDLES)
PROCESSES = Signal("processes", Cause.PROCESSES, lambda _: 1, "processes", least=FEWEST_EVENTS)

IN_POOLS = (*_OF_POOLS.values(), RESIDENT)  # where the entries of a container can be
SIGNALS = (
    *_OF_POOLS.values(),
    *(OBJECTS, MAPPED, TOUCHED, RESIDENT, SHARED, GPU_DRIVER),
    *(THREADS, DESCRIPTORS, FILE_MAPPINGS, PROCESSES),
)
