"""The live signals. Each takes its own share of a process's memory, so no byte is counted twice."""

from collections.abc import Callable

from msgspec import Struct

from leakbench.model.pools import MALLOC, POOLS, PYMALLOC, Place, taken_bytes
from leakbench.model.series import Reading
from leakbench.model.terms import Cause, Unit
from leakbench.units import MIB
from leakbench.verdict import accounts
from leakbench.verdict.thresholds import MATTERS_BYTES, MATTERS_HANDLES, PAGES_BYTES

# The GPU's driver loads kernels as they are first used.
_GPU_DRIVER_BYTES = 16 * MIB
# Libraries start a thread or open a file when they first need one, so fewer new ones are no trend.
_FEWEST_NEW_HANDLES = 3


class Signal(Struct, frozen=True):
    name: str
    cause: Cause
    read: Callable[[Reading], int | None]
    unit: Unit = "bytes"
    least: float = 0  # growth under this is never a trend
    exact: bool = True  # it counts allocations rather than the pages that they happen to touch


def counter(name: str, cause: Cause, unit: Unit = "bytes", least: float = 0) -> Signal:
    return Signal(name, cause, lambda reading: reading.get(name), unit, least)


def beside_pools(name: str, reading: Reading, *places: Place) -> int | None:
    """A counter, minus the memory that pools hold in these places."""
    if name not in reading:
        return None
    return reading[name] - sum(taken_bytes(reading, place) for place in places)


def _mapped(reading: Reading) -> int | None:
    """Anonymous mappings that neither malloc nor a pool has made. None unless both can be read."""
    size = beside_pools("mapped", reading, Place.PRIVATE_MAPPINGS, Place.SHARED_MAPPINGS)
    if size is None or "heap_mapped" not in reading or PYMALLOC.held not in reading:
        return None
    return size - reading["heap_mapped"]


def _remainder(reading: Reading) -> int | None:
    if accounts.anonymous_bytes(reading) is None or not accounts.counts_both_allocators(reading):
        return None
    return accounts.remainder_bytes(reading)


def _resident(reading: Reading) -> int | None:
    if accounts.anonymous_bytes(reading) is None or accounts.counts_both_allocators(reading):
        return None
    # A new arena of Python's is not yet resident, so taking all of it off would look like a fall.
    unused = reading.get(str(PYMALLOC.held), 0) - reading.get(PYMALLOC.live, 0)
    return accounts.remainder_bytes(reading) + unused


def _objects(reading: Reading) -> int | None:
    return None if PYMALLOC.live in reading else reading.get("python_blocks")


def _gpu_driver(reading: Reading) -> int | None:
    return beside_pools("cuda_driver", reading, Place.GPU)


def _shared_pages(reading: Reading) -> int | None:
    return beside_pools("rss_shared", reading, Place.SHARED_MAPPINGS)


def _written(reading: Reading) -> int | None:
    return -accounts.unwritten_bytes(reading) if MALLOC.live in reading else None


_OF_POOLS = {pool.live: counter(pool.live, pool.cause) for pool in POOLS}
HEAP, PYTHON = _OF_POOLS[MALLOC.live], _OF_POOLS[PYMALLOC.live]
# The number of objects stands in where Python's allocator gives no sizes.
OBJECTS = Signal("python_blocks", Cause.PYTHON_OBJECTS, _objects, "objects")
LARGE_OBJECTS = counter("python_large_blocks", Cause.PYTHON_OBJECTS, "objects")
MAPPED = Signal("mapped", Cause.MAPPING, _mapped)
# What no counter accounts for. Its name is the one that stored results have.
REMAINDER = Signal("mapped_resident", Cause.UNCOUNTED, _remainder, least=PAGES_BYTES, exact=False)
# The remainder where malloc or Python's allocator cannot be read. It then holds their memory too.
RESIDENT = Signal("rss_anonymous", Cause.HEAP, _resident, least=MATTERS_BYTES, exact=False)
SHARED = counter("shared_memory", Cause.SHARED_MEMORY)
GPU_DRIVER = Signal("cuda_driver", Cause.CUDA, _gpu_driver, least=_GPU_DRIVER_BYTES, exact=False)
THREADS = counter("threads", Cause.THREADS, "threads", least=_FEWEST_NEW_HANDLES)
DESCRIPTORS = counter("descriptors", Cause.DESCRIPTORS, "descriptors", least=_FEWEST_NEW_HANDLES)
FILE_MAPPINGS = counter("file_mappings", Cause.MAPPING, "mappings", least=MATTERS_HANDLES)
PROCESSES = Signal("processes", Cause.PROCESSES, lambda _: 1, "processes", least=_FEWEST_NEW_HANDLES)
# It rises to zero while a block that was allocated once, such as a replay buffer, is being filled.
WRITTEN = Signal(REMAINDER.name, Cause.CACHE, _written, least=PAGES_BYTES, exact=False)
SHARED_PAGES = Signal("rss_shared", Cause.CACHE, _shared_pages, least=PAGES_BYTES, exact=False)

IN_POOLS = (*_OF_POOLS.values(), RESIDENT)  # where the entries of a container can be
OF_THE_TREE = (SHARED, PROCESSES)  # these belong to no single process
OF_A_PROCESS = (
    *_OF_POOLS.values(),
    *(OBJECTS, MAPPED, REMAINDER, RESIDENT, GPU_DRIVER),
    *(THREADS, DESCRIPTORS, FILE_MAPPINGS),
)
SIGNALS = (*OF_A_PROCESS, *OF_THE_TREE)
