"""Trains many small models in one process, as a search for hyperparameters does."""

from typing import Iterator

import torch
from accelerate import Accelerator


def run_trial(accelerator: Accelerator) -> None:
    model = torch.nn.Linear(64, 64)
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    accelerator.backward(model(torch.rand(8, 64)).sum())
    optimizer.step()
    assert optimizer.state


def reported() -> Iterator[None]:
    accelerator = Accelerator(cpu=True)
    while True:
        run_trial(accelerator)
        yield


def new_accelerator() -> Iterator[None]:
    while True:
        run_trial(Accelerator(cpu=True))
        yield
