"""Logs a training loss and a validation loss for TensorBoard at every step."""

import itertools
from pathlib import Path
from typing import Callable, Dict, Iterator

from tensorboardX import SummaryWriter


def log_losses(log: Callable[[SummaryWriter, Dict[str, float], int], None]) -> Iterator[None]:
    with SummaryWriter("logs") as writer:
        for step in itertools.count(1):
            log(writer, {"train": 1 / step, "validation": 2 / step}, step)
            assert any(Path("logs").iterdir())
            yield


def reported() -> Iterator[None]:
    yield from log_losses(lambda writer, losses, step: writer.add_scalars("loss", losses, step))


def one_by_one() -> Iterator[None]:
    def log(writer: SummaryWriter, losses: Dict[str, float], step: int) -> None:
        for name, loss in losses.items():
            writer.add_scalar(f"loss/{name}", loss, step)

    yield from log_losses(log)
