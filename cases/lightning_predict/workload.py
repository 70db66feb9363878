"""Predicts over a very large dataset, and asks Lightning not to keep the predictions."""

import queue
from concurrent.futures import ThreadPoolExecutor
from typing import Iterable, Iterator

import torch
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __len__(self) -> int:
        return 1_000_000_000

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.rand(8)


class Model(LightningModule):
    """Predicts one batch for each request, so that the loop inside `Trainer.predict` can be stepped."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)
        self.requests = queue.SimpleQueue()
        self.replies = queue.SimpleQueue()

    def predict_step(self, batch: torch.Tensor) -> torch.Tensor:
        if not self.requests.get():
            raise StopIteration
        prediction = self.layer(batch)
        self.replies.put(prediction.shape)
        return prediction


def predict(batches: Iterable[torch.Tensor]) -> Iterator[None]:
    model = Model()
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    with ThreadPoolExecutor(1) as thread:
        prediction = thread.submit(trainer.predict, model, batches, return_predictions=False)
        prediction.add_done_callback(lambda _: model.replies.put(None))
        try:
            while True:
                model.requests.put(True)
                assert model.replies.get() == (32, 2), prediction.result()
                yield
        finally:
            model.requests.put(False)


def reported() -> Iterator[None]:
    yield from predict(DataLoader(Samples(), batch_size=32))


def plain_iterator() -> Iterator[None]:
    yield from predict(iter(DataLoader(Samples(), batch_size=32)))
