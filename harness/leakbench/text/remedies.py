"""What the user can do about each kind of finding, and what it costs, when no holder says more."""

from leakbench.advice import COMMAND_LINE
from leakbench.model.judgement import TRANSIENT, Finding
from leakbench.model.pools import BY_COUNTER
from leakbench.model.terms import Cause, Verdict
from leakbench.text.describe import is_block_being_filled

RUN_LONGER = COMMAND_LINE.if_undecided
RESTARTS = (
    "This memory is freed only when the workers restart. "
    "To see whether it is a leak, measure again with persistent workers."
)
_BLOCK = "Allow for the whole block, or allocate a smaller one if you can do with fewer entries."
_COPIES = "If you keep tensors from workers, keep copies instead, which takes the time to copy each."

_LEAK = {
    Cause.PYTHON_OBJECTS: "Find what keeps these objects.",
    Cause.HEAP: "Find what keeps this memory. The heap holds the buffers of Python objects too.",
    Cause.MAPPING: "If your code maps files or memory, close each mapping when it is done with it.",
    Cause.UNCOUNTED: (
        "leakbench sees this memory grow, but cannot see what is in it. It may belong to a library with an "
        "allocator of its own, or to a process whose counters could not be read, such as one that sets its "
        "own PYTHONPATH."
    ),
    Cause.SHARED_MEMORY: f"Close and unlink each shared memory segment that your code makes. {_COPIES}",
    Cause.THREADS: "Close the iterator, pool or client that owns these threads, or make one and reuse it.",
    Cause.DESCRIPTORS: f"Close each file, socket or pipe, or the object that owns it. {_COPIES}",
    Cause.PROCESSES: "Stop each child process and wait for it, or close the pool that owns it.",
    Cause.CUDA: (
        "Find what keeps these tensors or arrays. If you only need a number, keep .item() instead, "
        "which waits for the GPU."
    ),
    Cause.PINNED: "Find what keeps the pinned batches, and copy only what you need out of them.",
}
_OTHER = {
    Cause.CACHE: (
        "Allow for this much memory. If the cache or buffer has a setting for its size, lowering it trades "
        "speed for memory."
    ),
    Cause.COPY_ON_WRITE: (
        "Allow for a copy of the parent's objects in each worker. Or keep the data in one NumPy or Arrow "
        "array instead of many Python objects, and convert each item as it is read."
    ),
    Cause.GARBAGE: (
        "Python frees this at its next full collection, so nothing needs doing if there is room for it. "
        "To free it sooner, call gc.collect() now and then. Each call pauses the program while it visits "
        "every object."
    ),
    Cause.FILE_PAGES: (
        "Nothing needs doing: the kernel drops these pages when it needs room. Monitor RssAnon, not RSS."
    ),
}


def remedy_of(finding: Finding) -> str:
    if finding.verdict is Verdict.BOUNDED and TRANSIENT in finding.processes.parents:
        return RESTARTS
    if is_block_being_filled(finding):
        return _BLOCK
    # A result of another release may name a pool that this one does not have.
    return remedy(finding.verdict, finding.cause, finding.signal) or finding.remedy


def remedy(verdict: Verdict, cause: Cause, signal: str) -> str:
    if verdict is Verdict.INCONCLUSIVE:
        return RUN_LONGER
    if verdict is Verdict.LEAK:
        return _LEAK.get(cause, "")
    if cause is Cause.ALLOCATOR:
        return BY_COUNTER[signal].remedy if signal in BY_COUNTER else ""
    return _OTHER.get(cause, "")
