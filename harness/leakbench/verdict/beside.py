"""Two signals for `watch`: freed memory that malloc keeps, and anonymous memory that has no counter."""

from leakbench.measure.series import Reading
from leakbench.pools import MALLOC, PYMALLOC, Place, taken_bytes
from leakbench.terms import Cause
from leakbench.verdict.signals import Signal
from leakbench.verdict.thresholds import PAGES_BYTES


def _not_live(reading: Reading) -> int | None:
    if not {"rss_anonymous", "heap_free", PYMALLOC.held} <= reading.keys():
        return None
    return reading["rss_anonymous"] - reading[MALLOC.live] - taken_bytes(reading, Place.PRIVATE_MAPPINGS)


def _kept(reading: Reading) -> int | None:
    """Free blocks count only as far as they can be resident."""
    return None if (size := _not_live(reading)) is None else max(0, min(size, reading["heap_free"]))


def _unread(reading: Reading) -> int | None:
    return None if (size := _not_live(reading)) is None else max(0, size - reading["heap_free"])


KEPT = Signal(MALLOC.held or "", Cause.ALLOCATOR, _kept, least=PAGES_BYTES, exact=False)
UNREAD = Signal("rss_anonymous", Cause.UNCOUNTED, _unread, least=PAGES_BYTES, exact=False)
