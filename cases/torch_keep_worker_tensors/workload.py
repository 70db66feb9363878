"""Collects the labels that a DataLoader worker sends, to compute a metric at the end."""

from typing import Iterator

import torch
from torch.utils.data import DataLoader

SAMPLES = 10**9


def labels() -> DataLoader:
    return DataLoader(range(SAMPLES), batch_size=2, num_workers=1)


def reported() -> Iterator[None]:
    kept = []
    for batch in labels():
        kept.append(batch)
        yield


def running_counts() -> Iterator[None]:
    counts = torch.zeros(10, dtype=torch.int64)
    for batch in labels():
        counts += torch.bincount(batch % 10, minlength=10)
        yield
