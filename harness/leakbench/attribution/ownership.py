"""Tells the lost objects that leak from those that they merely keep alive. No I/O.

A lost dict takes its keys and values with it, wherever they were made. Only the dict's origin is at fault.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# A stale word in a block can look like a pointer. A real owner points to a fair part of a site's blocks.
_OWNING_SHARE = 0.1
_CARRIED_SHARE = 0.5


@dataclass(frozen=True)
class LostBlocks:
    """The lost blocks of one call stack."""

    count: int
    size_bytes: int
    pointed_to: int  # how many of them a lost block of another site points to


@dataclass(frozen=True)
class Ownership:
    carried: bool  # its blocks are lost only because those of another site are
    carries: float  # the bytes of other sites that are lost with each byte of its own


def ownership_of(sites: Sequence[LostBlocks], pointers: Mapping[tuple[int, int], int]) -> list[Ownership]:
    """`pointers` counts, for two sites' numbers, the lost blocks of the second that the first points to."""
    owned: dict[int, set[int]] = defaultdict(set)
    for (owner, target), count in pointers.items():
        blocks = sites[target]
        if count >= _OWNING_SHARE * blocks.count and blocks.pointed_to > _CARRIED_SHARE * blocks.count:
            owned[owner].add(target)
    reached = [_reached_from(number, owned) for number in range(len(sites))]
    # The sites of a cycle that nothing else leads to are all at fault, since any of them may be.
    carried = {
        target for owner, targets in enumerate(reached) for target in targets if owner not in reached[target]
    }
    found, unassigned = [], set(carried)
    for number, blocks in enumerate(sites):
        if number in carried or not blocks.size_bytes:
            found.append(Ownership(carried=number in carried, carries=0))
            continue
        carried_bytes = sum(sites[target].size_bytes for target in reached[number] & unassigned)
        unassigned -= reached[number]
        found.append(Ownership(carried=False, carries=carried_bytes / blocks.size_bytes))
    return found


def _reached_from(start: int, owned: Mapping[int, set[int]]) -> set[int]:
    reached, waiting = {start}, [start]
    while waiting:
        further = owned.get(waiting.pop(), set()) - reached
        reached |= further
        waiting += further
    return reached
