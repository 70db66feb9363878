"""Opens a WebP file whose download was cut short, and skips it as a data loader would."""

import io
from typing import Iterator

from PIL import Image

KEPT_BYTES = 4096


def image_file(kind: str) -> bytes:
    file = io.BytesIO()
    Image.effect_noise((96, 96), 64).convert("RGB").save(file, kind, lossless=True)
    return file.getvalue()


def decodes(content: bytes) -> bool:
    try:
        with Image.open(io.BytesIO(content)) as image:
            image.load()
    except (OSError, RuntimeError):  # RuntimeError before Pillow 9
        return False
    return True


def reported() -> Iterator[None]:
    content = image_file("WEBP")[:KEPT_BYTES]
    while True:
        assert not decodes(content), "the truncated file was accepted"
        yield


def intact() -> Iterator[None]:
    content = image_file("WEBP")
    while True:
        assert decodes(content), "the intact file was refused"
        yield


def truncated_png() -> Iterator[None]:
    content = image_file("PNG")[:KEPT_BYTES]
    while True:
        assert not decodes(content), "the truncated file was accepted"
        yield
