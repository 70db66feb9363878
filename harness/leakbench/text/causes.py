"""The words for each cause of growth."""

from typing import NamedTuple

from leakbench.model.terms import Cause

_COPIES = "If you keep tensors from workers, keep copies instead, which takes the time to copy each."


class CauseText(NamedTuple):
    what: str  # what grew
    remedy: str  # what the user can do if no holder says more, and what it costs


CAUSES = {
    Cause.PYTHON_OBJECTS: CauseText(
        "Python objects",
        "Find what keeps these objects.",
    ),
    Cause.HEAP: CauseText(
        "the heap",
        "Find what keeps this memory. The heap holds the buffers of Python objects too.",
    ),
    Cause.MAPPING: CauseText(
        "memory mappings",
        "If your code maps files or memory, close each mapping when it is done with it.",
    ),
    Cause.UNCOUNTED: CauseText(
        "memory that leakbench has no counter for",
        "leakbench sees this memory grow, but cannot see what is in it. It may belong to a library with an "
        "allocator of its own, or to a process whose counters could not be read, such as one that sets its "
        "own PYTHONPATH.",
    ),
    Cause.SHARED_MEMORY: CauseText(
        "shared memory",
        f"Close and unlink each shared memory segment that your code makes. {_COPIES}",
    ),
    Cause.THREADS: CauseText(
        "threads",
        "Close the iterator, pool or client that owns these threads, or make one and reuse it.",
    ),
    Cause.DESCRIPTORS: CauseText(
        "file descriptors",
        f"Close each file, socket or pipe, or the object that owns it. {_COPIES}",
    ),
    Cause.PROCESSES: CauseText(
        "child processes",
        "Stop each child process and wait for it, or close the pool that owns it.",
    ),
    Cause.CUDA: CauseText(
        "GPU memory",
        "Find what keeps these tensors or arrays. If you only need a number, keep .item() instead, "
        "which waits for the GPU.",
    ),
    Cause.PINNED: CauseText(
        "pinned host memory",
        "Find what keeps the pinned batches, and copy only what you need out of them.",
    ),
    Cause.CACHE: CauseText(
        "a cache or buffer",
        "Allow for this much memory. If the cache or buffer has a setting for its size, lowering it trades "
        "speed for memory.",
    ),
    Cause.COPY_ON_WRITE: CauseText(
        "pages copied after a fork",
        "Allow for a copy of the parent's objects in each worker. Or keep the data in one NumPy or Arrow "
        "array instead of many Python objects, and convert each item as it is read.",
    ),
    Cause.GARBAGE: CauseText(
        "garbage awaiting collection",
        "Python frees this at its next full collection, so nothing needs doing if there is room for it. "
        "After gc.disable() there is no such collection. "
        "To free it sooner, call gc.collect() now and then. Each call pauses the program while it visits "
        "every object.",
    ),
    Cause.ALLOCATOR: CauseText(
        "freed memory that the allocator keeps",
        "",  # each pool has its own
    ),
    Cause.FILE_PAGES: CauseText(
        "pages of mapped files",
        "Nothing needs doing: the kernel drops these pages when it needs room. Monitor RssAnon, not RSS.",
    ),
}
