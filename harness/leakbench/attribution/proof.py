"""Traces a few more steps, and finds out for each call stack what keeps the blocks that survive them."""

import marshal
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from leakbench.attribution.idle_clock import IdleClock
from leakbench.attribution.pointers import (
    OUTSIDE,
    Flags,
    Numbers,
    Pointers,
    Ranges,
    Words,
    find_pointers,
    read_memory,
)
from leakbench.attribution.records import LOST_SHARE, Fate, RawStack, stack_key
from leakbench.measure.failures import Returned
from leakbench.measure.session import Session

# A stale word in a block can look like a pointer. A real owner points to a fair part of a site's blocks.
_OWNING_SHARE = 0.1
_CARRIED_SHARE = 0.5

# Stale pointers in stacks and free lists pin a few blocks, so quick steps go on until those are a small part.
_MOST_TIMES, _QUICK_S = 4, 2


@dataclass(frozen=True)
class PythonMemory:
    """What the traced process says of its objects."""

    referents: Words  # the new objects that old ones refer to
    objects: Ranges  # the old objects themselves
    buffers: Ranges  # the contents of old arrays, where Python code can store objects and addresses


def keepers(
    blocks: Ranges, from_python: Flags, pointers: Pointers, python: PythonMemory
) -> tuple[Flags, Flags]:
    """For each block, whether Python keeps it, and whether only native code does. It can be neither.

    The traced blocks are new, and everything else is old. Python keeps a block if an old Python object leads
    to it through new blocks. An old object that merely points to native data does not count: a C++ container
    that grows inside one extension object is kept by native code.

    `from_python` says of each block whether Python's own allocator handed it out.
    """
    in_an_old_object = python.objects.contain(pointers.places) & from_python[pointers.targets]
    in_an_old_array = python.buffers.contain(pointers.places)
    first_blocks = np.concatenate(
        [
            blocks.number_of(python.referents),
            blocks.number_of(python.buffers.starts),  # an array that was resized
            pointers.targets[in_an_old_object | in_an_old_array],
        ]
    )
    is_kept = ~pointers.lost()
    by_python = is_kept & pointers.reached_from(first_blocks[first_blocks != OUTSIDE])
    # The collector cannot see into every container, so an object with no known owner proves nothing.
    by_some_object = pointers.reached_from(np.flatnonzero(is_kept & from_python))
    return by_python, is_kept & ~by_python & ~by_some_object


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
    """Tells the lost objects that leak from those that they merely keep alive.

    A lost dict takes its keys and values with it, wherever they were made. Only its own origin is at fault.
    `pointers` counts, for two sites' numbers, the lost blocks of the second that the first points to.
    """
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


class _Survivors(msgspec.Struct):
    """The answer of leakbench_agent/trace/survivors.py."""

    blocks: bytes
    stacks: list[tuple[RawStack, RawStack]]
    links: bytes
    referents: bytes
    object_starts: bytes
    object_sizes: bytes
    buffers: bytes


def step_for_proof(session: Session, least_steps: int, most_bytes: int) -> None:
    folder, first = session.contained.scratch, session.steps
    clock = IdleClock(session.tree.pids)
    with suppress(Returned):
        while (done := session.steps - first) < _MOST_TIMES * least_steps:
            if done >= least_steps and clock.seconds() >= _QUICK_S:
                break
            session.step(min(max(1, done), least_steps))
            if any(file.stat().st_blocks * 512 > most_bytes for file in folder.glob("*.proof")):
                break


def fates_in(pid: int, blocks_file: Path) -> dict[object, Fate] | None:
    """By `stack_key`. None if the blocks were not listed, or if one process may not read another."""
    try:
        survivors = msgspec.convert(marshal.loads(blocks_file.read_bytes()), _Survivors)
        return _fates(pid, survivors) if survivors.blocks else {}
    except (OSError, EOFError, ValueError, msgspec.ValidationError):
        return None


def _fates(pid: int, survivors: _Survivors) -> dict[object, Fate]:
    starts, sizes, stack_numbers, from_python = _words(survivors.blocks).reshape(-1, 4).T
    blocks = Ranges(np.ascontiguousarray(starts), starts + np.maximum(sizes, 1))
    keys = [stack_key(*stack) for stack in survivors.stacks]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    site_of = np.array([numbers[key] for key in keys])[stack_numbers.astype(int)]

    pointers = find_pointers(read_memory(pid), blocks, _words(survivors.links))
    lost = pointers.lost()
    objects = _ranges(_words(survivors.object_starts), _words(survivors.object_sizes))
    buffers = _ranges(*_words(survivors.buffers).reshape(-1, 2).T)
    python = PythonMemory(_words(survivors.referents), objects, buffers)
    by_python = by_native = np.zeros(len(starts), np.bool_)
    if survivors.object_starts:  # they are listed only if keepers are sought
        by_python, by_native = keepers(blocks, from_python.astype(bool), pointers, python)

    all_bytes = np.maximum(np.bincount(site_of, sizes.astype(float)), 1)
    lost_shares, python_shares, native_shares = (
        (np.bincount(site_of, sizes.astype(float) * flags) / all_bytes).tolist()
        for flags in (lost, by_python, by_native)
    )
    ownership = _ownership(site_of, sizes, lost, pointers)
    return {
        key: Fate(
            lost_share=lost_shares[site],
            carried=ownership[site].carried,
            carries=ownership[site].carries,
            python_share=python_shares[site],
            native_share=native_shares[site],
        )
        for key, site in numbers.items()
    }


def _words(packed: bytes) -> Words:
    return np.frombuffer(packed, np.uint64)


def _ranges(starts: Words, sizes: Words) -> Ranges:
    """A range that lies inside another is stretched to the other's end."""
    ends = starts + sizes
    order = np.argsort(starts)
    return Ranges(starts[order], np.maximum.accumulate(ends[order]))


def _ownership(site_of: Numbers, sizes: Words, lost: Flags, pointers: Pointers) -> list[Ownership]:
    lost_bytes = np.bincount(site_of, sizes.astype(float) * lost)
    # The blocks that stale pointers pin are lost with the rest, or a leak's size would vary by chance.
    all_bytes = np.bincount(site_of, sizes.astype(float))
    lost_bytes = np.where(lost_bytes >= LOST_SHARE * all_bytes, all_bytes, lost_bytes)
    lost_counts = np.bincount(site_of, lost)
    sites = site_of.tolist()
    among_lost = lost[pointers.targets]  # whatever points to a lost block is lost too
    pairs = zip(pointers.sources[among_lost].tolist(), pointers.targets[among_lost].tolist(), strict=True)
    owners_and_blocks = {(sites[source], block) for source, block in pairs if sites[source] != sites[block]}
    pointed_to = Counter(sites[block] for block in {block for _, block in owners_and_blocks})
    blocks = [
        LostBlocks(int(count), int(size), pointed_to[site])
        for site, (count, size) in enumerate(zip(lost_counts, lost_bytes, strict=True))
    ]
    return ownership_of(blocks, Counter((owner, sites[block]) for owner, block in owners_and_blocks))
