"""What a user would write, for `--explain`, `watch` and `report`. Each keeps an array from one line."""

import sys
import time

KEPT = []
SIZE = 256 * 1024


def with_torch(device):
    import torch

    KEPT.append(torch.ones(SIZE, dtype=torch.uint8, device=device))


def with_jax():
    import jax.numpy as jnp

    KEPT.append(jnp.ones(SIZE, jnp.uint8).block_until_ready())


def with_cupy():
    import cupy

    KEPT.append(cupy.zeros(SIZE, cupy.uint8))


if __name__ == "__main__":
    while True:
        with_torch(sys.argv[1])
        time.sleep(0.01)
