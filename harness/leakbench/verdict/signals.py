"""The live signals. Each takes its own share of a process's memory, so no byte is counted twice."""

from collections.abc import Callable

from msgspec import Struct

from leakbench.measure.series import Reading
from leakbench.terms import Cause
from leakbench.units import MIB

# The smallest block that either allocator hands out is 16 B. A list's own array adds 8 B an item.
SLOWEST_LEAK_BYTES_PER_STEP = 12
# What warms up in any process: malloc's per-thread caches, free lists, specialised bytecode. It settles
# with the number of steps, so a short run must show more: 340 KiB over 12 steps, 10 KiB over 400.
SETTLING_BYTE_STEPS = 4 * MIB


class Signal(Struct, frozen=True):
    name: str
    cause: Cause
    read: Callable[[Reading], int | None]
    unit: str = "bytes"
    least: float = 0  # growth under this is never a trend
    exact: bool = True  # it counts allocations rather than the pages that they happen to touch

    def least_growth(self, steps: float) -> float:
        if self.unit != "bytes":
            return self.least
        return max(self.least, SLOWEST_LEAK_BYTES_PER_STEP * steps, SETTLING_BYTE_STEPS / steps)


def _outside_allocators(total: int | None, reading: Reading) -> int | None:
    """What is left of anonymous mappings without those that a counted allocator made."""
    if total is None or reading.heap_mapped is None or reading.python_arenas is None:
        return None
    return total - reading.heap_mapped - reading.python_arenas - (reading.arrow or 0)


def _mapped(reading: Reading) -> int | None:
    size = _outside_allocators(reading.mapped, reading)
    return None if size is None else size - (reading.pinned_reserved or 0)  # a shared anonymous mapping


def touched(reading: Reading) -> int | None:
    """It is negative while malloc holds large blocks that have not been written to."""
    return _outside_allocators(reading.mapped_resident, reading)


def _touched_elsewhere(reading: Reading) -> int | None:
    """Allocators that nobody counts reserve address space early, so only their pages show a leak."""
    if reading.arrow is not None:
        return None  # those pages are what Arrow's pool keeps in reserve
    return None if (size := touched(reading)) is None else max(0, size)


def _resident(reading: Reading) -> int | None:
    """Stands in where malloc or Python's allocator cannot be read."""
    anonymous = reading.rss if reading.rss_anonymous is None else reading.rss_anonymous
    if anonymous is None or (reading.heap is not None and reading.python is not None):
        return None
    counted = (reading.heap, reading.python_arenas, reading.arrow)
    return anonymous - sum(size or 0 for size in counted)


def _driver(reading: Reading) -> int | None:
    return None if reading.cuda_driver is None else reading.cuda_driver - (reading.cuda_reserved or 0)


def _field(name: str, cause: Cause, unit: str = "bytes", least: float = 0) -> Signal:
    return Signal(name, cause, lambda reading: getattr(reading, name), unit, least)


HEAP = _field("heap", Cause.HEAP)
PYTHON = _field("python", Cause.PYTHON_OBJECTS)
OBJECTS = _field("python_blocks", Cause.PYTHON_OBJECTS, "objects", least=500)
LARGE_OBJECTS = _field("python_large_blocks", Cause.PYTHON_OBJECTS, "objects", least=4)
MAPPED = Signal("mapped", Cause.MAPPING, _mapped)
# A huge page is 2 MiB, and Python's newest arena is 1 MiB, part touched.
TOUCHED = Signal("mapped_resident", Cause.MAPPING, _touched_elsewhere, least=4 * MIB, exact=False)
RESIDENT = Signal("rss_anonymous", Cause.HEAP, _resident, least=1 * MIB, exact=False)
SHARED = _field("shared_memory", Cause.SHARED_MEMORY)
THREADS = _field("threads", Cause.THREADS, "threads", least=3)
DESCRIPTORS = _field("descriptors", Cause.DESCRIPTORS, "descriptors", least=3)
PROCESSES = Signal("processes", Cause.PROCESSES, lambda _: 1, "processes", least=3)

SIGNALS = (
    HEAP,
    PYTHON,
    OBJECTS,
    _field("arrow", Cause.HEAP),
    MAPPED,
    TOUCHED,
    RESIDENT,
    SHARED,
    _field("cuda_allocated", Cause.CUDA),
    _field("pinned", Cause.PINNED),
    # The driver hands out 2 MiB pages, and loads kernels as they are first used.
    Signal("cuda_driver", Cause.CUDA, _driver, least=16 * MIB, exact=False),
    THREADS,
    DESCRIPTORS,
    _field("file_mappings", Cause.MAPPING, "mappings", least=12),
    PROCESSES,
)
