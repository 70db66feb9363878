"""Planted truth on the GPU: each leak beside a control that frees."""

import collections
import ctypes
import itertools
import os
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
    "pinned_is_a_shared_mapping": Truth("flat"),
    "kept_under_malloc_async": Truth("leak", "cuda", 64 * KIB),
    "freed_under_malloc_async": Truth("flat"),
    "kept_in_expandable_segments": Truth("leak", "cuda", 64 * KIB),
    "reserved_in_expandable_segments": Truth("reclaimable", "allocator"),
    "host_leak_beside_a_filling_cache": Truth("leak", "heap"),
    "jax_kept": Truth("leak", "cuda", 64 * KIB),
    "jax_freed": Truth("flat"),
    "jax_kept_with_no_pool": Truth("leak", "cuda"),
    "cupy_kept": Truth("leak", "cuda", 64 * KIB),
    "cupy_freed": Truth("flat"),
    "cupy_reserved_only": Truth("reclaimable", "allocator"),
}


def tensors(size, keep, **where):
    import torch

    if where.get("pin_memory"):
        torch.cuda.init()
    kept = collections.deque(maxlen=keep)
    while True:
        kept.append(torch.ones(size, dtype=torch.uint8, **where))
        yield


def kept_tensors(device="cuda"):
    yield from tensors(64 * KIB, None, device=device)


def freed_tensors(device="cuda"):
    yield from tensors(64 * KIB, 0, device=device)


def kept_pinned():
    yield from tensors(64 * KIB, None, pin_memory=True)


def freed_pinned():
    yield from tensors(64 * KIB, 0, pin_memory=True)


def cache_of_tensors(device):
    yield from tensors(256 * KIB, 400, device=device)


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


def kept_in_a_spawned_worker(device):
    yield from in_worker("spawn", kept_tensors, device)


def host_leak_beside_the_gpu(device):
    for _ in freed_tensors(device):
        lose(1024)
        yield


def tensors_in_cycles(device):
    import torch

    while True:
        node = [torch.ones(256 * KIB, dtype=torch.uint8, device=device)]
        node.append(node)
        del node
        yield


def reserved_only(device):
    """Each larger tensor needs a new segment, and the smaller ones stay in PyTorch's cache."""
    import torch

    for step in itertools.count():
        torch.ones((20 + 2 * min(step // 4, 25)) * MIB, dtype=torch.uint8, device=device)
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


def pinned_is_a_shared_mapping():
    """The signals take pinned memory off the shared anonymous mappings, and count on finding it there."""
    import torch

    batch = torch.ones(4 * MIB, dtype=torch.uint8, pin_memory=True)
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [range(*(int(end, 16) for end in row[0].split("-"))) for row in rows]
    (row,) = (row for row, span in zip(rows, spans, strict=True) if batch.data_ptr() in span)
    assert row[1].endswith("s"), row
    assert row[5:6] == ["/dev/zero"], row
    yield from itertools.repeat(None)


def under(setting, steps):
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = setting  # before the steps import torch
    return steps


def kept_under_malloc_async(device):
    yield from under("backend:cudaMallocAsync", kept_tensors(device))


def freed_under_malloc_async(device):
    yield from under("backend:cudaMallocAsync", freed_tensors(device))


def kept_in_expandable_segments(device):
    yield from under("expandable_segments:True", kept_tensors(device))


def reserved_in_expandable_segments(device):
    yield from under("expandable_segments:True", reserved_only(device))


def host_leak_beside_a_filling_cache(device):
    for _ in tensors(64 * KIB, 50_000, device=device):
        lose(4 * KIB)
        yield


def jax_arrays(size, keep, allocator="default"):
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = allocator
    import jax.numpy as jnp

    zeros, kept = jnp.zeros(size, jnp.uint8), collections.deque(maxlen=keep)
    while True:
        kept.append((zeros + 1).block_until_ready())
        yield


def jax_kept():
    yield from jax_arrays(64 * KIB, None)


def jax_freed():
    yield from jax_arrays(64 * KIB, 0)


def jax_kept_with_no_pool():
    yield from jax_arrays(2 * MIB, None, "platform")


def cupy_arrays(size_at, keep):
    import cupy

    kept = collections.deque(maxlen=keep)
    for step in itertools.count():
        kept.append(cupy.zeros(size_at(step), cupy.uint8))
        yield


def cupy_kept():
    yield from cupy_arrays(lambda _: 64 * KIB, None)


def cupy_freed():
    yield from cupy_arrays(lambda _: 64 * KIB, 0)


def cupy_reserved_only():
    yield from cupy_arrays(lambda step: (20 + 2 * min(step // 4, 25)) * MIB, 0)
