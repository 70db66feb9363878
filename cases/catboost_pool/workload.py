"""Wraps each small batch in a catboost.Pool, as every call of predict does."""

from typing import Iterator

import catboost

POOLS = 64


def reported() -> Iterator[None]:
    rows = [[1, 2, 0.5, 0.25]] * 4
    while True:
        for _ in range(POOLS):
            assert catboost.Pool(rows, cat_features=[0, 1], thread_count=1).num_row() == len(rows)
        yield
