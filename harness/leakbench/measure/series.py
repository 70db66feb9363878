"""The raw record of a run. `None` always means that a counter could not be read, never zero."""

from typing import Annotated

from msgspec import Meta, Struct

from leakbench.terms import Term
from leakbench.units import GIB

MAIN = "main"


class Reading(Struct, kw_only=True, omit_defaults=True):
    """One process at one moment. Sizes are bytes."""

    # From /proc.
    rss: int | None = None
    rss_anonymous: int | None = None  # with what has been swapped out
    rss_file: int | None = None
    rss_shared: int | None = None
    pss: int | None = None
    pss_anonymous: int | None = None
    threads: int | None = None
    descriptors: int | None = None
    shared_memory: int | None = None  # each segment counts for the first process seen with it
    file_mappings: int | None = None
    mapped: int | None = None  # anonymous mappings, but for malloc's arenas and threads' stacks
    mapped_resident: int | None = None  # the part of them that has been touched
    arenas_resident: int | None = None  # what is resident of malloc's arenas, live or free
    # From the probe inside the process.
    heap: int | None = None  # live malloc blocks
    heap_mapped: int | None = None  # the part of them that has mappings of its own
    python: int | None = None  # live blocks of Python's small-object allocator
    python_arenas: int | None = None
    python_blocks: int | None = None  # a count, large blocks included
    python_large_blocks: int | None = None  # a count of those that went to malloc
    arrow: int | None = None  # Arrow's pool, unless it draws on malloc
    cuda_allocated: int | None = None
    cuda_reserved: int | None = None
    pinned: int | None = None
    pinned_reserved: int | None = None
    garbage: int | None = None  # what the collection before this reading freed
    # From NVML.
    cuda_driver: int | None = None


class Process(Struct, frozen=True):
    name: str  # "main", "worker 1", ...
    parent: str | None
    command: str  # the kernel's short name for it, never its arguments


class Sample(Struct, kw_only=True, omit_defaults=True):
    step: Annotated[int, Meta(ge=0, le=2**53)]  # curves hold it as a float
    time_s: float  # since the workload started
    stepping_s: float  # the part of that spent in steps
    seen: dict[str, Reading]  # by process, as the user would see it
    live: dict[str, Reading] | None = None  # after settling, collecting and trimming


class Ending(Term):
    """Why a run ended."""

    DECIDED = "decided"
    STEPS = "steps"
    TIME_BUDGET = "time-budget"
    GROWTH_BUDGET = "growth-budget"
    HANDLE_BUDGET = "handle-budget"
    MAX_MEMORY = "max-memory"
    TIMEOUT = "timeout"
    EXITED = "exited"
    INTERRUPTED = "interrupted"


class Burst(Struct, frozen=True, kw_only=True):
    """Steps to run before the next sample. It ends at the first of its limits, after at least one step."""

    steps: int  # 0 reads the last sample again
    seconds: float
    growth_bytes: float
    live: bool  # settle, collect and trim for the sample
    thorough: bool = False  # and spare no time doing so


class Budgets(Struct, frozen=True, kw_only=True):
    """How long a run may take, and how much it may grow, before it is ended."""

    seconds: float = 60
    bytes: float = GIB
    # Above what pools and caches of handles hold, and well under the usual limits.
    threads: float = 400
    descriptors: float = 1200
    processes: float = 80


class Series(Struct, kw_only=True, omit_defaults=True):
    samples: list[Sample] = []
    processes: list[Process] = []
    peak_bytes: int | None = None  # of the whole tree, shared pages counted once
    ending: Ending | None = None  # None while it runs
    notes: list[str] = []
    asynchronous: bool = False  # the steps ran on an event loop
    budgets: Budgets = Budgets()  # as the pacer fitted them under the hard stops
    unreadable: dict[str, str] = {}  # by counter: why leakbench's own reader gave it up

    @property
    def steps(self) -> int:
        return self.samples[-1].step if self.samples else 0
