"""Takes the average precision of each batch, as a training loop does for its log."""

from typing import Iterator

import torch
from torchmetrics import AveragePrecision

BATCH_SIZE = 128


def score_batch(metric: torch.nn.Module) -> None:
    scores, labels = torch.rand(BATCH_SIZE), torch.randint(2, (BATCH_SIZE,))
    assert metric(scores, labels) > 0


def reported() -> Iterator[None]:
    metric = AveragePrecision(task="binary")
    while True:
        score_batch(metric)
        yield


def reset() -> Iterator[None]:
    metric = AveragePrecision(task="binary")
    while True:
        score_batch(metric)
        metric.reset()
        yield
