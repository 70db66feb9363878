"""Makes a DataLoader endless, for a training loop that counts steps and not epochs."""

import itertools
from typing import Iterator

import torch
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.rand(3, 32, 32)


def reported() -> Iterator[None]:
    for _ in itertools.cycle(DataLoader(Images(), batch_size=4)):
        yield


def restart() -> Iterator[None]:
    loader = DataLoader(Images(), batch_size=4)
    while True:
        for _ in loader:
            yield
