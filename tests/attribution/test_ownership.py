from types import SimpleNamespace

import numpy as np

from leakbench.attribution.proof import LostBlocks, _ownership, ownership_of


def test_the_start_of_a_chain_carries_the_rest():
    sites = [LostBlocks(10, 100, pointed_to=0), LostBlocks(10, 200, pointed_to=10), LostBlocks(10, 800, 10)]

    found = ownership_of(sites, {(0, 1): 10, (1, 2): 10})

    assert [(site.carried, site.carries) for site in found] == [(False, 10), (True, 0), (True, 0)]


def test_a_cycle_is_at_fault_and_what_hangs_from_it_is_not():
    found = ownership_of([LostBlocks(10, 100, pointed_to=10)] * 3, {(0, 1): 10, (1, 0): 10, (1, 2): 10})

    assert [site.carried for site in found] == [False, False, True]


def test_a_stray_pointer_does_not_make_two_leaks_one():
    found = ownership_of([LostBlocks(50, 100, pointed_to=0), LostBlocks(50, 100, pointed_to=1)], {(0, 1): 1})

    assert [site.carried for site in found] == [False, False]


def test_a_stale_pointer_does_not_shrink_what_a_lost_object_carries():
    """Four dicts of 100 B are lost, each with a buffer of 8,000 B. A stray number points into one buffer."""
    site_of = np.array([0, 0, 0, 0, 1, 1, 1, 1])
    sizes = np.array([100] * 4 + [8000] * 4, np.uint64)
    lost = np.array([True] * 7 + [False])
    pointers = SimpleNamespace(sources=np.arange(4), targets=np.arange(4, 8))

    dicts, buffers = _ownership(site_of, sizes, lost, pointers)

    assert buffers.carried
    assert dicts.carries == 80
