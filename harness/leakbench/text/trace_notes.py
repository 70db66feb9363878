"""The notes of `--explain`: what it could not find out, and why."""

from leakbench.units import format_bytes
from leakbench.wording import counted

STORED_EARLY = (
    "This is the verdict after the first steps. The run had not ended when it was stored, and a longer one "
    "may show that the growth levels off."
)
MAY_BE_REUSED = (
    "The steps could not be traced with Python's free lists kept empty. A dict, list, tuple or float may be "
    "charged to a line that had its memory earlier."
)
NO_PROOF = "The search for pointers to this memory failed, so it is not known whether the memory is lost."
WORKER_NOT_TRACED = "A worker could not be traced, so its lines are missing."


def could_not_start(error: Exception) -> str:
    return f"Tracing could not start: {error}"


def failed(error: Exception) -> str:
    return f"Tracing failed ({error}), so no line is named."


def no_gpu_history(why: str) -> str:
    return f"PyTorch did not record the lines that allocate GPU memory: {why}."


def without_memray(not_installed: Exception | None, not_finished: Exception | None) -> str:
    if not_finished:
        why = f"the workload did not finish under it ({not_finished})."
    elif not_installed:
        why = str(not_installed)
    else:
        why = "it cannot be imported in this stack."
    return (
        f"memray was not used: {why} tracemalloc stood in for it, which gives no native frames and sees only "
        "memory taken through Python's allocators, not what a C library takes from malloc."
    )


# The rest is about watched jobs.

NOTHING_FOUND = (
    "No line kept allocating while the job was traced. Watch it for longer, so that more of it is traced."
)
STILL_READING = (
    "The trace had not been read yet, so the line that allocates is not known. Watch the job for longer."
)
TOO_BRIEF = (
    "The leak has not lasted long enough for a whole trace, so the line that allocates is not known. "
    "Watch the job for longer."
)
NO_AGENT = (
    "Nothing was counted or traced, because leakbench could not load its agent into the leaking process. It "
    "needs a Python that reads PYTHONPATH, so run the job without -I, -E and -S."
)


def no_room(least_free_bytes: int) -> str:
    return (
        f"Nothing was traced, because less than {format_bytes(least_free_bytes)} of memory was free. To find "
        "the line, give the job more memory or a smaller input."
    )


def has_a_profiler(process: str) -> str:
    return not_traced(process, "it has a profiler of its own, which memray would replace")


def unreadable(process: str) -> str:
    why = "what memray had recorded could not be read, or needed more memory than the job could spare"
    return not_traced(process, why)


def no_disk(process: str, least_free_bytes: int) -> str:
    why = f"the temporary folder has less than {format_bytes(least_free_bytes)} free"
    return not_traced(process, f"{why}. Set TMPDIR to a larger one")


def memray_not_installed(process: str, failure: str) -> str:
    return not_traced(process, f"memray could not be installed ({failure})")


def not_traced(process: str, why: str) -> str:
    return f"{process} was not traced: {why}."


def not_collected(process: str, why: str) -> str:
    return (
        f"No garbage collection was asked of {process}, because {why}. If calling gc.collect() in its loop "
        "stops the growth, the cause is garbage and not a leak."
    )


def work_done(counts: int, collections: int, traced_s: float) -> str:
    return (
        f"--explain counted containers {counted(counts, 'time')}, asked for "
        f"{counted(collections, 'full garbage collection')}, and traced allocations for "
        f"{counted(round(traced_s), 'second')}."
    )
