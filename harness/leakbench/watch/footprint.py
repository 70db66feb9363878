"""What the tracer itself adds to a process, which must not pass for the job's growth."""

from leakbench.model.pools import PYMALLOC
from leakbench.model.series import Reading

_ARENAS = PYMALLOC.held or ""
_HANDLES = {"threads", "descriptors"}
_WITH_FILE_PAGES = {"rss_file", "rss", "pss", "pss_file"}


class Footprint:
    """memray adds a thread and some descriptors, maps its capture file, and stays loaded afterwards."""

    def __init__(self) -> None:
        self._before: Reading = {}  # the last sample before the window, until the first after it
        self._handles: Reading = {}
        self._file_pages = 0

    def begin(self, reading: Reading) -> None:
        self._before, self._handles = reading, {}

    def take_off(self, reading: Reading, is_open: bool) -> None:
        before = self._before
        if "rss_file" in reading.keys() & before.keys():
            self._file_pages = max(0, reading["rss_file"] - before["rss_file"])
        for counter in _WITH_FILE_PAGES & reading.keys():
            reading[counter] -= self._file_pages
        for counter in _HANDLES & reading.keys():
            if counter in before:
                added = max(0, reading[counter] - before[counter])
                first = self._handles.setdefault(counter, added)
                self._handles[counter] = first if is_open else min(first, added)
            reading[counter] = max(0, reading[counter] - self._handles.get(counter, 0))
        if reading.get(_ARENAS) == 0 and before.get(_ARENAS) and "mapped" in reading.keys() & before.keys():
            # Python gives no sizes while its allocator is traced. New arenas still show as mappings.
            gained = max(0, _own_mappings(reading) - _own_mappings(before))
            reading |= {counter: before[counter] + gained for counter in (PYMALLOC.live, _ARENAS)}
        if not is_open:
            self._before = {}
        reading["traced"] = 1


def _own_mappings(reading: Reading) -> int:
    return reading["mapped"] - reading.get("heap_mapped", 0)
