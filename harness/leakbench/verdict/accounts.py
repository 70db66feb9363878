"""Splits the anonymous memory of one reading into parts that add up to it.

    anonymous memory = live in the pools - not written yet + the allocators' reserve + the remainder

The remainder is whatever no counter accounts for, so no growth can fall between the parts.
"""

from leakbench.model.pools import MALLOC, POOLS, PYMALLOC, Place, taken_bytes
from leakbench.model.series import Reading

# Only a reading that has walked the process's pages has these.
_FROM_PAGES = ("arenas_resident", "mapped_resident", "heap_unwritten", "lazy_free")


def has_pages(reading: Reading) -> bool:
    return "arenas_resident" in reading


def without(reading: Reading, *counters: str) -> Reading:
    return {name: size for name, size in reading.items() if name not in counters}


def without_pages(reading: Reading) -> Reading:
    """Readings can be compared only if their parts were worked out in the same way."""
    return without(reading, *_FROM_PAGES)


def counts_both_allocators(reading: Reading) -> bool:
    return MALLOC.live in reading and PYMALLOC.live in reading


def anonymous_bytes(reading: Reading) -> int | None:
    return reading.get("rss_anonymous", reading.get("rss"))


def unwritten_bytes(reading: Reading) -> int:
    """The part of malloc's large blocks that was never written to, as in a new array of zeros."""
    if "heap_unwritten" in reading:
        return reading["heap_unwritten"]
    # Without that counter, it is at least what the pools hold beyond the pages that are there.
    in_pools = taken_bytes(reading, Place.PRIVATE_MAPPINGS)
    if "mapped_resident" in reading:
        missing = reading.get("heap_mapped", 0) + in_pools - reading["mapped_resident"]
    else:
        missing = reading.get(MALLOC.live, 0) + in_pools - (anonymous_bytes(reading) or 0)
    return max(0, min(missing, reading.get("heap_mapped", missing)))


def heap_reserve_bytes(reading: Reading) -> int:
    """The free blocks of malloc's arenas that are resident. It is negative if live blocks are not."""
    if MALLOC.live not in reading:
        return 0
    if has_pages(reading):
        resident = reading["arenas_resident"] - (reading[MALLOC.live] - reading.get("heap_mapped", 0))
    else:
        resident = max(0, _beside_the_pools(reading))
    # Pages beyond malloc's free blocks are another allocator's, such as one that moves the program break.
    return min(resident, reading.get("heap_free", resident))


def remainder_bytes(reading: Reading) -> int:
    """The anonymous memory that is neither in a pool nor in an allocator's reserve."""
    return _beside_the_pools(reading) - heap_reserve_bytes(reading) - reading.get("lazy_free", 0)


def live_in_pools_of_unknown_size(reading: Reading) -> int:
    """A pool such as Arrow's does not say how much it holds, so its reserve is part of the remainder."""
    return sum(reading.get(pool.live, 0) for pool in POOLS if pool.held is None)


def _beside_the_pools(reading: Reading) -> int:
    written_heap = reading.get(MALLOC.live, 0) - unwritten_bytes(reading)
    return (anonymous_bytes(reading) or 0) - written_heap - taken_bytes(reading, Place.PRIVATE_MAPPINGS)
