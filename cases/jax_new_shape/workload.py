"""Calls a jitted function on sequences whose length is different each time."""

import itertools
from typing import Iterator

import jax
import numpy as np

BUCKET = 1024


@jax.jit
def double(sequence: jax.Array) -> jax.Array:
    return sequence + sequence


def reported() -> Iterator[None]:
    for length in itertools.count(1):
        sequence = np.ones(length, np.float32)
        assert np.asarray(double(sequence))[0] == 2
        yield


def padded() -> Iterator[None]:
    for length in itertools.count(1):
        sequence = np.pad(np.ones(length, np.float32), (0, -length % BUCKET))
        assert np.asarray(double(sequence))[0] == 2
        yield
