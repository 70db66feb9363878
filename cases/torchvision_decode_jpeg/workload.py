"""Decodes a JPEG file whose download was cut short, and skips it as a data loader would."""

from typing import Iterator

import torch
from torchvision.io import decode_jpeg, encode_jpeg


def jpeg_file() -> torch.Tensor:
    return encode_jpeg(torch.randint(256, (3, 64, 64), dtype=torch.uint8))


def decodes(content: torch.Tensor) -> bool:
    try:
        decode_jpeg(content)
    except RuntimeError:
        return False
    return True


def reported() -> Iterator[None]:
    content = jpeg_file()
    first_half = content[: len(content) // 2]
    while True:
        assert not decodes(first_half), "the truncated file was accepted"
        yield


def intact() -> Iterator[None]:
    content = jpeg_file()
    while True:
        assert decodes(content), "the intact file was refused"
        yield
