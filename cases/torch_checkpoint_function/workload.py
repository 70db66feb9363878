"""Trains through a checkpointed region whose last operation is a custom autograd Function."""

from typing import Any, Iterator, Tuple

import torch
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop


class SineAndCosine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, angles: torch.Tensor) -> Tuple[torch.Tensor, torch.Tensor]:
        sine, cosine = angles.sin(), angles.cos()
        ctx.save_for_backward(sine, cosine)
        return sine, cosine

    @staticmethod
    def backward(ctx: Any, sine_grad: torch.Tensor, cosine_grad: torch.Tensor) -> torch.Tensor:
        sine, cosine = ctx.saved_tensors
        return sine_grad * cosine - cosine_grad * sine


def train(early_stop: bool) -> Iterator[None]:
    angles = torch.zeros(4096, requires_grad=True)
    while True:
        with set_checkpoint_early_stop(early_stop):
            sine, _ = checkpoint(SineAndCosine.apply, angles, use_reentrant=False)
        sine.sum().backward()
        assert angles.grad[0] == 1
        angles.grad = None
        yield


def reported() -> Iterator[None]:
    yield from train(early_stop=True)  # This is the default.


def no_early_stop() -> Iterator[None]:
    yield from train(early_stop=False)
