"""Puts the contents of an in-memory file into an Arrow array."""

import io
from typing import Iterator

import pyarrow as pa

SIZE = 64


def encode() -> io.BytesIO:
    return io.BytesIO(bytes(SIZE))


def reported() -> Iterator[None]:
    while True:
        assert pa.array([encode().getbuffer()]).total_values_length == SIZE
        yield


def from_bytes() -> Iterator[None]:
    while True:
        assert pa.array([encode().getvalue()]).total_values_length == SIZE
        yield
