"""Encodes thumbnails with the options that a client asks for, or with the defaults if those are refused."""

import io
from typing import Iterator, Tuple

from PIL import Image


def encode(image: Image.Image, subsampling: str) -> Tuple[bytes, bool]:
    """Returns the JPEG file, and whether the options were accepted."""
    try:
        file = io.BytesIO()
        image.save(file, "JPEG", keep_rgb=True, subsampling=subsampling)
        return file.getvalue(), True
    except OSError:
        file = io.BytesIO()
        image.save(file, "JPEG")
        return file.getvalue(), False


def reported() -> Iterator[None]:
    while True:
        data, accepted = encode(Image.new("RGB", (32, 32), "teal"), "4:2:0")
        assert data
        assert not accepted
        yield


def valid_options() -> Iterator[None]:
    while True:
        data, accepted = encode(Image.new("RGB", (32, 32), "teal"), "4:4:4")
        assert data
        assert accepted
        yield
