"""The counters that need each mapping's pages. With torch imported, they are the slowest part of a sample."""

from leakbench.measure import procfs
from leakbench.measure.unwritten import UnwrittenHeap
from leakbench.model.series import Reading

# While none of these changes by a single page, the pages are taken to lie where they were.
_TOTALS = ("rss_anonymous", "lazy_free", "heap_mapped")


class PageCounter:
    """Of one process. Its methods take the rest of the process's reading."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._unwritten = UnwrittenHeap(pid)
        self._totals: list[int] | None = None  # at the last walk
        self._walked: Reading = {}

    def walk(self, reading: Reading) -> Reading:
        """All from one walk of the pages, so that they agree even if the process is running."""
        smaps = procfs.smaps(self._pid)
        self._walked = procfs.mappings(self._pid, smaps)
        if "heap_mapped" in reading:
            self._walked |= self._unwritten.read(smaps, reading["heap_mapped"])
        self._totals = _exact_totals(reading)
        return dict(self._walked)

    def read(self, reading: Reading) -> Reading:
        """For a process that is paused. It walks the pages only if they have changed."""
        totals = _exact_totals(reading)
        # A search for malloc's blocks that failed gets another try.
        if totals is not None and totals == self._totals and "heap_unwritten" in self._walked:
            sizes = procfs.mappings(self._pid, procfs.maps(self._pid))
            if sizes.get("mapped") == self._walked.get("mapped"):
                return self._walked | sizes
        return self.walk(reading)


def _exact_totals(reading: Reading) -> list[int] | None:
    """None without smaps_rollup, which alone gives `lazy_free`. The kernel's other totals are estimates."""
    return [reading[name] for name in _TOTALS] if all(name in reading for name in _TOTALS) else None
