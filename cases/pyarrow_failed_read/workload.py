"""Reads corrupt gzip data and carries on, as a loader that skips bad files does."""

from typing import Iterator

import pyarrow as pa


def corrupt_stream() -> pa.CompressedInputStream:
    return pa.CompressedInputStream(pa.BufferReader(b"not gzip"), "gzip")


def reported() -> Iterator[None]:
    while True:
        try:
            corrupt_stream().read()
        except OSError:
            pass
        else:
            raise AssertionError("The corrupt data was accepted.")
        yield


def read_buffer() -> Iterator[None]:
    while True:
        try:
            corrupt_stream().read_buffer(2**18)
        except OSError:
            pass
        else:
            raise AssertionError("The corrupt data was accepted.")
        yield
