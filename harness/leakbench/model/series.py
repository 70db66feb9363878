"""The raw record of a run."""

from collections.abc import Collection
from math import inf
from typing import Annotated

from msgspec import Meta, Struct

from leakbench.model.terms import DEFAULT_BUDGET_S, Term
from leakbench.units import GIB

MAIN = "main"

# One process at one moment, by counter. A counter that could not be read is absent, never zero.
# Beside the `live` and `held` counters of each pool, there are these. Sizes are bytes.
#   rss, rss_file, rss_shared, pss, pss_file, pss_anonymous, threads, descriptors, file_mappings
#   rss_anonymous        with what has been swapped out
#   lazy_free            the part of that which was given up with MADV_FREE, and which the kernel may take
#   shared_memory        each segment counts for the first process seen with it
#   mapped               anonymous mappings, except malloc's arenas and threads' stacks
#   mapped_shared        the mappings of shared memory, named or not. Their touched pages are in rss_shared
#   mapped_resident      the part of those that has been touched, without what is in lazy_free
#   arenas_resident      the same for malloc's arenas
#   heap_mapped          the part of the live heap that has mappings of its own
#   heap_unwritten       the part of that which was never written, and so is neither resident nor swapped.
#                        Absent unless every one of those mappings was found: see unwritten.py
#   heap_free            what malloc has taken from the system and not handed out
#   python_blocks        the number of Python's blocks; python_large_blocks, of those that went to malloc
#   garbage              what the collection before this reading freed
#   cuda_driver          the process's GPU memory, as NVML sees it
# `watch` has the pss counters, lazy_free, mapped_resident, arenas_resident and heap_unwritten only in the
# samples that walk the pages. It adds these.
#   cpu_us, wakeups      the CPU time so far, and the times that the main thread has gone to sleep
#   agent_cpu_us         the part of that time which was leakbench's
#   in_event_loop        1 if the main thread is waiting for events
#   modules, libraries   how many have been loaded
#   full_collections, young_collections   so far; full_garbage and young_garbage, the objects that they freed
#   collector_off        1 if the job has switched automatic collections off
#   unexamined_objects   at least so many objects that could be in a cycle are newer than the last collection
#   traced               1 once `--explain` has traced the process for a leak
#   spike                by how much its RSS was higher since the last sample, if that was a new record
#   out_of_memory        1 if it has failed with an error about memory, and `--explain` has yet to look
#   collected            1 if `--explain` has had it collect since the last sample
Reading = dict[str, int]


def size_of_tree(readings: Collection[Reading]) -> int:
    """Each page counts once. A library's pages count in full, though programs outside may share them."""
    files = sum(reading.get("pss_file", 0) for reading in readings)
    most_files = max((reading.get("rss_file", 0) for reading in readings if "pss_file" in reading), default=0)
    shares = sum(reading.get("pss") or reading.get("rss", 0) for reading in readings)
    return shares + max(0, most_files - files)


class Process(Struct, frozen=True, omit_defaults=True):
    name: str  # "main", "worker 1", ...
    parent: str | None
    command: str  # the kernel's short name for it, never its arguments
    script: str = ""  # the name of the Python file or module that it runs
    forked: bool = False  # it began with its parent's memory
    pooled: bool = False  # it is a fork, or a worker that multiprocessing or loky started
    role: str = ""  # in a watched job: a rank such as "rank 0", or the kind of its pool, such as "DataLoader"


class Sample(Struct, kw_only=True, omit_defaults=True):
    step: Annotated[int, Meta(ge=0, le=2**53)]  # curves hold it as a float
    time_s: float  # since the workload started
    stepping_s: float  # the part of that spent in steps
    seen: dict[str, Reading]  # by process, as the user would see it
    live: dict[str, Reading] | None = None  # after settling, collecting and trimming


class Count(Struct, frozen=True, array_like=True):
    step: float  # the second, for a watched job
    entries: int | None  # bytes, for a text or an array. None for a chain that has become too long to count
    members: int  # the containers that the path leads to
    own_bytes: int  # without their entries
    longest: int = 0  # the entries of the longest of them


