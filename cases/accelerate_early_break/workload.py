"""Takes a few batches from each of many datasets, with one Accelerator."""

import itertools
from typing import Iterator, Optional

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset


def sample_datasets(limit: Optional[int]) -> Iterator[None]:
    accelerator = Accelerator(cpu=True)
    while True:
        loader = accelerator.prepare(DataLoader(TensorDataset(torch.rand(16, 1024)), batch_size=4))
        assert sum(1 for _ in itertools.islice(loader, limit)) == (limit or 4)
        accelerator.free_memory()
        yield


def reported() -> Iterator[None]:
    yield from sample_datasets(limit=1)


def read_to_end() -> Iterator[None]:
    yield from sample_datasets(limit=None)
