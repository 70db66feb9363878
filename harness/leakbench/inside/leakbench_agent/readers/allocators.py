"""Reads the pools of model/pools.py, from inside a process. A counter that cannot be read is left out.

repro.py gets a copy of the reader that it needs, so each is written to be read by a maintainer.
"""

from __future__ import annotations

import ctypes
import gc
import sys

from leakbench_agent.readers import subinterpreters

TYPE_CHECKING = False  # importing typing would slow down the start of every process
if TYPE_CHECKING:
    from typing import Any

libc = ctypes.PyDLL(None)  # it keeps the GIL, so no other Python thread allocates during a reading
statistics = ctypes.create_string_buffer(8192)
has_mimalloc = False  # as far as an earlier reading has shown


class MallocInfo(ctypes.Structure):
    _fields_ = (("counters", ctypes.c_size_t * 10),)


def read_heap() -> dict[str, int]:
    """What malloc has handed out and not got back: uordblks + hblkhd. It needs glibc 2.33."""
    libc.mallinfo2.restype = MallocInfo
    counters = libc.mallinfo2().counters
    return {"heap": counters[7] + counters[4], "heap_mapped": counters[4], "heap_free": counters[8]}


def heap_is_counted() -> bool:
    """False before glibc 2.33, and where jemalloc or tcmalloc has replaced malloc."""
    if not hasattr(libc, "mallinfo2"):
        return False
    size = 64 * 1024  # larger than any block that malloc caches for a thread, smaller than any that it maps
    libc.malloc.restype = ctypes.c_void_p
    before = read_heap()["heap"]
    block = ctypes.c_void_p(libc.malloc(size))
    after = read_heap()["heap"]
    libc.free(block)
    return after - before >= size


def trim_heap() -> None:
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


def read_python() -> dict[str, int]:
    """The figures of `sys._debugmallocstats`, written to memory so that stderr is left alone."""
    global has_mimalloc
    if not hasattr(libc, "_PyObject_DebugMallocStats"):
        return {}
    libc.fmemopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fmemopen(statistics, ctypes.c_size_t(len(statistics)), b"w"))
    has_subinterpreters = subinterpreters.exist()
    blocks = 0 if has_subinterpreters else sys.getallocatedblocks()
    in_use = libc._PyObject_DebugMallocStats(stream)
    libc.fclose(stream)
    if not in_use and has_mimalloc:  # a tracer has put itself in front of the allocator
        return {}
    if not in_use:  # PYTHONMALLOC=malloc: the heap counter has it all
        return {"python": 0, "python_arenas": 0}
    counters = {"python_blocks": 0}
    for line in statistics.value.splitlines():
        words = line.replace(b",", b"").split()
        if len(words) == 5 and words[0].isdigit() and words[3].isdigit():  # a size class
            counters["python_blocks"] += int(words[3])
        elif line.startswith(b"# bytes in allocated blocks"):
            counters["python"] = int(words[-1])
        elif b"bytes/arena" in words:
            counters["python_arenas"] = int(words[-1])
    if "python_arenas" not in counters:
        # With mimalloc, as in every free-threaded build, the sizes are those of one thread's heap at best.
        has_mimalloc = True
        return {"python_blocks": blocks or sys.getallocatedblocks()}
    if has_subinterpreters:
        subinterpreters.add_to(counters)
    else:
        counters["python_large_blocks"] = blocks - counters["python_blocks"]
        counters["python_blocks"] = blocks
    return counters


def read_arrow(arrow: Any) -> dict[str, int]:
    pool = arrow.default_memory_pool()
    from_malloc = getattr(pool, "backend_name", None) == "system"
    return {"arrow": pool.bytes_allocated(), "from_malloc": from_malloc} if pool.max_memory() else {}


def trim_arrow(arrow: Any) -> None:
    pool = arrow.default_memory_pool()
    if hasattr(pool, "release_unused"):
        pool.release_unused()


def cuda_has_started(cuda: Any) -> bool:
    """PyTorch 1.3 has only the private flag."""
    return bool(cuda.is_initialized() if hasattr(cuda, "is_initialized") else cuda._initialized)


def reserved_on(cuda: Any, card: int) -> int:
    """PyTorch 1.3 calls it cached."""
    return int(cuda.memory_reserved(card) if hasattr(cuda, "memory_reserved") else cuda.memory_cached(card))


def cards_in_use(cuda: Any) -> list[int]:
    """Asking about any other card would create a context on it."""
    cards = range(cuda.device_count() if cuda_has_started(cuda) else 0)
    return [card for card in cards if reserved_on(cuda, card)]


def wait_for_cuda(cuda: Any) -> None:
    for card in cards_in_use(cuda):
        cuda.synchronize(card)


def read_cuda(cuda: Any) -> dict[str, int]:
    if not cuda_has_started(cuda):
        return {}
    cards = cards_in_use(cuda)
    return {
        "cuda_allocated": sum(map(cuda.memory_allocated, cards)),
        "cuda_reserved": sum(reserved_on(cuda, card) for card in cards),
    }


def jax_clients(bridge: Any) -> list[Any]:
    """Those that are there already: `jax.devices()` would make one, and it takes most of the card."""
    return [client for client in list(bridge._backends.values()) if client.platform != "cpu"]


def wait_for_jax(bridge: Any) -> None:
    for client in jax_clients(bridge):
        for array in client.live_arrays():
            if not (array.is_deleted() or array.is_ready()):
                array.block_until_ready()


def read_jax(bridge: Any) -> dict[str, int]:
    """An allocator that has no pool gives no figures, or none for the pool."""
    cards = [card.memory_stats() for client in jax_clients(bridge) for card in client.local_devices()]
    sizes = [
        (statistics["bytes_in_use"], max(statistics["bytes_in_use"], statistics.get("pool_bytes", 0)))
        for statistics in cards
        if statistics
    ]
    return dict(zip(("jax_allocated", "jax_reserved"), map(sum, zip(*sizes))))


def read_cupy(cupy: Any) -> dict[str, int]:
    """A pool's own methods would initialise CUDA, and answer for one card. So its parts are asked."""
    pools = {cupy.get_default_memory_pool(), getattr(cupy.cuda.get_allocator(), "__self__", None)}
    parts = gc.get_referents(*gc.get_referents(*pools))
    cards = [part for part in parts if isinstance(part, cupy.cuda.memory.SingleDeviceMemoryPool)]
    sizes = [(card.used_bytes(), card.total_bytes()) for card in cards]
    return dict(zip(("cupy_allocated", "cupy_reserved"), map(sum, zip(*sizes))))


def read_pinned(cuda: Any) -> dict[str, int]:
    figures = cuda.host_memory_stats() if hasattr(cuda, "host_memory_stats") and cuda.is_initialized() else {}
    # Later releases of PyTorch call "allocated" what 2.7 called "reserved".
    for names in (("active", "allocated"), ("allocated", "reserved")):
        live, held = (figures.get(name + "_bytes.current") for name in names)
        if live is not None and held is not None:
            # Some releases, 2.10 among them, forget to lower the live count when a block is freed.
            return {"pinned": min(live, held), "pinned_reserved": held}
    return {}
