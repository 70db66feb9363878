"""A training loop that keeps a running total of its loss."""

from typing import Iterator

import torch
from torch import nn
from torch.nn import functional


def train_step(model: nn.Module) -> torch.Tensor:
    model.zero_grad()
    loss = functional.mse_loss(model(torch.rand(4, 8)), torch.rand(4, 1))
    loss.backward()
    return loss


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))


def reported() -> Iterator[None]:
    model = make_model()
    total = 0.0
    while True:
        total += train_step(model)
        yield


def add_item() -> Iterator[None]:
    model = make_model()
    total = 0.0
    while True:
        total += train_step(model).item()
        yield
