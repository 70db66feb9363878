"""Traces a few more steps, and finds out for each call stack what keeps the blocks that survive them."""

import marshal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from leakbench.attribution.idle_clock import IdleClock
from leakbench.attribution.keepers import PythonMemory, keepers
from leakbench.attribution.ownership import LostBlocks, Ownership, ownership_of
from leakbench.attribution.pointers import Flags, Numbers, Pointers, Ranges, Words, find_pointers
from leakbench.attribution.process_memory import read_memory
from leakbench.attribution.records import Fate, RawStack, stack_key
from leakbench.measure.failures import Returned
from leakbench.measure.session import Session
from leakbench.units import MIB

_CAPTURE_BYTES = 4 * MIB  # each of its records is read in Python
# Stale pointers in stacks and free lists pin a few blocks, so quick steps go on until those are a small part.
_MOST_TIMES, _QUICK_S = 4, 2


class _Survivors(msgspec.Struct):
    """The answer of leakbench_agent/trace/survivors.py."""

    blocks: bytes
    stacks: list[tuple[RawStack, RawStack]]
    links: bytes
    referents: bytes
    objects: bytes
    buffers: bytes


def step_for_proof(session: Session, least_steps: int) -> None:
    folder, first = session.contained.scratch, session.steps
    clock = IdleClock(session.tree.pids)
    with suppress(Returned):
        while (done := session.steps - first) < _MOST_TIMES * least_steps:
            if done >= least_steps and clock.seconds() >= _QUICK_S:
                break
            session.step(min(max(1, done), least_steps))
            if any(file.stat().st_blocks * 512 > _CAPTURE_BYTES for file in folder.glob("*.proof")):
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
    python = PythonMemory(_words(survivors.referents), _ranges(survivors.objects), _ranges(survivors.buffers))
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


def _ranges(packed: bytes) -> Ranges:
    """From pairs of a start and an end. A range that lies inside another is stretched to the other's end."""
    starts, ends = _words(packed).reshape(-1, 2).T
    order = np.argsort(starts)
    return Ranges(starts[order], np.maximum.accumulate(ends[order]))


def _ownership(site_of: Numbers, sizes: Words, lost: Flags, pointers: Pointers) -> list[Ownership]:
    lost_bytes = np.bincount(site_of, sizes.astype(float) * lost)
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
