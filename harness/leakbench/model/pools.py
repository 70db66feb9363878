"""The allocators that leakbench can count. Signals, look-alikes, plots and repro.py derive from these.

To add one, write its record here and its reader in leakbench_agent/readers/allocators.py.
"""

from enum import Enum, auto

from msgspec import Struct

from leakbench.model.terms import Cause


class Place(Enum):
    """Where a pool's memory shows from outside the process. It is subtracted there, so it counts once."""

    MALLOC = auto()
    PRIVATE_MAPPINGS = auto()
    SHARED_MAPPINGS = auto()
    GPU = auto()


class Pool(Struct, frozen=True, kw_only=True):
    live: str  # the counter of the bytes in use. Results store it, so it never changes
    held: str | None = None  # the counter of all that the pool has taken, in use or not
    place: Place
    cause: Cause
    label: str  # heads a column or a curve
    contents: str  # completes "N bytes of ..."
    name: str | None = None  # for a finding whose cause alone does not say which pool it is about
    remedy: str  # for freed memory that the pool keeps, with what it costs
    # Functions of the agent's allocators.py. They get `module`, and wait until the workload has imported it.
    module: str | None = None
    reader: str
    wait: str | None = None  # lets work in flight finish before a reading
    trim: str | None = None  # gives freed memory back


MALLOC = Pool(
    live="heap",
    held="arenas_resident",
    place=Place.MALLOC,
    cause=Cause.HEAP,
    label="heap",
    contents="live malloc blocks",
    remedy=(
        "malloc will reuse this memory, so nothing needs doing if there is room for it. To give it back, "
        "call malloc_trim(0) now and then, which pauses the program briefly. Or start Python with "
        "MALLOC_MMAP_THRESHOLD_=131072. The kernel must then map and clear every large block anew, which can "
        "make steps much slower, so time them."
    ),
    reader="read_heap",
    trim="trim_heap",
)
PYMALLOC = Pool(
    live="python",
    held="python_arenas",
    place=Place.PRIVATE_MAPPINGS,
    cause=Cause.PYTHON_OBJECTS,
    label="Python",
    contents="small Python objects",
    remedy=(
        "Python will reuse this memory. To give it back to the system, do the bulk work in a subprocess, at "
        "the cost of starting it and of copying its results."
    ),
    reader="read_python",
)
POOLS = (
    MALLOC,
    PYMALLOC,
    Pool(
        live="arrow",
        place=Place.PRIVATE_MAPPINGS,
        cause=Cause.HEAP,
        label="Arrow",
        contents="Arrow's pool",
        name="Arrow's pool",
        remedy=(
            "Arrow will reuse this memory. To give it back, call release_unused() on Arrow's pool, or start "
            "with ARROW_DEFAULT_MEMORY_POOL=system. Either can make later allocations slower."
        ),
        module="pyarrow.lib",
        reader="read_arrow",
        trim="trim_arrow",
    ),
    Pool(
        live="cuda_allocated",
        held="cuda_reserved",
        place=Place.GPU,
        cause=Cause.CUDA,
        label="GPU",
        contents="live GPU tensors",
        name="PyTorch's pool",
        remedy=(
            "PyTorch will reuse this memory. If something else needs it, call torch.cuda.empty_cache(), "
            "which waits for the GPU and slows the next allocations. If sizes vary from step to step, try "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        ),
        module="torch.cuda",
        reader="read_cuda",
        wait="wait_for_cuda",
    ),
    Pool(
        live="jax_allocated",
        held="jax_reserved",
        place=Place.GPU,
        cause=Cause.CUDA,
        label="JAX",
        contents="live JAX arrays on the GPU",
        name="JAX's pool",
        remedy=(
            "JAX reuses its pool. To do without one, start with XLA_PYTHON_CLIENT_ALLOCATOR=platform, which "
            "makes every allocation much slower."
        ),
        module="jax._src.xla_bridge",
        reader="read_jax",
        wait="wait_for_jax",
    ),
    Pool(
        live="cupy_allocated",
        held="cupy_reserved",
        place=Place.GPU,
        cause=Cause.CUDA,
        label="CuPy",
        contents="live CuPy arrays",
        name="CuPy's pool",
        remedy=(
            "CuPy will reuse this memory. If something else needs it, call "
            "cupy.get_default_memory_pool().free_all_blocks(), which slows the next allocations. Or set "
            "CUPY_GPU_MEMORY_LIMIT, above which an allocation fails."
        ),
        module="cupy",
        reader="read_cupy",
    ),
    Pool(
        live="pinned",
        held="pinned_reserved",
        place=Place.SHARED_MAPPINGS,
        cause=Cause.PINNED,
        label="pinned",
        contents="pinned memory",
        name="pinned buffers",
        remedy="PyTorch reuses these pinned buffers. It needs fewer if all batches have the same size.",
        module="torch.cuda",
        reader="read_pinned",
    ),
)
# A finding about freed memory names the pool by its held counter, or by its live one if it has no other.
BY_COUNTER = {pool.held or pool.live: pool for pool in POOLS}


def live_bytes(reading: dict[str, int]) -> int:
    return sum(reading.get(pool.live, 0) for pool in POOLS)


def uses_gpu(reading: dict[str, int]) -> bool:
    return any(pool.live in reading for pool in POOLS if pool.place is Place.GPU)


def gpu_live_bytes(reading: dict[str, int]) -> int:
    return sum(reading.get(pool.live, 0) for pool in POOLS if pool.place is Place.GPU)


def taken_bytes(reading: dict[str, int], place: Place) -> int:
    """The bytes that all pools hold in that place, in use or not."""
    return sum(reading.get(counter, 0) for counter, pool in BY_COUNTER.items() if pool.place is place)