class Container(Struct, kw_only=True, omit_defaults=True):
    """What censuses saw of a container that changed. It holds names, types and sizes, and never a value."""

    process: str
    path: str  # such as "trainer.callbacks[1].history"
    function: str = ""  # whose variable the path starts from, if it does not start from a module
    type: str
    in_bytes: bool = False
    on_gpu: bool = False  # the container is itself a tensor on a GPU
    limit: int | None = None
    package: str | None = None  # whose container it is. None for the user's own
    part_of: str = ""  # the class of that package which keeps it
    used_by: str | None = None  # another package, whose object leads the user to this one
    entry: str = ""  # the type of the newest entry, and of the largest thing in it
    way: str = ""  # from that entry to most of its bytes, if those lie deep inside it or are native
    entry_package: str | None = None  # that defines the entry's type
    entry_bytes: float = 0  # the mean size of an entry, without what other objects also keep
    entry_gpu_bytes: float = 0  # the part of that which is on a GPU
    entry_error_bytes: float = 0  # how far off the part on the host may be
    entry_gpu_error_bytes: float = 0  # and the part on a GPU
    entry_native_bytes: float = 0  # an estimate of what one entry owns beyond that, in malloc's blocks
    view_bytes: int = 0  # if the largest thing is a view: the size of its base
    # What its entries hold: a "graph", a "traceback", a "scalar" tensor, or "native" memory.
    traits: tuple[str, ...] = ()
    # Such as "train.py:12", if that line adds to it in every step and no code takes entries out.
    added_at: str = ""
    counts: list[Count] = []

    @property
    def gained_bytes(self) -> float:
        """From its first count to its last. A chain counts for as long as it could be counted."""
        counts = [count for count in self.counts if count.entries is not None]
        if not counts:
            return 0
        first, last = counts[0], counts[-1]
        new_entries = (last.entries or 0) - (first.entries or 0)
        return new_entries * self.entry_bytes + last.own_bytes - first.own_bytes

    @property
    def has_changed(self) -> bool:
        """Most whose length never changes are only objects that each step makes anew."""
        return len({count.entries for count in self.counts}) > 1


class CensusGap(Term):
    """Where a census did not look. A container that grows there is missed."""

    OLD_ENTRIES = "old-entries"  # some entries of a very large container
    DEPTH = "depth"  # the far end of a long chain of references
    TIME = "time"  # whatever it had not reached when its time ran out
    CROWD = "crowd"  # more containers changed than it can follow


class Link(Struct, frozen=True, kw_only=True):
    """An object in a reference cycle, and how it refers to the next. The last refers to the first."""

    type: str  # such as "Response" or "<function on_done>"
    attribute: str  # such as "stream", "children[...]" or "[...]". Empty if native code keeps the reference
    package: str | None  # that defines the type. None for the user's own code, and "Python" for a built-in


class Cycle(Struct, frozen=True, kw_only=True):
    """One kind of reference cycle in the garbage of a process at one moment."""

    links: tuple[Link, ...]  # the shortest way round
    count: int
    kept_bytes: int  # without native memory. Where one cycle leads to another, both count the same bytes
    garbage_bytes: int  # all the garbage at that moment, weighed alike


class Obstacle(Term):
    """Why the agent is not in a process that was running already."""

    OTHER_USER = "other-user"
    OTHER_NAMESPACE = "other-namespace"
    YAMA = "yama"
    FORBIDDEN = "forbidden"  # the system lets no debugger at it, for another reason
    DEBUGGING_OFF = "debugging-off"  # the job has switched sys.remote_exec off
    NO_DEBUGGER = "no-debugger"
    STATIC = "static"  # its Python exports no functions
    REPLACED = "replaced"  # its Python or C library is no longer on disk
    TOO_OLD = "too-old"
    ASLEEP = "asleep"  # its main thread has not taken the call yet
    FAILED = "failed"


class Unattached(Struct, frozen=True, omit_defaults=True):
    obstacle: Obstacle
    detail: str = ""  # the other user's id, or what failed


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
    seconds: float = inf
    growth_bytes: float = inf
    live: bool  # settle, collect and trim for the sample
    thorough: bool = False  # and spare no time doing so
    census: bool = True  # count the containers
    rest_s: float = 0  # let this long pass before the steps


class Budgets(Struct, frozen=True, kw_only=True):
    """How long a run may spend in steps, and how much it may grow, before it is ended."""

    seconds: float = DEFAULT_BUDGET_S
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
    attached: bool = False  # the job was running already
    unattached: dict[str, Unattached] = {}  # by process: why `--explain` could not load the agent into it
    launcher: str = ""  # the program that runs the job outside the watched processes, such as "srun"
    asynchronous: bool = False  # the steps ran on an event loop
    budgets: Budgets = Budgets()  # as the pacer fitted them under the hard stops
    unreadable: dict[str, str] = {}  # by counter: why leakbench's own reader gave it up
    kernel_lacks: list[str] = []  # the counters that this kernel gives for no process
    containers: list[Container] = []
    counted: list[str] = []  # the watched processes whose containers `--explain` has counted
    uncounted: dict[str, str] = {}  # by process: why its last census failed
    census_gaps: dict[str, list[CensusGap]] = {}  # by process: what its last two full censuses left out
    cycles: dict[str, list[Cycle]] = {}  # by process: those that kept most, when it had the most garbage
    memory_bytes: int | None = None  # what the machine, or its container, had for the run
    process_memory_bytes: int | None = None  # what `ulimit` left for each process
    gpu_bytes: int | None = None  # the size of its largest card

    @property
    def stepping_s(self) -> float:
        """Without the first step, which holds the imports and the set-up."""
        return self.samples[-1].stepping_s - self.samples[0].stepping_s if self.samples else 0

    @property
    def is_from_outside(self) -> bool:
        """Whether the job was running already, and no agent has answered from inside it."""
        readings = (reading for sample in self.samples for reading in sample.seen.values())
        return self.attached and not any("modules" in reading for reading in readings)

    @property
    def steps(self) -> int:
        return self.samples[-1].step if self.samples else 0
