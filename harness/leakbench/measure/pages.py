"""The counters for which the kernel walks a process's pages. With torch, they are most of a sample's time."""

from leakbench.measure import procfs
from leakbench.measure.unwritten import UnwrittenHeap
from leakbench.model.series import Reading

# The sums of smaps_rollup. While they do not change by a single page, the pages lie where they were.
_SUMS = ("rss_anonymous", "lazy_free")


class PageCounter:
    """Of one process. `heap_mapped` is the size of malloc's large blocks, if the process has just said it."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._unwritten = UnwrittenHeap(pid)
        self._by_mapping: Reading = {}
        self._sums: list[int | None] = []  # when those were counted, with `heap_mapped`

    def read(self, heap_mapped: int | None, afresh: bool) -> Reading:
        """It goes through the single mappings if their sums have changed, or if it is to read `afresh`."""
        rollup = procfs.rollup(self._pid)
        earlier, self._sums = self._sums, [*map(rollup.get, _SUMS), heap_mapped]
        # A search for malloc's blocks that has failed gets another try.
        is_complete = None not in self._sums and "heap_unwritten" in self._by_mapping
        if is_complete and self._sums == earlier and not afresh:
            sizes = procfs.mappings(self._pid, procfs.maps(self._pid))
            if sizes.get("mapped") == self._by_mapping.get("mapped"):
                return rollup | self._by_mapping | sizes
        self._by_mapping = self._walk(heap_mapped)
        return rollup | self._by_mapping

    def _walk(self, heap_mapped: int | None) -> Reading:
        """All from one reading of smaps, so that they agree."""
        smaps = procfs.smaps(self._pid)
        unwritten = {} if heap_mapped is None else self._unwritten.read(smaps, heap_mapped)
        return procfs.mappings(self._pid, smaps) | unwritten
