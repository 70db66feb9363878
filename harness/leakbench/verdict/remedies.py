"""What the user does about each finding."""

from leakbench.pools import BY_COUNTER
from leakbench.terms import Cause, Verdict

RUN_LONGER = "Run longer, with --budget or --steps. If --timeout or --max-memory ended it, raise that too."
RESTARTS = "Only their restart gives it back. Measure persistent workers to see whether it is a leak."

_LEAK = {
    Cause.PYTHON_OBJECTS: "Something keeps these objects, or C code has lost its references to them.",
    Cause.HEAP: "Native code keeps this memory, or has lost it.",
    Cause.MAPPING: "Something maps memory and never unmaps it. Close each mapping, or report the library.",
    Cause.UNCOUNTED: (
        "leakbench sees only the pages of this memory. It belongs to a library with an allocator of its own, "
        "or to a process whose counters could not be read, such as one with its own PYTHONPATH."
    ),
    Cause.SHARED_MEMORY: "Close and unlink each segment, and copy tensors from workers before keeping them.",
    Cause.THREADS: "Stop and join each thread: close the iterator, pool or client that owns it.",
    Cause.DESCRIPTORS: "Close each file, socket or pipe, and copy tensors from workers before keeping them.",
    Cause.PROCESSES: "Stop each child process and wait for it.",
    Cause.CUDA: "Find what keeps these tensors or arrays, and keep the numbers from .item() in their place.",
    Cause.PINNED: "Find what keeps the pinned batches, and copy what you need out of them.",
}
_OTHER = {
    Cause.CACHE: "Budget for the plateau, or lower the limit of the cache or buffer.",
    Cause.COPY_ON_WRITE: (
        "Budget for a copy of the parent's objects in each worker, "
        "or keep the data in one NumPy or Arrow array in place of many Python objects."
    ),
    Cause.GARBAGE: "Break the reference cycle, or call gc.collect() now and then.",
    Cause.FILE_PAGES: "Nothing: the kernel drops these pages when it needs room. Watch RssAnon, not RSS.",
}


def remedy(verdict: Verdict, cause: Cause, signal: str) -> str:
    if verdict is Verdict.INCONCLUSIVE:
        return RUN_LONGER
    if verdict is Verdict.LEAK:
        return _LEAK[cause]
    return BY_COUNTER[signal].remedy if cause is Cause.ALLOCATOR else _OTHER[cause]
