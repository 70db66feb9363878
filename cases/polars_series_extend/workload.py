"""Adds an end token to each sequence of a batch, and drops the result."""

from typing import Iterator

import polars as pl

# The leak is small and lies in Polars' own allocator, so it takes many calls to show.
BATCH_SIZE = 256


def reported() -> Iterator[None]:
    end = pl.Series([0])
    while True:
        for _ in range(BATCH_SIZE):
            assert len(pl.Series([5, 6, 7], dtype=pl.Int64).extend(end)) == 4
        yield
