"""Where a leak comes from. Stacks are innermost frame first."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field


class Frame(Struct, frozen=True):
    function: str  # empty from tracemalloc, which does not record it
    file: str  # as it is imported: "ffcv/loader/epoch_iterator.py"
    line: int  # 0 where a library has no debugging information
    code: str = ""
    standard: bool = False  # it belongs to Python's own library, or to the interpreter
    own: bool = False  # it is the user's, and no installed package's

    @property
    def short_function(self) -> str:
        """C++ names come with their whole signature, and Rust's with a hash."""
        return re.sub(r"(?<=[\w>])\((?!anonymous).*|::h[0-9a-f]{16}\b.*", "", self.function)

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{self.function} ({place})" if self.function and place else self.function or place


Frames = tuple[Frame, ...]
KeptBy = Literal["python", "native"]


class Site(Struct, frozen=True, kw_only=True):
    """A call stack whose surviving bytes grow with the steps."""

    process: str  # "main", "workers", or "main and workers"
    bytes_per_step: float
    python: Frames = field(name="frames")
    native: Frames = field(name="native_frames")  # between the innermost Python frame and the allocator
    own_line: str | None = None  # FILE.py:LINE of the innermost frame that is the user's
    lost: bool | None = None  # nothing points to most of its blocks. None if that was not found out
    # If it is not lost: whether Python objects lead to most of its bytes, or only native code's own data
    # does. None if that was not found out.
    kept_by: KeptBy | None = None
    gpu: bool = False  # its bytes are on a GPU, and come from PyTorch's memory history
    carried: bool = False  # its blocks are lost only because those of another site are
    carries_bytes_per_step: float = 0  # of other sites, which are lost because its own blocks are
    regular: bool = False  # every step adds the same number of bytes
    paths: int = 1  # how many native call stacks it stands for, which a stripped library cannot name

    @property
    def costs_bytes_per_step(self) -> float:
        return self.bytes_per_step + self.carries_bytes_per_step

    @property
    def own_frame(self) -> Frame | None:
        return next((frame for frame in self.python if frame.own), None)


def costliest_first(sites: Iterable[Site]) -> tuple[Site, ...]:
    """A carried site comes last, since its bytes are a part of its owner's cost."""
    return tuple(sorted(sites, key=lambda site: (site.carried, -site.costs_bytes_per_step)))


class Handles(Struct, frozen=True, kw_only=True):
    """Threads, descriptors or child processes of one origin, whose number grows with the steps."""

    process: str
    per_step: float
    name: str  # a thread's class, what a descriptor points to, a child's command
    started: Frames = ()
    blocked: Frames = ()


class Attribution(Struct, frozen=True, kw_only=True):
    tool: str | None = None  # what traced the allocations
    steps: tuple[int, int] | None = None  # the span in which growth was looked for
    sites: tuple[Site, ...] = ()  # costliest first, as are the others
    # Of a test: lost or regular sites that are too small to show, and may still be a second leak.
    minor_sites: tuple[Site, ...] = ()
    imported: tuple[str, ...] = ()  # of a test: the packages that its own code imports
    threads: tuple[Handles, ...] = ()
    descriptors: tuple[Handles, ...] = ()
    processes: tuple[Handles, ...] = ()
    notes: tuple[str, ...] = ()  # what is missing, and why
    masked: tuple[str, ...] = ()  # the kinds of secret that were taken out of it


def culprit(frames: Frames) -> Frame | None:
    """The innermost frame that is not Python's own: `queue.put` blocks, but its caller is at fault."""
    return next((frame for frame in frames if not frame.standard), frames[0] if frames else None)
