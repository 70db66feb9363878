"""Loads a small checkpoint into torch tensors and drops it, as a server that swaps adapters does."""

from pathlib import Path
from typing import Iterator

import torch
from safetensors.torch import load, load_file, save_file

TENSORS = 8


def write_checkpoint() -> str:
    tensors = {f"layer{index}.weight": torch.zeros(8, 8) for index in range(TENSORS)}
    save_file(tensors, "adapter.safetensors")
    return "adapter.safetensors"


def reported() -> Iterator[None]:
    path = write_checkpoint()
    while True:
        load_file(path)
        yield


def from_bytes() -> Iterator[None]:
    path = Path(write_checkpoint())
    while True:
        load(path.read_bytes())
        yield


def pread() -> Iterator[None]:
    path = write_checkpoint()
    while True:
        load_file(path, backend="pread")
        yield
