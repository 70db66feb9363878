"""Planted truth on the GPU: each leak beside a control that frees."""

import collections
import ctypes
import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from calibration.planted import KIB, MIB, Truth, in_worker, lose

TRUTHS = {
    "kept_tensors": Truth("leak", "cuda", 64 * KIB),
    "freed_tensors": Truth("flat"),
    "kept_pinned": Truth("leak", "pinned", 64 * KIB),
    "freed_pinned": Truth("flat"),
    "lost_at_the_driver": Truth("leak", "cuda", 2 * MIB),
    "freed_at_the_driver": Truth("flat"),
    "kept_in_a_spawned_worker": Truth("leak", "cuda", 64 * KIB, process="worker"),
    "host_leak_beside_the_gpu": Truth("leak", "heap", 1024),
    "cache_of_tensors": Truth("bounded", "cache", plateau=400 * 256 * KIB),
    "tensors_in_cycles": Truth("reclaimable", "garbage"),
    "reserved_only": Truth("reclaimable", "allocator"),
    "garbage_inherited_by_a_fork": Truth("flat"),
    "never_initialised": Truth("flat"),
}


def tensors(size, keep, **where):
    import torch

    torch.cuda.init()
    kept = collections.deque(maxlen=keep)
    while True:
        kept.append(torch.ones(size, dtype=torch.uint8, **where))
        yield


def kept_tensors():
    yield from tensors(64 * KIB, None, device="cuda")


def freed_tensors():
    yield from tensors(64 * KIB, 0, device="cuda")


def kept_pinned():
    yield from tensors(64 * KIB, None, pin_memory=True)


def freed_pinned():
    yield from tensors(64 * KIB, 0, pin_memory=True)


def cache_of_tensors():
    yield from tensors(256 * KIB, 400, device="cuda")


def at_the_driver(free):
    driver = ctypes.CDLL("libcuda.so.1")
    pointer = ctypes.c_uint64()
    for _ in freed_tensors():
        assert driver.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(2 * MIB)) == 0
        if free:
            assert driver.cuMemFree_v2(pointer) == 0
        yield


def lost_at_the_driver():
    yield from at_the_driver(free=False)


def freed_at_the_driver():
    yield from at_the_driver(free=True)


def kept_in_a_spawned_worker():
    yield from in_worker("spawn", kept_tensors)


def host_leak_beside_the_gpu():
    for _ in freed_tensors():
        lose(1024)
        yield


def tensors_in_cycles():
    import torch

    while True:
        node = [torch.ones(256 * KIB, dtype=torch.uint8, device="cuda")]
        node.append(node)
        del node
        yield


def reserved_only():
    """Each larger tensor needs a new segment, and the smaller ones stay in PyTorch's cache."""
    import torch

    for step in itertools.count():
        torch.ones((20 + 2 * min(step // 4, 25)) * MIB, dtype=torch.uint8, device="cuda")
        yield


def garbage_inherited_by_a_fork():
    """Freeing a CUDA tensor in a forked worker can abort it, so the agent must not be the one to."""
    import gc

    import torch

    gc.disable()
    node = [torch.ones(KIB, device="cuda"), torch.cuda.Event()]
    node[0].record_stream(torch.cuda.Stream())
    node[1].record()
    node.append(node)
    del node
    yield from in_worker("fork", itertools.repeat, None)


def never_initialised():
    import torch

    while True:
        assert not torch.cuda.is_initialized()
        yield


def sees_no_gpu():
    import torch

    assert not torch.cuda.is_available()
    yield from itertools.repeat(None)
