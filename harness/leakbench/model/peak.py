"""The highest memory of a watched job, and what held it. docs/peak.md describes the fields."""

from msgspec import Struct, field

from leakbench.model.attribution import Frames
from leakbench.model.series import MAIN

KILLED = "killed"


class Holding(Struct, frozen=True, kw_only=True):
    """What one variable or attribute kept alive at one moment. It has names and types, and no value."""

    process: str = MAIN
    path: str
    function: str = ""  # whose variable the path starts from, if it does not start from a module
    type: str
    entries: int | None = None  # None if it is no container
    size_bytes: int
    grown_bytes: int = 0  # since the first inventory that had it
    gpu_bytes: int = 0  # the part of that which is on a GPU
    entry: str = ""  # the way from it, or from its largest entry, to the bytes
    with_graph: bool = False  # that way ends at a tensor which keeps an autograd graph
    estimated: bool = False  # from a sample of its entries
    cell: int | None = None  # the notebook's cell whose result or function has the most of it
    package: str | None = None  # these three are as in a `Container`
    part_of: str = ""
    used_by: str | None = None


class PeakSite(Struct, frozen=True, kw_only=True):
    """A call stack whose memory was alive at the highest moment of a trace."""

    process: str
    size_bytes: int  # of what it allocated while it was traced
    python: Frames = field(name="frames")
    own_line: str | None = None
    gpu: bool = False


class Peak(Struct, frozen=True, kw_only=True):
    size_bytes: int = field(name="bytes")  # resident, with each page counted once
    at_s: float
    usual_bytes: int  # the median of the run
    holders: tuple[Holding, ...] = ()  # largest first
    sites: tuple[PeakSite, ...] = ()
    counted_at_s: float | None = None  # when the holders were counted
    uncounted: str = ""  # why the last attempt at that failed
    stack: Frames = ()  # where the job was then, or where it failed
    # `KILLED`, or the type of the error that nothing caught. None if the job did not run out of memory.
    out_of_memory: str | None = None
    failed_process: str = ""  # the one that did
