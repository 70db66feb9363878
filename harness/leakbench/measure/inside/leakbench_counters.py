"""Counters that can be read only from inside a process. One that cannot be read is left out."""

from __future__ import annotations

import ctypes
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# PyDLL keeps the GIL, so no other Python thread allocates between two counters of one reading.
_process = ctypes.PyDLL(None)
_process.malloc.restype = _process.fmemopen.restype = ctypes.c_void_p
_process.malloc.argtypes = [ctypes.c_size_t]
_process.free.argtypes = _process.fclose.argtypes = [ctypes.c_void_p]
_process.fmemopen.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]
_statistics = ctypes.create_string_buffer(8192)


class _Mallinfo2(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),  # bytes in blocks that have a mapping each
        ("between", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),  # bytes in live blocks of all arenas
        ("after", ctypes.c_size_t * 2),
    )


def _malloc_is_counted() -> bool:
    """False before glibc 2.33, and where jemalloc or tcmalloc has replaced malloc."""
    if not hasattr(_process, "mallinfo2"):
        return False
    _process.mallinfo2.restype = _Mallinfo2
    # Larger than any block that malloc keeps in its per-thread cache, smaller than any that it maps.
    size = 64 * 1024
    before = _process.mallinfo2()
    block = _process.malloc(size)
    after = _process.mallinfo2()
    _process.free(block)
    return bool(after.uordblks + after.hblkhd - before.uordblks - before.hblkhd >= size)


_MALLOC_IS_COUNTED = _malloc_is_counted()


def read_heap() -> dict[str, int]:
    if not _MALLOC_IS_COUNTED:
        return {}
    info = _process.mallinfo2()
    return {"heap": info.uordblks + info.hblkhd, "heap_mapped": info.hblkhd}


def read_python() -> dict[str, int]:
    """The figures of `sys._debugmallocstats`, written to memory so that stderr is left alone."""
    if not hasattr(_process, "_PyObject_DebugMallocStats"):
        return {}
    stream = _process.fmemopen(_statistics, len(_statistics), b"w")
    blocks = sys.getallocatedblocks()
    in_use = _process._PyObject_DebugMallocStats(ctypes.c_void_p(stream))
    _process.fclose(stream)
    if not in_use:  # PYTHONMALLOC=malloc: the heap counter has it all
        return {"python": 0, "python_arenas": 0}
    counters = {"python_blocks": blocks, "python_large_blocks": blocks}
    for line in _statistics.value.splitlines():
        words = line.replace(b",", b"").split()
        if len(words) == 5 and words[0].isdigit() and words[3].isdigit():  # a size class
            counters["python_large_blocks"] -= int(words[3])
        elif line.startswith(b"# bytes in allocated blocks"):
            counters["python"] = int(words[-1])
        elif b"bytes/arena" in words:
            counters["python_arenas"] = int(words[-1])
    # With mimalloc, as in every free-threaded build, the sizes are those of one thread's heap at best.
    return counters if "python_arenas" in counters else {"python_blocks": blocks}


def _imported(name: str, *functions: str) -> Any:
    """The module, if the workload has imported it. A mock is refused: it would record our calls, and grow."""
    module = sys.modules.get(name)
    own = getattr(module, "__dict__", {})
    if any(hasattr(one, "assert_called") for one in (type(module), *map(own.get, functions))):
        raise TypeError(f"{name} is replaced by a mock")
    return module if all(function in own for function in functions) else None


def read_arrow() -> dict[str, int]:
    arrow = _imported("pyarrow.lib", "default_memory_pool", "total_allocated_bytes")
    if arrow is None:
        return {}
    pool = arrow.default_memory_pool()
    if _MALLOC_IS_COUNTED and getattr(pool, "backend_name", None) == "system":
        return {}  # the heap counter has it already
    return {"arrow": pool.bytes_allocated()} if pool.max_memory() else {}


def read_cuda(synchronise: bool) -> dict[str, int]:
    """PyTorch's counters, only where the workload has initialised CUDA itself."""
    cuda = _imported("torch.cuda", "is_initialized", "device_count", "memory_reserved", "memory_allocated")
    if cuda is None or not cuda.is_initialized():
        return {}
    # Synchronising a card that the workload does not use would create a context on it.
    used = [index for index in range(cuda.device_count()) if cuda.memory_reserved(index)]
    for index in used if synchronise else ():
        cuda.synchronize(index)
    counters = {
        "cuda_allocated": sum(cuda.memory_allocated(index) for index in used),
        "cuda_reserved": sum(cuda.memory_reserved(index) for index in used),
    }
    counters.update(_pinned(cuda.host_memory_stats() if hasattr(cuda, "host_memory_stats") else {}))
    return counters


def _pinned(statistics: dict[str, int]) -> dict[str, int]:
    # Later releases of PyTorch call "allocated" what 2.7 called "reserved".
    for names in (("active", "allocated"), ("allocated", "reserved")):
        live, held = (statistics.get(name + "_bytes.current") for name in names)
        if live is not None and held is not None:
            # Some releases, 2.10 among them, forget to lower the live count when a block is freed.
            return {"pinned": min(live, held), "pinned_reserved": held}
    return {}


_READERS: dict[str, Any] = {
    "cuda_allocated": read_cuda,
    "arrow": lambda _: read_arrow(),
    "python": lambda _: read_python(),
    "heap": lambda _: read_heap(),
}
failed: dict[str, str] = {}  # why a reader was given up, by its first counter


def read(synchronise: bool = True) -> dict[str, int]:
    """A reader that fails is our fault and not the workload's. Its counters are left out from then on."""
    # Key by key: merging whole dicts fills a free list of CPython's, which looks like a slow leak.
    reading = {}
    for first in _READERS:
        try:
            counters = {} if first in failed else _READERS[first](synchronise)
            for name in counters:
                reading[name] = int(counters[name])
        except Exception as error:
            failed[first] = f"{type(error).__name__}: {error}"[:200]
    return reading


def trim() -> None:
    """Gives back what allocators keep of freed memory."""
    if hasattr(_process, "malloc_trim"):
        _process.malloc_trim(0)
    if "arrow" in read(synchronise=False):
        pool = sys.modules["pyarrow.lib"].default_memory_pool()
        if hasattr(pool, "release_unused"):
            pool.release_unused()
