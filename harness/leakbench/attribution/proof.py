"""Traces a few more steps, and finds out for each call stack whether what survives them is lost."""

import marshal
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from leakbench.attribution.lost import lost_blocks
from leakbench.attribution.ownership import LostBlocks, ownership_of
from leakbench.attribution.records import Fate, stack_key
from leakbench.measure.failures import Returned
from leakbench.measure.session import Session
from leakbench.units import MIB

_CAPTURE_BYTES = 4 * MIB  # each of its records is read in Python
# Stale pointers in stacks and free lists pin a few blocks, so quick steps go on until those are a small part.
_MOST_TIMES, _QUICK_S = 4, 2


def step_for_proof(session: Session, least_steps: int) -> None:
    folder, first = session.contained.scratch, session.steps
    deadline_s = session.elapsed_s + _QUICK_S
    with suppress(Returned):
        while (done := session.steps - first) < _MOST_TIMES * least_steps:
            if done >= least_steps and session.elapsed_s >= deadline_s:
                break
            session.step(min(max(1, done), least_steps))
            if any(file.stat().st_blocks * 512 > _CAPTURE_BYTES for file in folder.glob("*.proof")):
                break


def fates_in(pid: int, blocks_file: Path) -> dict[object, Fate]:
    """By `stack_key`. It is empty if the system does not let one process read another."""
    with suppress(OSError, EOFError, ValueError):
        blocks, links, stacks = marshal.loads(blocks_file.read_bytes())
        starts, sizes, stack_numbers = np.frombuffer(blocks, np.uint64).reshape(-1, 3).T
        if len(starts):
            keys = [stack_key(*stack) for stack in stacks]
            numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
            site_of = np.array([numbers[key] for key in keys])[stack_numbers.astype(int)]
            lost, pointers = lost_blocks(pid, starts, sizes, np.sort(np.frombuffer(links, np.uint64)))
            return dict(zip(numbers, _fates(site_of, sizes, lost, pointers), strict=True))
    return {}


def _fates(site_of: Any, sizes: Any, lost: Any, pointers: Any) -> list[Fate]:
    """`pointers` has a row for each pointer between two lost blocks."""
    all_bytes = np.bincount(site_of, sizes.astype(float))
    lost_bytes = np.bincount(site_of, sizes.astype(float) * lost)
    lost_counts = np.bincount(site_of, lost)
    sites = site_of.tolist()
    owners_and_blocks = {
        (sites[source], block) for source, block in pointers.tolist() if sites[source] != sites[block]
    }
    pointed_to = Counter(sites[block] for block in {block for _, block in owners_and_blocks})
    blocks = [
        LostBlocks(int(count), int(size), pointed_to[site])
        for site, (count, size) in enumerate(zip(lost_counts, lost_bytes, strict=True))
    ]
    between_sites = Counter((owner, sites[block]) for owner, block in owners_and_blocks)
    return [
        Fate(float(lost_bytes[site] / max(all_bytes[site], 1)), owned.carried, owned.carries)
        for site, owned in enumerate(ownership_of(blocks, between_sites))
    ]
