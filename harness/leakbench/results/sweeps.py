"""What a sweep knows of each test, and `sweep.json`. Keys may be added to that; none may change or go."""

from pathlib import Path

from msgspec import Struct

from leakbench.errors import Exit
from leakbench.model.terms import Term
from leakbench.results.sameness import Origin
from leakbench.sharding import Shard

FORMAT = 1
SWEEP_FILE = "sweep.json"
SUMMARY_FILE = "summary.md"


def without_parameters(test_id: str) -> str:
    return test_id.partition("[")[0]


def is_too_little(judged: int, tests: int) -> bool:
    """A run that judged fewer than half of its tests is no success."""
    return 2 * judged < tests


class Test(Struct, frozen=True):
    id: str  # pytest's node id; for an installed test, with its path as it is imported
    file: Path
    name: str  # in that file


class Status(Term):
    CLEAN = "clean"
    LEAK = "leak"
    HELD = "held"  # it grows, but that is not a library's fault
    NOT_JUDGED = "not judged"
    UNPROVED = "unproved"  # only inside the judge: a short run showed growth that a long one has to confirm


class Keeper(Term):
    """Who is responsible for a test's growth."""

    LIBRARY = "library"
    TEST = "test"
    REGISTRY = "registry"
    PYTEST = "pytest"


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    status: Status
    reason: str = ""  # why it was not judged, or what holds the memory
    keeper: Keeper | None = None
    culprits: tuple[str, ...] = ()  # the signature of its growth
    origins: tuple[Origin, ...] = ()  # the culprits in full, and the lesser origins
    bytes_per_run: float = 0
    result: str | None = None  # its verdict's file, within the sweep's folder
    # For a clean test: how often it ran, and the N of the rarest leak that this rules out, once in N runs.
    runs: int = 0
    rarest: int = 0
    collected: bool = True  # if not, it stands for a whole file of tests


class Leak(Struct, frozen=True, kw_only=True):
    tests: tuple[str, ...]
    title: str
    call: str | None = None  # the leaking call that the title names
    culprits: tuple[str, ...]
    origins: tuple[Origin, ...] = ()
    evidence: str  # the holder, or the place that allocates
    bytes_per_run: float  # of the first test
    report: str | None = None  # its folder, within the sweep's
    script: str | None = None  # the short loop, if one shows the same leak
    new: bool = True  # the baseline does not have it


class Sweep(Struct, frozen=True, kw_only=True):
    format: int
    leaks: tuple[Leak, ...]
    tests: tuple[Outcome, ...] = ()
    arguments: tuple[str, ...] = ()
    python: str = ""
    packages: tuple[str, ...] = ()
    shard: Shard = Shard()
    selection: str = ""  # a digest of the ids of all shards' tests
    screening_s: float = 0
    duration_s: float = 0
    problems: tuple[str, ...] = ()
    summary: str = SUMMARY_FILE  # it has another name if that file was edited
    kept: tuple[str, ...] = ()  # the files and folders of earlier sweeps that may hold someone's work
    stopped: bool = False  # by --max-time or a signal. The same command goes on from there
    shortfalls: tuple[str, ...] = ()  # why what was judged is too little for a success

    def having(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in self.tests if outcome.status is status]

    @property
    def exit_code(self) -> Exit:
        if any(leak.new for leak in self.leaks):
            return Exit.FINDING
        return Exit.UNMEASURED if self.problems or self.shortfalls else Exit.OK
