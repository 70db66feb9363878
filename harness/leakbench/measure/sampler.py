"""Takes one sample: reads every process of the tree, from outside and through its agent."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from leakbench.measure import nvml, procfs
from leakbench.measure.pages import PageCounter
from leakbench.measure.protocol import Reply, Request
from leakbench.measure.settling import Settler, Sleep
from leakbench.measure.shared_memory import SharedMemory
from leakbench.measure.tree import Tree
from leakbench.model.series import Reading, Series, size_of_tree
from leakbench.units import MIB

# An agent needs the GIL, and a full collection of a large process takes seconds.
ANSWER_PATIENCE_S = 10


class Ask(Protocol):
    """Asks every process that has an agent. The replies are by pid."""

    def __call__(self, request: Request[Reply], patience_s: float, /) -> dict[int, Reply]: ...


class _AgentReading(Struct):
    counters: Reading
    unreadable: dict[str, str]
    role: str
    cost_s: float


class _Read(Request[_AgentReading], frozen=True, kw_only=True):
    handler = "read"
    passive: bool = False  # the job goes on running, so nothing is waited for
    collect: bool = False  # collect garbage and trim the allocators first
    thorough: bool = False


class _Collect(Request[None], frozen=True):
    """Collects the young garbage."""

    handler = "collect"


class Sampler:
    """It also keeps the series' peak, and its lists of the counters that could not be read."""

    def __init__(self, series: Series, tree: Tree, shared: SharedMemory, ask: Ask, gpu: bool) -> None:
        self.cost_s = 0.0  # the longest that a process was held up for the last reading
        self._series = series
        self._tree = tree
        self._shared = shared
        self._ask = ask
        self._gpu = gpu
        self._settler = Settler(tree)
        self._pages: dict[int, PageCounter] = {}  # by pid
        self._records: dict[int, int] = {}  # by pid: the highest RSS so far
        series.kernel_lacks = procfs.lacking_counters()

    def seen(self, detailed: bool) -> dict[str, Reading]:
        """Collects and trims nothing."""
        readings = self._read(_Read(), [] if detailed else [procfs.rollup], ANSWER_PATIENCE_S, detailed)
        self._tree.note_deaths({name for name, reading in readings.items() if "python" in reading})
        self._settler.note(sum(r.get("threads", 0) + r.get("descriptors", 0) for r in readings.values()))
        self._note_peak(readings)
        return readings

    def glance(self, patience_s: float, walk_pages: bool, has_copies: bool = False) -> dict[str, Reading]:
        """For a job that goes on running: it does not even wait for the GPU.

        `has_copies` says that copies of leakbench's share the job's pages.
        """
        readers = [procfs.activity, procfs.mapping_sizes, self._read_spike]
        for pid in self._tree.pids():  # first, since a worker may be gone by the time that it has answered
            self._tree.look_again(pid)
        readings = self._read(_Read(passive=True), readers, patience_s, detailed=walk_pages)
        if has_copies or readings.keys() != {self._tree.process(pid).name for pid in self._tree.living()}:
            for reading in readings.values():  # the shares were of another set of processes
                for counter in ("pss", "pss_file", "pss_anonymous"):
                    reading.pop(counter, None)
        elif walk_pages:
            self._note_peak(readings)
        return readings

    def live(self, thorough: bool, sleep: Sleep, earlier: dict[str, Reading]) -> dict[str, Reading]:
        """`earlier` is the last live reading at the same step, whose garbage still counts."""
        # It collects twice, since garbage can hold threads and workers, and their ends can leave garbage.
        self._ask(_Collect(), ANSWER_PATIENCE_S)
        self._settler.settle(thorough, sleep)
        readings = self._read(_Read(collect=True, thorough=thorough), [], ANSWER_PATIENCE_S, detailed=True)
        for name in readings.keys() & earlier.keys():
            if garbage := earlier[name].get("garbage"):
                readings[name]["garbage"] = garbage + readings[name].get("garbage", 0)
        return readings

    def before_steps(self) -> None:
        self._settler.note_end_of_pause()

    def _read(
        self,
        request: _Read,
        readers: Sequence[Callable[[int], Reading]],
        patience_s: float,
        detailed: bool,
    ) -> dict[str, Reading]:
        replies = self._ask(request, patience_s)
        self.cost_s = max((reply.cost_s for reply in replies.values()), default=0)
        pids = self._tree.pids()
        shared = self._shared.read(pids, self._tree.main)
        on_gpu = nvml.used_bytes() if self._gpu else {}
        self._pages = {pid: self._pages.get(pid) or PageCounter(pid) for pid in pids}
        self._records = {pid: self._records[pid] for pid in pids if pid in self._records}
        readings = {}
        for pid in pids:
            if not (reading := procfs.status(pid)):  # it has just ended
                continue
            reading |= procfs.descriptors(pid) | {"shared_memory": shared[pid]}
            for reader in readers:
                reading |= reader(pid)
            if pid in replies:
                reading |= replies[pid].counters
                self._series.unreadable |= replies[pid].unreadable
                self._tree.note_role(pid, replies[pid].role)
            if detailed:
                afresh = request.passive or request.thorough  # a running job can change between two files
                reading |= self._pages[pid].read(reading.get("heap_mapped"), afresh)
            if pid in on_gpu:
                reading["cuda_driver"] = on_gpu[pid]
            readings[self._tree.process(pid).name] = reading
        return readings

    def _read_spike(self, pid: int) -> Reading:
        """The kernel remembers the highest RSS, so a new record shows even if no sample fell on it."""
        record_bytes, rss_bytes = procfs.highest_and_present_rss(pid)
        is_new = record_bytes > self._records.get(pid, record_bytes)
        self._records[pid] = record_bytes
        return {"spike": record_bytes - rss_bytes} if is_new and record_bytes - rss_bytes >= MIB else {}

    def _note_peak(self, readings: dict[str, Reading]) -> None:
        self._series.peak_bytes = max(self._series.peak_bytes or 0, size_of_tree(readings.values()))
