"""What the user can do about each kind of finding."""

from leakbench.advice import COMMAND_LINE
from leakbench.pools import BY_COUNTER
from leakbench.terms import Cause, Verdict
from leakbench.verdict.model import TRANSIENT, Finding

RUN_LONGER = COMMAND_LINE.if_undecided
RESTARTS = (
    "This memory is freed only when the workers restart. "
    "To see whether it is a leak, measure again with persistent workers."
)

_LEAK = {
    Cause.PYTHON_OBJECTS: "Either something keeps these objects, or C code never releases them.",
    Cause.HEAP: "Native code allocates this memory and does not free it.",
    Cause.MAPPING: (
        "Something maps memory and never unmaps it. Close each mapping, or report it to the library."
    ),
    Cause.UNCOUNTED: (
        "leakbench sees this memory grow, but cannot see what is in it. It belongs to a library with an "
        "allocator of its own, or to a process whose counters could not be read, such as one that sets its "
        "own PYTHONPATH."
    ),
    Cause.SHARED_MEMORY: (
        "Close and unlink each shared memory segment. If you keep tensors from workers, keep copies instead."
    ),
    Cause.THREADS: "Stop and join each thread: close the iterator, pool or client that owns it.",
    Cause.DESCRIPTORS: (
        "Close each file, socket or pipe. If you keep tensors from workers, keep copies instead."
    ),
    Cause.PROCESSES: "Stop each child process and wait for it.",
    Cause.CUDA: "Find what keeps these tensors or arrays. If you only need a number, keep .item() instead.",
    Cause.PINNED: "Find what keeps the pinned batches, and copy what you need out of them.",
}
_OTHER = {
    Cause.CACHE: "Allow for this much memory, or lower the limit of the cache or buffer.",
    Cause.COPY_ON_WRITE: (
        "Allow for a copy of the parent's objects in each worker, "
        "or keep the data in one NumPy or Arrow array instead of many Python objects."
    ),
    Cause.GARBAGE: "Break the reference cycle, or call gc.collect() now and then.",
    Cause.FILE_PAGES: (
        "Nothing needs doing: the kernel drops these pages when it needs room. Monitor RssAnon, not RSS."
    ),
}


def remedy_of(finding: Finding) -> str:
    if finding.verdict is Verdict.BOUNDED and TRANSIENT in finding.processes.parents:
        return RESTARTS
    return remedy(finding.verdict, finding.cause, finding.signal)


def remedy(verdict: Verdict, cause: Cause, signal: str) -> str:
    if verdict is Verdict.INCONCLUSIVE:
        return RUN_LONGER
    if verdict is Verdict.LEAK:
        return _LEAK[cause]
    return BY_COUNTER[signal].remedy if cause is Cause.ALLOCATOR else _OTHER[cause]
