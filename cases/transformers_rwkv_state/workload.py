"""Runs a small RWKV model for inference, without torch.no_grad(), and keeps none of its outputs."""

from typing import Iterator

import torch
from transformers import RwkvConfig, RwkvModel


def infer(use_cache: bool) -> Iterator[None]:
    model = RwkvModel(RwkvConfig(vocab_size=100, hidden_size=64, num_hidden_layers=2)).eval()
    tokens = torch.tensor([[1, 2, 3, 4]])
    while True:
        assert model(tokens, use_cache=use_cache).last_hidden_state.shape == (1, 4, 64)
        yield


def reported() -> Iterator[None]:
    yield from infer(use_cache=True)  # This is the default.


def no_cache() -> Iterator[None]:
    yield from infer(use_cache=False)
