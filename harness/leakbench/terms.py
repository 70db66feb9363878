"""The words that every stage shares. Their values are stored in results, so they never change."""

from enum import Enum

DEFAULT_TIMEOUT_S = 600.0


class Term(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Verdict(Term):
    """In order of precedence: a run's verdict is the first that applies."""

    LEAK = "leak"
    INCONCLUSIVE = "inconclusive"
    BOUNDED = "bounded"
    RECLAIMABLE = "reclaimable"
    FLAT = "flat"


class Cause(Term):
    PYTHON_OBJECTS = "python-objects"
    HEAP = "heap"
    MAPPING = "mapping"
    SHARED_MEMORY = "shared-memory"
    THREADS = "threads"
    DESCRIPTORS = "descriptors"
    PROCESSES = "processes"
    CUDA = "cuda"
    PINNED = "pinned"
    CACHE = "cache"
    COPY_ON_WRITE = "copy-on-write"
    GARBAGE = "garbage"
    ALLOCATOR = "allocator"
    FILE_PAGES = "file-pages"


class Device(Term):
    CPU = "cpu"
    CUDA = "cuda"


class Status(Term):
    MEASURED = "measured"
    SKIPPED = "skipped"
    ERROR = "error"


class Index(Term):
    """Where a package comes from."""

    PYPI = "pypi"
    CONDA = "conda"
