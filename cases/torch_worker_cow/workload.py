"""A forked DataLoader worker reads its dataset's table of file names."""

from typing import Iterator, List, Sequence

import numpy as np
from torch.utils.data import DataLoader, Dataset

FILES = 250_000


class Files(Dataset):
    def __init__(self, names: Sequence) -> None:
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> int:
        return len(self.names[index])


def file_names() -> List[str]:
    return [f"/datasets/train/images/{index:0100d}.jpg" for index in range(FILES)]


def train(dataset: Dataset) -> Iterator[None]:
    loader = DataLoader(
        dataset, batch_size=512, num_workers=1, persistent_workers=True, multiprocessing_context="fork"
    )
    while True:
        for _ in loader:
            yield


def reported() -> Iterator[None]:
    yield from train(Files(file_names()))


def numpy_names() -> Iterator[None]:
    yield from train(Files(np.array(file_names(), dtype="S")))
