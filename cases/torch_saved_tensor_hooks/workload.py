"""Trains a checkpointed model, with hooks that exempt its middle layer from the checkpoint."""

from typing import Callable, Iterator

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint


def train(pack: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    first, middle, last = (torch.nn.Linear(64, 64) for _ in range(3))

    def forward(batch: torch.Tensor) -> torch.Tensor:
        hidden = first(batch).relu()
        with saved_tensors_hooks(pack, lambda packed: packed):
            hidden = middle(hidden).relu()
        return last(hidden)

    while True:
        checkpoint(forward, torch.rand(32, 64), use_reentrant=False).sum().backward()
        assert first.weight.grad is not None
        first.zero_grad()
        yield


def reported() -> Iterator[None]:
    yield from train(lambda tensor: tensor)


def detached() -> Iterator[None]:
    yield from train(lambda tensor: tensor.detach())
