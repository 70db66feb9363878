"""The words that every stage shares. Their values are stored in results, so they never change."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from leakbench.advice import COMMAND_LINE, Advice

DEFAULT_TIMEOUT_S = 600.0
DEFAULT_BUDGET_S = 60.0
# `later_codes` puts this before a stored cause that a later release has added.
LATER_CAUSE = "of a later release: "
if TYPE_CHECKING:
    Unit = Literal["bytes", "threads", "descriptors", "processes", "mappings", "objects"]
else:
    Unit = str  # a stored result may have a unit that a later release has added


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

    @property
    def rank(self) -> int:
        """The sort key that puts the verdict with the highest precedence first."""
        return list(Verdict).index(self)


class Cause(Term):
    PYTHON_OBJECTS = "python-objects"
    HEAP = "heap"
    MAPPING = "mapping"
    UNCOUNTED = "uncounted"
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

    @classmethod
    def _missing_(cls, value: object) -> "Cause | None":
        """A stored cause that is none of these can be shown, compared and stored again. A typo is refused."""
        if not (isinstance(value, str) and value.startswith(LATER_CAUSE)):
            return None
        code = value.removeprefix(LATER_CAUSE)
        cause = str.__new__(cls, code)
        cause._name_ = cause._value_ = code
        return cause


class Device(Term):
    CPU = "cpu"
    CUDA = "cuda"


class Index(Term):
    """Where a package comes from."""

    PYPI = "pypi"
    CONDA = "conda"


def default_timeout_s(budget_s: float | None) -> float:
    """Set-up and sampling come on top of the time spent in steps."""
    return max(DEFAULT_TIMEOUT_S, 4 * (budget_s or 0))


class Settings(Struct, frozen=True, kw_only=True):
    """How the user wants things measured."""

    python: Path | None = None  # the user's own interpreter, in place of the target's stack
    steps: int | None = None
    quick: bool = False
    budget_s: float | None = None  # if given, it replaces the length that a case states
    explain: bool = False
    timeout_s: float = DEFAULT_TIMEOUT_S
    timeout_was_given: bool = False  # by the user
    max_memory_bytes: int | None = None
    cwd: Path | None = None  # where the workload runs, in place of an empty folder
    advice: Advice = COMMAND_LINE  # the remedies that this user has options for
