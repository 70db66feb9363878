"""Decompresses records, and skips those that are damaged."""

from typing import Iterator, Optional

import lz4.frame

RECORD = bytes(range(256)) * 16
FRAME = lz4.frame.compress(RECORD, content_checksum=True)


def decompress(frame: bytes) -> Optional[bytes]:
    try:
        return lz4.frame.decompress(frame)
    except RuntimeError:
        return None


def reported() -> Iterator[None]:
    damaged = FRAME[:-1] + bytes([FRAME[-1] ^ 1])  # a frame ends with its checksum
    while True:
        assert decompress(damaged) is None
        yield


def intact_frames() -> Iterator[None]:
    while True:
        assert decompress(FRAME) == RECORD
        yield
